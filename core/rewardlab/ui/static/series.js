// From columns of numbers to Plotly traces.
RewardLab.series = (() => {
  // Plotly reads names as HTML and as hover templates.
  const asText = (name) => name.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
  const has = (columns, name) => Array.isArray(columns?.[name]) && columns[name].some((value) => value !== null);

  // A debiased exponential average, so that the first points are not pulled towards zero.
  function smoothed(values, weight) {
    let sum = 0;
    let mass = 0;
    return values.map((value) => {
      if (value === null) return null;
      sum = weight * sum + value;
      mass = weight * mass + 1;
      return sum / mass;
    });
  }

  // The rows that have a value, with a gap wherever a restart sent the step backwards.
  function rowsOf(columns, name) {
    const rows = [];
    columns[name].forEach((value, row) => {
      if (value === null || columns.step[row] === null) return;
      if (rows.length && columns.step[row] < columns.step[rows.at(-1)]) rows.push(null);
      rows.push(row);
    });
    return rows;
  }

  function xOf(steps, log, view) {
    if (view.axis !== "time" || !has(log, "wall_time_s")) return steps;
    let row = 0;
    return steps.map((step) => {
      if (step === null) return null;
      if (log.step[row] > step) row = 0;
      while (row < log.step.length - 1 && log.step[row] < step) row += 1;
      return log.wall_time_s[row] / 60;
    });
  }

  // `line` is {source, log, column, name, colour, dash, std, interval}; `logs` holds that source's tables.
  function traces(line, logs, view) {
    const columns = logs[line.log];
    if (!has(columns, line.column) || !columns.step) return [];
    const rows = rowsOf(columns, line.column);
    const take = (name) => rows.map((row) => (row === null ? null : columns[name]?.[row] ?? null));
    const [steps, raw] = [take("step"), take(line.column)];
    const smooth = (values) => (line.interval ? values : smoothed(values, view.smoothing));
    // Plotly builds CSS selectors from a uid.
    const id = [...`${line.source}/${line.log}/${line.column}`].map((c) => c.codePointAt(0).toString(36)).join("");
    const shared = { x: xOf(steps, logs.log, view), legendgroup: id, mode: "lines", type: "scatter" };
    const backdrop = { ...shared, showlegend: false, hoverinfo: "skip" };
    const y = smooth(raw);
    const main = {
      ...shared,
      uid: `line${id}`,
      name: asText(line.name),
      y,
      customdata: steps.map((step, at) => [step, raw[at]]),
      meta: { source: line.source, log: line.log },
      mode: rows.length <= 60 ? "lines+markers" : "lines",
      marker: { size: line.interval ? 7 : 4 },
      line: { color: line.colour, width: 2, dash: line.dash },
      hovertemplate: "step %{customdata[0]}: %{customdata[1]:.4g}",
    };
    if (line.interval) {
      const reach = (end, sign) => take(`${line.column}_ci_${end}`).map((bound, at) => (bound === null ? null : sign * (bound - raw[at])));
      return [{ ...main, error_y: { array: reach("high", 1), arrayminus: reach("low", -1), thickness: 1.2, width: 3 } }];
    }
    const behind = [];
    if (line.std && view.band && has(columns, line.std)) {
      const std = smooth(take(line.std));
      const edge = (sign) => y.map((value, at) => (value === null || std[at] === null ? null : value + sign * std[at]));
      behind.push({ ...backdrop, uid: `low${id}`, y: edge(-1), line: { width: 0 } });
      behind.push({ ...backdrop, uid: `high${id}`, y: edge(1), line: { width: 0 }, fill: "tonexty", fillcolor: `${line.colour}22` });
    }
    if (view.smoothing > 0 && !line.plain) behind.push({ ...backdrop, uid: `raw${id}`, y: raw, opacity: 0.35, line: { color: line.colour, width: 1 } });
    return [...behind, main];
  }

  function baseline({ name, colour }, value) {
    const line = { color: colour, width: 1.5, dash: "dot" };
    return { type: "line", xref: "paper", x0: 0, x1: 1, y0: value, y1: value, line, name, showlegend: true, layer: "below" };
  }

  return { has, traces, baseline };
})();
