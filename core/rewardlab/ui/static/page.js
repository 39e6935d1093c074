// The page's own state and its simple widgets. HTML from the server is already escaped.
window.RewardLab = (() => {
  const POLL_MS = 2000; // each request takes cores from training; a new selection is asked for at once
  const selection = { run: null, overlay: [], log: [] };
  const wakers = new Set();
  let plotly = null;

  function select(changes) {
    Object.assign(selection, changes);
    wakers.forEach((wake) => wake());
    return [];
  }

  // Calls `work` again and again, never twice at once, and sooner when the selection changes.
  async function poll(element, work) {
    let woken = false;
    let wake = () => {};
    const waker = () => { woken = true; wake(); };
    wakers.add(waker);
    while (element.isConnected) {
      woken = false;
      try {
        if (!document.hidden) await work();
      } catch (error) {
        console.debug("The server did not answer; trying again.", error);
      }
      if (!woken) await new Promise((resolve) => { wake = resolve; setTimeout(resolve, POLL_MS); });
    }
    wakers.delete(waker);
  }

  function loadPlotly() {
    plotly ??= new Promise((resolve, reject) => {
      const script = document.createElement("script");
      script.src = document.querySelector("meta[name=rewardlab-plotly]").content;
      script.onload = () => resolve(window.Plotly);
      script.onerror = () => { plotly = null; reject(new Error("Plotly did not load")); };
      document.head.append(script);
    });
    return plotly;
  }

  function themed(layout) {
    const axis = (given) => ({ gridcolor: "rgba(128,128,128,0.18)", zeroline: false, automargin: true, ...given });
    return {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: document.body.classList.contains("dark") ? "#e5e7eb" : "#1f2937", family: "system-ui, sans-serif" },
      legend: { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom" },
      margin: { l: 10, r: 10, t: layout.title ? 36 : 8, b: 10 },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: "#888", activecolor: "#3b82f6" },
      ...layout,
      xaxis: axis(layout.xaxis),
      yaxis: axis(layout.yaxis),
    };
  }

  const plotConfig = { responsive: true, displaylogo: false, showSendToCloud: false, modeBarButtonsToRemove: ["select2d", "lasso2d"] };

  async function drawPictures(holder, figures) {
    for (const figure of figures) {
      const Plotly = await loadPlotly();
      const title = { ...figure.layout.title, font: { size: 14 } };
      await Plotly.newPlot(holder.appendChild(document.createElement("div")), figure.data, themed({ ...figure.layout, title, height: 340 }), plotConfig);
    }
  }

  function clearPictures(holder) {
    holder.querySelectorAll(".js-plotly-plot").forEach((plot) => { window.Plotly.purge(plot); plot.remove(); });
  }

  function setHtml(element, html) {
    if (element.shown !== html) element.innerHTML = element.shown = html;
  }

  // Gradio renders the element again whenever the value changes, so the content lives in a sibling.
  function contentOf(element) {
    element.parentElement.querySelector(":scope > .rl-content")?.remove();
    const content = Object.assign(document.createElement("div"), { className: "rl-content" });
    element.after(content);
    return content;
  }

  function actionOf(form) {
    const filled = [...form.elements].filter((field) => field.name && field.value !== "");
    const parsed = (text) => { try { return JSON.parse(text); } catch { return text; } };
    return Object.fromEntries(filled.map((f) => [f.name, "json" in f.dataset ? parsed(f.value) : f.value]));
  }

  function panel({ element, props, trigger, watch, server }) {
    const content = contentOf(element);
    const show = () => {
      if (content.shown === (props.value ?? "")) return;
      clearPictures(content);
      setHtml(content, props.value ?? "");
      content.querySelector(".rl-answers")?.scrollIntoView({ block: "nearest" });
      content.querySelectorAll("[data-figures]").forEach((holder) => drawPictures(holder, JSON.parse(holder.dataset.figures)));
    };
    const activate = ({ target }) => {
      const picked = target.closest("[data-pick]");
      if (picked) trigger("select", JSON.parse(picked.dataset.pick));
      if (target.matches("[data-copy]")) navigator.clipboard?.writeText(target.previousElementSibling.textContent);
    };
    content.addEventListener("click", activate);
    content.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("tr") && activate(event));
    content.addEventListener("submit", (event) => {
      event.preventDefault();
      trigger("select", { action: actionOf(event.target) });
    });
    // A picture is drawn only while its turn is open: a browser allows few 3-D views at once.
    content.addEventListener("toggle", async ({ target: turn }) => {
      if (!turn.dataset.pictures) return;
      const holder = turn.querySelector(".rl-pictures");
      const figures = turn.open ? await server.pictures(JSON.parse(turn.dataset.pictures)) : [];
      clearPictures(holder);
      if (turn.open && turn.isConnected) drawPictures(holder, figures);
    }, true);
    watch("value", show);
    show();
  }

  function status({ element, trigger, server }) {
    const content = contentOf(element);
    let states = null;
    poll(element, async () => {
      const answer = await server.status({ run: selection.run });
      setHtml(content, answer.html);
      for (const name of ["account", "warnings"]) {
        const holder = document.querySelector(`#${name} .rl-content`);
        if (holder) setHtml(holder, answer[name].trim());
      }
      document.body.classList.toggle("rl-operator", answer.operates);
      if (states !== (states = JSON.stringify([answer.states, answer.account]))) trigger("change");
    });
  }

  // The status's poll fills it. Its forms sign in and out without leaving the page.
  function account({ element }) {
    contentOf(element).addEventListener("submit", async (event) => {
      event.preventDefault();
      const form = event.target;
      const answer = await fetch(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form)) });
      form.querySelector("[role=alert]").textContent = answer.ok ? "" : "Wrong password.";
      select({});
    });
  }

  return { selection, select, poll, loadPlotly, themed, plotConfig, setHtml, contentOf, panel, status, account };
})();
