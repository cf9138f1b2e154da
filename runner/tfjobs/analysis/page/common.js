const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const trialsById = new Map(data.trials.map((trial) => [trial.id, trial]));

const distinct = (values) => [...new Set(values)];
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const short = (number) => (number === null ? "" : String(Number(number.toPrecision(4))));
const valueOf = (trial, name) => (Object.hasOwn(trial.values, name) ? trial.values[name] : null);

function deviation(values) {
  if (values.length < 2) return 0;
  const centre = mean(values);
  return Math.sqrt(values.reduce((sum, value) => sum + (value - centre) ** 2, 0) / (values.length - 1));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Numbers first and in order, then text, then what is missing.
function compare(a, b) {
  const rank = (value) => (typeof value === "number" ? 0 : value === null ? 2 : 1);
  return rank(a) - rank(b) || (a < b ? -1 : a > b ? 1 : 0);
}

function varyingParameters(trials) {
  const names = distinct(trials.flatMap((trial) => Object.keys(trial.values)));
  return names.filter((name) => distinct(trials.map((trial) => valueOf(trial, name))).length > 1);
}

const varying = varyingParameters(data.trials);

function settingOf(trial) {
  const named = varying.filter((name) => valueOf(trial, name) !== null);
  return named.map((name) => `${name}=${trial.values[name]}`).join(" ");
}

// Users' text only ever reaches the page through textContent.
function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function offer(select, choices, label = String) {
  const previous = select.value;
  select.replaceChildren(...choices.map((choice) => new Option(label(choice), choice)));
  if (choices.includes(previous)) select.value = previous;
  select.parentElement.hidden = choices.length < 2;
}
