// One trial: its curves, memory, models and figures.
const ENDINGS = { succeeded: "#3b9c6b", failed: "#d6453d", recycled: "#e0862b", pruned: "#9aa4b1", cancelled: "#6b7686" };

function drawCurves(curves, name) {
  const traces = (curves ?? []).filter((curve) => curve.name === name).map((curve) => ({
    ...coordinates(curve.points),
    name: curve.phase === "log_val" ? PHASES.val : PHASES[curve.phase],
    mode: curve.points.length > 30 ? "lines" : "lines+markers",
    line: { color: PALETTE[curve.phase.endsWith("val") ? 1 : 0] },
  }));
  const few = traces.every((trace) => trace.x.at(-1) < 10);
  const whenEmpty = curves ? "This trial recorded no curves." : "Its curves are too long for this page; see metrics.parquet.";
  draw("curves", traces, { xaxis: axis("epoch", few ? { dtick: 1 } : {}), yaxis: axis(name ?? "") }, whenEmpty);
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
  if (limit > 8 * highest(traces[0].y)) Object.assign(traces[1], { x: [null], y: [null], name: `limit: ${Math.round(limit)} MiB` });
  const measured = attempts.some((attempt) => attempt.points.length);
  const layout = { xaxis: axis("seconds", { rangemode: "tozero" }), yaxis: axis("MiB", { rangemode: "tozero" }) };
  draw("memory", measured ? traces : [], layout, "Its memory has not been sampled.");
}

function showFigures({ images, total }) {
  byId("figures").replaceChildren(...images.map(({ name, address }) =>
    parent("figure", [Object.assign(new Image(), { src: address, alt: name }), element("figcaption", name, "quiet")])));
  byId("figures-caption").textContent = images.length < total
    ? `This page holds ${images.length} of the trial's ${total} figures. All are under its files_path.`
    : "";
}

function openTrial(id) {
  if (!Object.hasOwn(data.details, id)) return;
  choose("trial", id, byId("trial"));
  byId("one-trial").scrollIntoView();
}

function showTrial(study) {
  const detailed = data.trials.filter(detailsOf);
  byId("one-trial").hidden = !detailed.length;
  if (!detailed.length) return;
  const label = (id) => {
    const trial = trialsById.get(id);
    const remark = trial.cause ?? (trial.leak ? "leaks" : trial.status === "succeeded" ? "" : trial.status);
    return sentences(trial.job, valuesText(trial), `repeat=${trial.repeat}`, remark && `(${remark})`);
  };
  const leading = study.settings.flatMap((setting) => setting.trials).find(detailsOf);
  const preferred = (detailed.find((trial) => trial.leak) ?? leading ?? detailed[0]).id;
  const trial = trialsById.get(offer("trial", detailed.map((its) => its.id), { label, preferred })), details = detailsOf(trial);
  const names = distinct(curvesOf(trial).map((curve) => curve.name)).sort((a, b) => (b === "loss") - (a === "loss"));
  byId("trial-id").textContent = trial.id;
  drawCurves(details.curves && curvesOf(trial), offer("curve", names));
  drawMemory(trial, details.memory);
  showModels(details.models, study.metricName);
  showFigures(details.figures);
  const isPartial = detailed.length < data.trials.filter((its) => its.attempts.length).length;
  byId("trial-caption").textContent = isPartial ? `This page holds ${detailed.length} trials in detail: the best, the running, the failed and the leaking.` : "";
}
