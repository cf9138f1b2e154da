// The page's data, and small helpers that every part uses.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const trialsById = new Map(data.trials.map((trial) => [trial.id, trial]));
const detailsOf = (trial) => (Object.hasOwn(data.details, trial.id) ? data.details[trial.id] : null);

const distinct = (values) => [...new Set(values)];
const mean = (values) => values.reduce((sum, value) => sum + value / values.length, 0);
const lowest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const highest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const isNumber = (value) => typeof value === "number";
const valueOf = (holder, name) => (Object.hasOwn(holder.values, name) ? holder.values[name] : null);

function short(number, digits = 4) {
  if (number === null) return "";
  const rounded = Number(number.toPrecision(digits)), size = Math.abs(rounded);
  if (size && (size < 1e-4 || size >= 1e9)) return rounded.toExponential();
  return String(size >= 10 ** digits ? Math.round(number) : rounded);
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const shown = (value) => (value === null ? "(not set)" : Number.isInteger(value) || !isNumber(value) ? String(value) : short(value, 6));
const sentences = (...parts) => parts.filter(Boolean).join(" ");

function clipped(text, length) {
  const half = Math.floor(length / 2);
  return text.length > length ? `${text.slice(0, half - 1)}…${text.slice(-half)}` : text;
}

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
  const rank = (value) => (isNumber(value) ? 0 : value === null ? 2 : 1);
  return rank(a) - rank(b) || (a < b ? -1 : a > b ? 1 : 0);
}

const levelsOf = (holders, name) => distinct(holders.map((holder) => valueOf(holder, name))).sort(compare);
const sortedGroups = (items, keyOf) => [...groupBy(items, keyOf)].sort((a, b) => compare(a[0], b[0]));

function varyingParameters(holders) {
  const names = distinct(holders.flatMap((holder) => Object.keys(holder.values)));
  return names.filter((name) => holders.some((holder) => valueOf(holder, name) !== valueOf(holders[0], name)));
}

const varying = varyingParameters(data.trials);

function valuesText(holder, names = varying) {
  const named = names.filter((name) => valueOf(holder, name) !== null);
  return named.map((name) => `${name}=${shown(holder.values[name])}`).join(" ");
}

// Whether the numbers span so many powers of ten that most would crowd at one end of a linear scale.
function needsLogScale(numbers) {
  const sorted = distinct(numbers).sort((a, b) => a - b), top = sorted.at(-1);
  return sorted.length > 2 && sorted[0] > 0 && top / sorted[0] >= 50 && sorted[(sorted.length - 1) >> 1] < top / 4;
}

// Returns a function that places each of the numbers between 0 and 1.
function scaleOf(numbers) {
  const isLog = needsLogScale(numbers), bend = isLog ? Math.log : Number;
  const low = bend(lowest(numbers)), span = bend(highest(numbers)) - low;
  const at = (share) => (isLog ? Math.exp(low + share * span) : low + share * span);
  return { isLog, at, place: (number) => (span ? (bend(number) - low) / span : 0.5) };
}

// Users' text only ever reaches the page through textContent.
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function parent(tag, children, className = "") {
  const made = element(tag, "", className);
  made.append(...children);
  return made;
}
