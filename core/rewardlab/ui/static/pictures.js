// Plotly, and an environment's pictures.
RewardLab.pictures = (() => {
  const HEIGHT = 340;
  const MOST_WIRES = 24; // each way
  let plotly = null;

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

  // A surface's grid lines, seen from above at a slant.
  function wires({ x, y, z }) {
    const at = (values, row, column, along) => (Array.isArray(values?.[0]) ? values[row][column] : values?.[along] ?? along);
    const point = (row, column) => {
      const [east, north] = [at(x, row, column, column), at(y, row, column, row)];
      return [(east - north) * 0.707, z[row][column] * 0.82 - (east + north) * 0.4];
    };
    const [rows, columns] = [z.length, z[0].length].map((count) => [...Array(count).keys()]);
    const some = (indices) => indices.filter((index) => index % Math.ceil(indices.length / MOST_WIRES) === 0);
    const lines = [...some(rows).map((row) => columns.map((column) => point(row, column))), ...some(columns).map((column) => rows.map((row) => point(row, column)))];
    const points = lines.flatMap((line) => [...line, [null, null]]);
    return { x: points.map(([across]) => across), y: points.map(([, up]) => up), mode: "lines", hoverinfo: "skip", showlegend: false, line: { color: "#3b82f6", width: 0.6 } };
  }

  async function plot(box, data, layout) {
    const title = { ...layout.title, font: { size: 14 } };
    await (await loadPlotly()).newPlot(box, data, themed({ ...layout, title, height: HEIGHT }), plotConfig);
  }

  // Without a GPU, or on a busy machine, WebGL blocks the whole page. So 3-D is drawn flat until it is asked for.
  async function draw(holder, figures) {
    for (const { data, layout = {} } of figures) {
      const box = holder.appendChild(document.createElement("div"));
      if (!data.some((trace) => /3d$|^(surface|cone|volume|isosurface|streamtube)$/.test(trace.type))) {
        await plot(box, data, layout);
        continue;
      }
      const button = holder.appendChild(Object.assign(document.createElement("button"), { type: "button", textContent: "Turn it in 3-D" }));
      button.addEventListener("click", () => { button.remove(); plot(box, data, layout); });
      const flat = { title: layout.title, xaxis: { visible: false }, yaxis: { visible: false, scaleanchor: "x" } };
      await plot(box, data.filter((trace) => trace.type === "surface" && Array.isArray(trace.z?.[0])).map(wires), flat);
    }
  }

  function clear(holder) {
    holder.querySelectorAll(".js-plotly-plot").forEach((box) => window.Plotly.purge(box));
  }

  // A turn's picture is asked for only while the turn is open, since the server replays the episode for it.
  function drawOnOpening(content, server) {
    content.addEventListener("toggle", async ({ target: turn }) => {
      if (!turn.dataset.pictures) return;
      const holder = turn.querySelector(".rl-pictures");
      const figures = turn.open ? await server.pictures(JSON.parse(turn.dataset.pictures)) : [];
      clear(holder);
      holder.replaceChildren();
      if (turn.open && turn.isConnected) draw(holder, figures ?? []);
    }, true);
  }

  return { loadPlotly, themed, plotConfig, draw, clear, drawOnOpening };
})();
