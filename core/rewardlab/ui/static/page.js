// What every widget uses: the place in the address, polling, and showing HTML that the server has already escaped.
window.RewardLab = (() => {
  const POLL_MS = 2000; // each request takes cores from training; a new place is asked for at once
  const PATIENCE_MS = 60000;
  const BELONGS_TO = { run: ["step", "episode", "pair", "by", "value", "said", "side", "change", "test", "zoom"], test: ["stage", "episode"], axis: ["zoom"], by: ["value", "said"], stage: ["step", "episode", "beside"], against: ["pair"] };
  const wakers = new Set();

  // The run, tab, filters and episode live in the address and nowhere else.
  function place() {
    const query = new URLSearchParams(location.search);
    return { ...Object.fromEntries(query), overlay: query.getAll("overlay") };
  }

  const firstTab = () => document.querySelector("meta[name=rewardlab-tab]")?.content ?? "train";

  let hasActed = false;
  for (const name of ["pointerdown", "click", "keydown"]) addEventListener(name, () => { hasActed = true; }, true);

  // Another tab or run is a new view, to which Back returns; so is whatever a link leads to. Typing is not.
  function go(changes, isLink = false) {
    const address = new URL(location);
    const query = address.searchParams;
    const isOtherTab = "tab" in changes && changes.tab !== (query.get("tab") ?? firstTab());
    const isOtherRun = "run" in changes && query.has("run") && changes.run !== query.get("run");
    const stale = Object.keys(changes).flatMap((name) => (query.get(name) === changes[name] ? [] : BELONGS_TO[name] ?? []));
    if ("run" in changes && !query.has("run")) stale.length = 0;
    stale.forEach((name) => query.delete(name));
    for (const [name, value] of Object.entries(changes)) {
      const values = [value].flat().filter((each) => each !== null && each !== "");
      if (values.length === 1) query.set(name, values[0]);
      else query.delete(name), values.forEach((each) => query.append(name, each));
    }
    // While the page loads, Gradio passes through its first tab by itself.
    const isNewView = (isLink || (hasActed && (isOtherTab || isOtherRun))) && address.href !== location.href;
    history[isNewView ? "pushState" : "replaceState"](history.state, "", address);
    if (isOtherRun) document.dispatchEvent(new CustomEvent("rewardlab-other-run"));
    // A Space's page shows this one in a frame, and copies the query into its own address.
    if (window.parent !== window) window.parent.postMessage({ queryString: `${query}` }, "https://huggingface.co");
    wake();
    return [];
  }

  // Gradio reports its picker's changes late. The run that a link has just left is no new choice, until the user acts again.
  let leftRun = null;
  for (const name of ["pointerdown", "keydown", "popstate"]) addEventListener(name, () => { leftRun = null; }, true);
  const pickRun = (run) => (run && run !== leftRun ? go({ run }) : []);

  // As `go`, and Gradio's own run picker and tabs follow.
  function visit(changes) {
    if (changes.run && changes.run !== place().run) leftRun = place().run;
    go(changes, true);
    if (changes.tab) showTabs();
    if (changes.run || changes.tab) document.dispatchEvent(new CustomEvent("rewardlab-visit", { detail: { run: changes.run, tab: changes.tab } }));
  }

  // A tab opens at its top, however far down the last one was read.
  function showTabs() {
    const bar = document.querySelector("#run-bar");
    if (bar?.getBoundingClientRect().top < 0) bar.scrollIntoView();
  }

  function openTab(tab) {
    showTabs();
    return go({ tab });
  }

  addEventListener("popstate", () => {
    document.dispatchEvent(new CustomEvent("rewardlab-visit", { detail: { run: place().run, tab: place().tab ?? firstTab() } }));
    wake();
  });

  // A frame may be refused storage.
  function keep(key, text) {
    try { sessionStorage.setItem(key, text); } catch { /* then a reload empties the form */ }
    return [];
  }

  function kept(key) {
    try { return sessionStorage.getItem(key) ?? ""; } catch { return ""; }
  }

  function wake() {
    wakers.forEach((waker) => waker());
    return [];
  }

  // Gradio's client answers `undefined` when the server is gone, and waits for ever when it hangs.
  async function answerOf(request, patience = PATIENCE_MS) {
    const answer = await Promise.race([request, new Promise((resolve) => setTimeout(resolve, patience))]);
    if (!answer) throw new Error("No answer");
    return answer;
  }

  // Calls `work` again and again, never twice at once, and sooner when the place changes or `content` comes into view.
  async function poll(content, work) {
    let woken = false;
    let endWait = () => {};
    let wasInView = true;
    const waker = () => { woken = true; endWait(); };
    wakers.add(waker);
    new ResizeObserver(() => { if (wasInView !== (wasInView = content.offsetWidth > 0) && wasInView) waker(); }).observe(content);
    while (content.isConnected) {
      woken = false;
      try {
        if (!document.hidden) await work();
      } catch (error) {
        console.debug("The server did not answer; trying again.", error);
      }
      if (!woken) await new Promise((resolve) => { endWait = resolve; setTimeout(resolve, POLL_MS); });
    }
    wakers.delete(waker);
  }

  function setHtml(element, html) {
    if (element.shown === html) return false;
    RewardLab.pictures.clear(element);
    element.innerHTML = element.shown = html;
    return true;
  }

  // Gradio renders the element again whenever the value changes, so the content lives in a sibling.
  function contentOf(element) {
    element.parentElement.querySelector(":scope > .rl-content")?.remove();
    const content = Object.assign(document.createElement("div"), { className: "rl-content" });
    element.after(content);
    return content;
  }

  async function copy(button) {
    const text = button.previousElementSibling;
    getSelection().selectAllChildren(text); // a page without HTTPS has no clipboard
    const done = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = done ? "Copied" : "Selected";
  }

  function activate({ target }) {
    const link = target.closest?.(".rl-content [data-go]");
    if (link) visit(JSON.parse(link.dataset.go));
    if (target.matches?.(".rl-content [data-copy]")) copy(target);
    if (target.matches?.(".rl-tokens span")) target.parentElement.nextElementSibling.textContent = `“${target.textContent}”: ${target.title}`;
  }

  document.addEventListener("click", activate);
  document.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("tr, td") && activate(event));
  document.addEventListener("visibilitychange", wake);

  return { opened: place(), place, go, visit, pickRun, openTab, keep, kept, wake, answerOf, poll, setHtml, contentOf };
})();
