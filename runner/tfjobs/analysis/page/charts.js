const PALETTE = ["#2a78b5", "#d9822b", "#3b9c6b", "#9461bd", "#c0527a", "#7a6a55", "#2aa5b0", "#8a8a8a"];
const ENDINGS = { succeeded: "#3b9c6b", failed: "#c0322b", recycled: "#d9822b", pruned: "#9aa4b1", cancelled: "#5d6877" };
const MOST_LEVELS = 24; // beyond this a parameter is drawn as a cloud of points

// Plotly reads a subset of HTML in every label.
const inert = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const axis = (title, more = {}) => ({ title: { text: inert(title) }, gridcolor: "#eceff2", zeroline: false, automargin: true, ...more });

function draw(id, traces, layout, whenEmpty) {
  const chart = byId(id);
  Plotly.purge(chart);
  chart.textContent = traces.length ? "" : whenEmpty;
  chart.classList.toggle("empty", !traces.length);
  if (!traces.length) return;
  const common = {
    margin: { l: 56, r: 12, t: 28, b: 42 },
    font: { family: "system-ui, sans-serif", size: 12 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    showlegend: true,
    hovermode: "closest",
  };
  Plotly.newPlot(chart, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
}

function drawSweep(trials, metric, parameter, colourBy) {
  const scored = trials.filter((trial) => trial.status === "succeeded" && trial.scores[metric] != null);
  const levelOf = (trial) => (parameter ? valueOf(trial, parameter) : trial.job);
  const levels = distinct(scored.map(levelOf)).sort(compare);
  const numeric = levels.every((level) => typeof level === "number");
  const cloud = levels.length > MOST_LEVELS || (numeric && levels.length === scored.length && levels.length > 8);
  const place = (level) => (numeric ? level : inert(level));
  const groups = [...groupBy(scored, (trial) => (colourBy ? valueOf(trial, colourBy) : null))];
  const traces = groups.sort((a, b) => compare(a[0], b[0])).flatMap(([key, group], index) => {
    const colour = PALETTE[index % PALETTE.length];
    const name = colourBy ? inert(`${colourBy}=${key}`) : "";
    const points = {
      name, legendgroup: name, showlegend: cloud, mode: "markers", hoverinfo: "text+y",
      x: group.map((trial) => place(levelOf(trial))),
      y: group.map((trial) => trial.scores[metric]),
      text: group.map((trial) => inert(`${trial.id} ${settingOf(trial)}`)),
      marker: { color: colour, opacity: scored.length > 1000 ? 0.2 : cloud ? 0.8 : 0.45, size: scored.length > 1000 ? 3 : 6 },
    };
    if (cloud) return [points];
    const scores = [...groupBy(group, levelOf)].sort((a, b) => compare(a[0], b[0]))
      .map(([level, its]) => [level, its.map((trial) => trial.scores[metric])]);
    return [points, {
      name, legendgroup: name, mode: numeric ? "lines+markers" : "markers", hoverinfo: "x+y",
      x: scores.map(([level]) => place(level)),
      y: scores.map(([, values]) => mean(values)),
      error_y: { array: scores.map(([, values]) => deviation(values)), thickness: 1.2, width: 4 },
      marker: { color: colour, size: 8, symbol: "diamond" },
    }];
  });
  const middle = levels[Math.floor(levels.length / 2)];
  const logarithmic = numeric && levels[0] > 0 && levels.at(-1) / levels[0] >= 50 && middle < levels.at(-1) / 4;
  const xaxis = numeric
    ? { type: logarithmic ? "log" : "linear", tickvals: cloud || levels.length > 12 ? undefined : levels }
    : { type: "category", categoryorder: "array", categoryarray: levels.map(place) };
  const layout = { xaxis: axis(parameter || "job", xaxis), yaxis: axis(data.metrics[metric]), showlegend: Boolean(colourBy) };
  draw("sweep", traces, layout, "No trial has succeeded with this metric.");
  const missing = trials.length - scored.length;
  byId("sweep-caption").textContent = !traces.length ? "" :
    `A dot is a trial.${cloud ? "" : " A diamond is the mean, with one standard deviation."}` +
    (missing ? ` ${missing.toLocaleString("en")} without a result are left out.` : "");
}

const coordinates = (points) => ({ x: points.map(([x]) => x), y: points.map(([, y]) => y) });

function drawCurves(curves, name) {
  const labels = { train: "training", val: "validation", log: "logged" };
  const traces = (curves ?? []).filter((curve) => curve.name === name).map((curve) => ({
    ...coordinates(curve.points),
    name: labels[curve.phase],
    mode: curve.points.length > 30 ? "lines" : "lines+markers",
    line: { color: PALETTE[curve.phase === "val" ? 1 : 0] },
  }));
  const few = traces.every((trace) => trace.x.at(-1) < 10);
  const whenEmpty = curves ? "This trial recorded no curves." : "Its curves are too long for this page; see metrics.parquet.";
  draw("curves", traces, { xaxis: axis("epoch", few ? { dtick: 1 } : {}), yaxis: axis(name) }, whenEmpty);
}

function drawMemory(trial, attempts) {
  const apart = (pointsOf) => coordinates(attempts.flatMap((attempt) => [...pointsOf(attempt), [null, null]]));
  const traces = [
    { ...apart((attempt) => attempt.points), mode: attempts[0]?.points.length < 3 ? "lines+markers" : "lines", line: { color: PALETTE[0] },
      name: trial.leak ? `memory, leaking ${short(trial.leak)} MiB each ${trial.leakUnit}` : "memory" },
    { ...apart((attempt) => attempt.span.map((x) => [x, attempt.limit])), name: "limit", mode: "lines",
      line: { color: ENDINGS.failed, dash: "dash", width: 1 } },
  ];
  const interrupted = attempts.filter((attempt) => attempt.points.length && attempt.ending && attempt.ending !== "succeeded");
  for (const [ending, its] of groupBy(interrupted, (attempt) => attempt.ending)) {
    const marker = ending in ENDINGS ? { color: ENDINGS[ending], symbol: "triangle-down" } : { color: ENDINGS.failed, symbol: "x" };
    const tops = its.map((attempt) => attempt.points.reduce((top, point) => (point[1] >= top[1] ? point : top)));
    traces.push({ ...coordinates(tops), name: ending, mode: "markers", marker: { ...marker, size: 10 } });
  }
  // A limit far above the trial would flatten its line, so it is named instead of drawn.
  const limit = Math.min(...attempts.map((attempt) => attempt.limit));
  if (limit > 8 * trial.peak) Object.assign(traces[1], { x: [null], y: [null], name: `limit: ${Math.round(limit)} MiB` });
  const measured = attempts.some((attempt) => attempt.points.length);
  const layout = { xaxis: axis("seconds", { rangemode: "tozero" }), yaxis: axis("MiB", { rangemode: "tozero" }) };
  draw("memory", measured ? traces : [], layout, "It ended before its memory was sampled.");
}

function drawTimeline() {
  const last = data.trials.reduce((latest, trial) => (trial.launch > latest ? trial.launch : latest), "");
  const spans = data.trials.filter((trial) => trial.launch === last)
    .flatMap((trial) => trial.attempts.map(([start, seconds, verdict]) => ({ trial, start, seconds, verdict })))
    .sort((a, b) => a.start - b.start);
  const freeFrom = [];
  for (const span of spans) {
    const free = freeFrom.findIndex((time) => time <= span.start + 0.002);
    span.lane = free < 0 ? freeFrom.length : free;
    freeFrom[span.lane] = span.start + span.seconds;
  }
  const length = Math.max(...freeFrom) - spans[0]?.start;
  const [unit, size] = length > 7200 ? ["hours", 3600] : length > 300 ? ["minutes", 60] : ["seconds", 1];
  // One line for each ending, broken between attempts: far lighter than a bar each.
  const traces = Object.keys(ENDINGS).map((verdict) => [verdict, spans.filter((span) => span.verdict === verdict)])
    .filter(([, its]) => its.length).map(([verdict, its]) => ({
      name: verdict, mode: "lines", hoverinfo: "text",
      x: its.flatMap(({ start, seconds }) => [(start - spans[0].start) / size, (start + seconds - spans[0].start) / size, null]),
      y: its.flatMap(({ lane }) => [lane + 1, lane + 1, null]),
      text: its.flatMap(({ trial }) => Array(3).fill(inert(`${trial.id} ${settingOf(trial)}`))),
      line: { color: ENDINGS[verdict], width: Math.max(2, Math.min(28, 150 / freeFrom.length)), simplify: false },
    }));
  const yaxis = axis("slot", { range: [freeFrom.length + 0.6, 0.4], dtick: Math.ceil(freeFrom.length / 8), showgrid: false });
  draw("timeline", traces, { xaxis: axis(unit), yaxis }, "Nothing has run yet.");
}

function drawTrend(job, metric) {
  const launches = data.launches.filter((launch) => launch.job === job);
  const when = (launch) => launch.id.replace(/(....)(..)(..)T(..)(..)(.*)Z/, "$1-$2-$3 $4:$5:$6");
  const score = (position) => launches.map((launch) => launch.scores[metric]?.[position] ?? null);
  const [lowest, means, highest] = [0, 1, 2].map(score);
  const gaps = (ends) => ends.map((end, index) => Math.abs(end - means[index]));
  const failing = launches.filter((launch) => launch.counts.failed);
  const traces = [
    { x: launches.map(when), y: means, name: "mean and range of the trials run", mode: "lines+markers", line: { color: PALETTE[0] },
      error_y: { array: gaps(highest), arrayminus: gaps(lowest), thickness: 1, width: 3 } },
    // Drawn over the whole height, so that it cannot be read as a score.
    { x: failing.flatMap((launch) => [when(launch), when(launch), null]), y: failing.flatMap(() => [0, 1, null]),
      yaxis: "y2", name: "had failures", mode: "lines", hoverinfo: "skip", line: { color: ENDINGS.failed, dash: "dot", width: 1.5 } },
  ];
  const layout = {
    xaxis: axis("launched (UTC)", { type: "date", nticks: 6 }),
    yaxis: axis(data.metrics[metric] ?? ""),
    yaxis2: { overlaying: "y", range: [0, 1], visible: false },
  };
  draw("trend", launches.length > 1 ? traces : [], layout, "A trend shows once this job has run in two launches.");
}
