// The job and the metric that the reader is looking at, with the settings ranked as `tfjobs table` does.
const MOST_GROUPS = PALETTE.length;
const scoreText = (value, isPartial) => (isPartial && isNumber(value) ? `(${short(value)})` : short(value));
const scoreOf = (trial, metric) => (trial.status === "succeeded" ? trial.scores[metric] ?? null : null);

function settingOf(trials, metric) {
  const scores = trials.map((trial) => scoreOf(trial, metric)).filter(isNumber);
  const lacking = trials.find((trial) => scoreOf(trial, metric) === null);
  return {
    id: trials[0].setting, values: trials[0].values, trials, scores,
    mean: scores.length ? mean(scores) : null,
    isComplete: !lacking,
    lack: lacking && (lacking.status === "succeeded" ? "no number" : lacking.status),
  };
}

function chosenStudy() {
  // The first job of a pipeline often records nothing.
  const preferred = (data.jobs.find((job) => job.goals[data.metrics.indexOf(job.metric)]) ?? data.jobs.find((job) => job.metric) ?? data.jobs[0])?.name;
  const name = offer("job", data.jobs.map((job) => job.name), { preferred });
  const job = data.jobs.find((its) => its.name === name) ?? { name: "", goals: [], importance: [] };
  const trials = data.trials.filter((trial) => trial.job === name);
  const recorded = data.metrics.filter((_, index) => trials.some((trial) => trial.scores[index] !== null));
  const metricName = offer("metric", recorded, { preferred: recorded.includes(job.metric) ? job.metric : recorded[0] }) ?? "";
  const metric = data.metrics.indexOf(metricName), key = `goal of ${metricName}`;
  const label = (goal) => (goal === "max" ? "higher" : "lower");
  const goal = offer("goal", recorded.length ? ["max", "min"] : [], { key, label, preferred: job.goals[metric] ?? "max" });
  byId("goal-caption").hidden = !recorded.length || Boolean(job.goals[metric] || kept.choices[key]);
  const sign = goal === "min" ? -1 : 1;
  // A setting that lacks a score for some repeat must not outrank one that has them all.
  const settings = [...groupBy(trials, (trial) => trial.setting).values()].map((its) => settingOf(its, metric))
    .sort((a, b) => (a.mean === null) - (b.mean === null) || b.isComplete - a.isComplete || sign * (b.mean - a.mean));
  const levels = new Map(varyingParameters(settings).map((its) => [its, levelsOf(settings, its)]));
  const parameters = [...levels.keys()].sort((a, b) => levels.get(b).length - levels.get(a).length);
  const groupable = parameters.filter((its) => levels.get(its).length <= MOST_GROUPS);
  const perOptions = parameters.length > 1 ? ["", ...groupable] : [""];
  const per = offer("per", perOptions, { label: (its) => its || "(overall)", preferred: groupable.includes(job.task) ? job.task : "" });
  return { job, trials, settings, metric, metricName, goal, sign, parameters, levels, groupable, per };
}

// The ranked settings for each value of the parameter that the reader wants a winner for.
const contestsOf = ({ settings, per }) => sortedGroups(settings, (setting) => (per ? valueOf(setting, per) : null));

// This is the rule by which `tfjobs table` calls two settings too close.
function isTooClose(first, second) {
  if (![first, second].every((setting) => setting.isComplete && setting.scores.length > 1)) return false;
  const gap = Math.abs(first.mean - second.mean);
  return gap === 0 || gap < Math.hypot(deviation(first.scores), deviation(second.scores)) / Math.SQRT2;
}

function showLeaders(study) {
  const others = [...study.levels.keys()].filter((name) => name !== study.per);
  const tiles = contestsOf(study).filter(([, [first]]) => first.isComplete).map(([level, [first, ...rest]]) => {
    const title = `${data.jobs.length > 1 ? `${study.job.name}: ` : ""}${study.sign > 0 ? "highest" : "lowest"} ${study.metricName}${study.per && ` for ${study.per}=${shown(level)}`}`;
    const score = element("dd", short(first.mean));
    if (first.scores.length > 1) score.append(element("small", ` ± ${short(deviation(first.scores), 2)} over ${first.scores.length} repeats`));
    const rivals = rest.filter((other) => isTooClose(first, other));
    const doubt = rivals.length === 1 ? clipped(valuesText(rivals[0], others), 80) : counted(rivals.length, "other setting");
    return parent("div", [
      element("dt", title), score, element("dd", clipped(valuesText(first, others), 200) || study.job.name),
      ...(rivals.length ? [element("dd", `too close to call against ${doubt}`, "quiet")] : []),
    ]);
  });
  byId("best").replaceChildren(...tiles);
}
