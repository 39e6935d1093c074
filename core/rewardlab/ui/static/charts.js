// Live charts. They ask only for rows that they have not seen, and redraw in place so that zoom and hidden traces stay.
(() => {
  const { place, go, visit, wake, answerOf, poll, setHtml, contentOf, series } = RewardLab;
  const { loadPlotly, themed, plotConfig } = RewardLab.pictures;
  const MAX_ROWS = 12000; // past this, ask again for the thinned whole
  const TERM = "reward/";
  const DASHES = ["solid", "dash", "dot", "dashdot"];
  const label = (name) => (name[0].toUpperCase() + name.slice(1)).replaceAll("_", " ");

  const CONTROLS = `
    <div class="rl-controls" hidden>
      <span class="rl-overlay"></span>
      <label>Smoothing <input name="smoothing" type="range" min="0" max="0.98" step="0.02" value="0.5"></label>
      <label>X axis <select name="axis"><option value="step">step</option><option value="time">time</option></select></label>
      <label><input name="band" type="checkbox" checked> Spread band</label>
      <label>Last chart <select name="column"></select></label>
    </div>
    <div class="rl-notes"></div>
    <p class="rl-notice rl-waiting" hidden></p>
    <div class="rl-charts"></div>
    <details class="rl-log" open hidden><summary>Worker log</summary><pre class="rl-text"></pre></details>`;

  const checkpoint = (column) => () => [{ log: "checkpoints", column, interval: true }];
  const CHARTS = {
    reward: {
      title: "Reward",
      hint: "band: ± 1 standard deviation, if logged",
      baseline: "mean_reward",
      lines: () => [{ log: "log", column: "reward", std: "reward_std" }],
    },
    success: { title: "Success at checkpoints", hint: "seeds never trained on, 95% interval", baseline: "success_rate", rate: true, lines: checkpoint("success_rate") },
    checkpoints: { title: "Reward at checkpoints", hint: "seeds never trained on, 95% interval", baseline: "mean_reward", lines: checkpoint("mean_reward") },
    outcomes: {
      title: "Outcomes in training",
      rate: true,
      lines: (logs, alone) => Object.keys(logs.components ?? {})
        .filter((name) => (alone ? name.endsWith("_rate") && !name.startsWith(TERM) : name === "success_rate"))
        .sort((a, b) => (b === "success_rate") - (a === "success_rate"))
        .map((column) => ({ log: "components", column, plain: true, name: label(column.slice(0, -5)) })),
    },
    components: {
      title: "Reward components",
      lines: (logs, alone) => {
        const terms = Object.keys(logs.components ?? {}).filter((column) => column.startsWith(TERM)).map((column) => [column, column.slice(TERM.length)]);
        const parts = alone && terms.length ? terms : [["mean_terminal", "Final grade"], ["mean_step_shaping", "Shaping"]];
        return parts.map(([column, name]) => ({ log: "components", column, name, plain: parts.length > 2 }));
      },
    },
    lengths: {
      title: "Tokens in a reply",
      lines: (logs, alone) => [["mean_reply_tokens", "Mean"], ["max_reply_tokens", "Longest"]].slice(0, alone ? 2 : 1)
        .map(([column, name]) => ({ log: "log", column, name })),
    },
    cut: {
      title: "Replies truncated",
      hint: "at the limit on their length, which max_tokens raises",
      rate: true,
      lines: (logs) => (logs.log?.cut_replies?.some(Boolean) ? [{ log: "log", column: "cut_replies", plain: true }] : []),
    },
    chosen: {
      lines: (logs, alone, { column }) => (column ? [{ log: column in (logs.log ?? {}) ? "log" : "components", column, name: alone ? label(column) : undefined }] : []),
    },
  };

  class Charts {
    constructor(element, onPoint) {
      this.root = contentOf(element);
      this.root.innerHTML = CONTROLS;
      this.onPoint = onPoint;
      this.asked = null;
      this.boxes = Object.fromEntries(Object.keys(CHARTS).map((key) => {
        const box = this.find(".rl-charts").appendChild(document.createElement("figure"));
        box.innerHTML = `<figcaption><b></b> <span class="rl-muted"></span></figcaption><div data-chart="${key}"></div>`;
        box.hidden = true;
        return [key, box];
      }));
      this.find(".rl-controls").addEventListener("input", ({ target }) => {
        if (target.name === "overlay") return go({ overlay: [...place().overlay, target.value] }, true);
        if (this.onPoint) go({ [target.name]: target.type === "checkbox" ? String(target.checked) : target.value });
        return this.draw();
      });
      new MutationObserver(() => this.draw()).observe(document.body, { attributeFilter: ["class"] });
      new ResizeObserver(() => this.root.offsetWidth && this.root.querySelectorAll("figure:not([hidden]) .js-plotly-plot").forEach((plot) => Plotly.Plots.resize(plot))).observe(this.root);
    }

    find(selector) { return this.root.querySelector(selector); }

    async refresh(sources, ask) {
      if (!this.root.offsetWidth) return; // its tab is not in view
      let changed = this.asked !== JSON.stringify(sources);
      if (changed) Object.assign(this, { asked: JSON.stringify(sources), data: new Map(), cursors: {} });
      const answer = await answerOf(ask({ sources, cursors: this.cursors }));
      for (const source of this.data.keys()) {
        if (!(source in answer.series)) changed = this.data.delete(source) && delete this.cursors[source];
      }
      for (const source of answer.order ?? Object.keys(answer.series)) changed = this.absorb(source, answer.series[source]) || changed;
      changed ||= JSON.stringify(answer.baselines) !== JSON.stringify(this.baselines);
      Object.assign(this, { baselines: answer.baselines, colours: answer.colours, runColours: answer.run_colours });
      setHtml(this.find(".rl-overlay"), answer.overlay ?? "");
      setHtml(this.find(".rl-notes"), answer.notes);
      this.showLog(answer.log ?? "");
      this.find(".rl-waiting").textContent = answer.waiting ?? "";
      const { smoothing, axis, band } = this.shown();
      const wanted = `${this.asked} ${smoothing} ${axis} ${band}`;
      changed ||= this.drawn !== wanted;
      this.drawn = wanted;
      if (changed) await this.draw();
    }

    absorb(source, logs) {
      if (!this.data.has(source)) this.data.set(source, {});
      const kept = this.data.get(source);
      let changed = false;
      for (const [log, { reset, cursor, columns }] of Object.entries(logs)) {
        if (reset) kept[log] = {};
        for (const [name, values] of Object.entries(columns)) {
          kept[log][name] = reset ? values : (kept[log][name] ?? []).concat(values);
          changed ||= values.length > 0;
        }
        changed ||= reset;
        kept[log].limit ??= Math.max(MAX_ROWS, 2 * (kept[log].step?.length ?? 0));
        (this.cursors[source] ??= {})[log] = kept[log].step?.length > kept[log].limit ? null : cursor;
      }
      return changed;
    }

    showLog(text) {
      const log = this.find(".rl-log pre");
      log.parentElement.hidden = !text;
      if (log.textContent === text) return;
      const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
      log.textContent = text;
      if (atEnd) log.scrollTop = log.scrollHeight;
    }

    // A run's charts keep their controls and zoom in the address. Those of an upload are known only to this page.
    shown() { return this.onPoint ? place() : {}; }

    zooms() {
      const zooms = (this.shown().zoom ?? "").split(" ").map((each) => each.split(","));
      return Object.fromEntries(zooms.filter(([key]) => key in CHARTS).map(([key, ...ends]) => [key, ends.map(Number)]));
    }

    noteZoom(key, { layout: { xaxis, yaxis } }) {
      const zooms = { ...this.zooms(), [key]: xaxis.autorange ? null : [...xaxis.range, ...yaxis.range].map((end) => Number(end.toPrecision(5))) };
      go({ zoom: Object.entries(zooms).filter(([, ends]) => ends).map(([chart, ends]) => [chart, ...ends].join(",")).join(" ") });
    }

    view() {
      const { smoothing, axis: shownAxis, band, column } = this.shown();
      if (this.onPoint) {
        this.find("[name=smoothing]").value = smoothing ?? 0.5;
        this.find("[name=axis]").value = shownAxis === "time" ? "time" : "step";
        this.find("[name=band]").checked = band !== "false";
      }
      const first = this.data.values().next().value ?? {};
      const names = [...new Set([first.log, first.components].flatMap((columns) => Object.keys(columns ?? {}).filter((name) => series.has(columns, name))))]
        .filter((name) => name !== "step" && name !== "reward");
      const picker = this.find("[name=column]");
      if (JSON.stringify(names) !== JSON.stringify([...picker.options].map((option) => option.value))) {
        const wanted = [column, picker.value, "entropy", "loss"].find((name) => names.includes(name)) ?? names[0];
        picker.replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
      }
      const axis = series.has(first.log, "wall_time_s") ? this.find("[name=axis]").value : "step";
      return { smoothing: Number(this.find("[name=smoothing]").value), axis, band: this.find("[name=band]").checked, column: picker.value };
    }

    tracesOf(chart, view) {
      const alone = this.data.size === 1;
      return [...this.data].flatMap(([source, logs], at) => chart.lines(logs, alone, view).flatMap((line, index) => {
        const name = alone ? line.name ?? source : [source, line.name].filter(Boolean).join(": ");
        const colour = alone ? this.colours[index % this.colours.length] : this.runColours[at];
        return series.traces({ ...line, source, name, colour, dash: DASHES[index % DASHES.length] }, logs, view);
      }));
    }

    async draw() {
      if (!this.data) return;
      const view = this.view();
      const drawn = Object.entries(CHARTS).map(([key, chart]) => [key, chart, this.tracesOf(chart, view)]);
      const empty = drawn.every(([, , traces]) => !traces.length);
      this.find(".rl-waiting").hidden = !empty || !this.find(".rl-waiting").textContent;
      this.find(".rl-controls").hidden = empty;
      for (const [key, , traces] of drawn) this.boxes[key].hidden = !traces.length;
      for (const [key, chart, traces] of drawn) {
        if (traces.length) await this.plot(this.boxes[key], chart, traces, view);
      }
    }

    async plot(box, chart, traces, view) {
      const Plotly = await loadPlotly();
      const plot = box.lastElementChild;
      const isLoss = !chart.title && view.column === "loss";
      box.querySelector("b").textContent = chart.title ?? label(view.column);
      box.querySelector("span").textContent = isLoss ? "near 0 is normal in GRPO, since advantages sum to 0" : chart.hint ?? "";
      const baselines = (this.baselines ?? []).filter((each) => typeof each[chart.baseline] === "number");
      const lastStep = Math.max(...traces.map((trace) => trace.x.at(-1)));
      const key = plot.dataset.chart;
      const zoom = this.zooms()[key]?.length === 4 ? this.zooms()[key] : null;
      const layout = themed({
        uirevision: `${this.onPoint ? place().run : this.asked} ${view.axis} ${chart.title ?? view.column}`,
        height: 290,
        showlegend: true,
        hovermode: "closest",
        shapes: baselines.map((each) => series.baseline(each, each[chart.baseline])),
        xaxis: { title: { text: view.axis === "time" ? "Minutes" : "Step", standoff: 4 }, dtick: view.axis === "step" && lastStep < 6 ? 1 : undefined, ...(zoom && { range: zoom.slice(0, 2) }) },
        yaxis: { ...(chart.rate && { tickformat: ".0%", range: [-0.04, 1.04] }), ...(zoom && { range: zoom.slice(2) }) },
      });
      const first = !plot.data;
      const pointer = plot.matches(":hover") && plot.pointer;
      await Plotly.react(plot, traces, layout, plotConfig);
      // A redraw clears the hover label; the pointer has not moved, so put it back.
      if (pointer) plot.querySelector(".nsewdrag").dispatchEvent(new MouseEvent("mousemove", { ...pointer, bubbles: true }));
      if (first) {
        plot.addEventListener("mousemove", ({ clientX, clientY, buttons }) => { plot.pointer = !buttons && { clientX, clientY }; });
        plot.on("plotly_relayout", (changes) => this.onPoint && Object.keys(changes).some((name) => name.includes("axis.")) && this.noteZoom(key, plot));
        plot.on("plotly_click", ({ points: [point] }) => this.onPoint?.({ run: point.data.meta.source, log: point.data.meta.log, step: point.customdata[0] }));
      }
    }
  }

  RewardLab.runCharts = ({ element, server }) => {
    const unfiltered = { outcome: null, without: null, scenario: null, from: null, to: null, text: null, episode: null };
    const charts = new Charts(element, ({ run, log, step }) => {
      const { run: selected, overlay, zoom = null } = place();
      const others = [selected, ...overlay].filter((name) => name && name !== run);
      visit({ tab: "trajectories", run, overlay: others, zoom, test: null, stage: log === "checkpoints" ? log : "training", step, ...unfiltered });
    });
    poll(charts.root, () => charts.refresh([place().run ?? "", ...place().overlay], server.run_rows));
  };

  let log = []; // not in the address: an upload is known only to the page that sent it
  RewardLab.chartLog = (...chosen) => {
    log = chosen.map((part) => part ?? "");
    return wake();
  };

  RewardLab.logCharts = ({ element, server }) => {
    const charts = new Charts(element);
    poll(charts.root, () => charts.refresh(log, server.log_rows));
  };
})();
