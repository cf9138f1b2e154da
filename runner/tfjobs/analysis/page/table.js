const PAGE = 25;
const measure = (name, of) => ({ name, of, measured: true });
const metricColumns = data.metrics.map((name, index) => measure(name, (trial) => trial.scores[index]));
const columns = [
  { name: "trial", of: (trial) => trial.id },
  { name: "status", of: (trial) => trial.cause ?? trial.status },
  ...varying.map((name) => ({ name, of: (trial) => valueOf(trial, name) })),
  measure("repeat", (trial) => trial.repeat),
  ...metricColumns,
  measure("seconds", (trial) => (trial.attempts.length ? trial.attempts.reduce((sum, [, seconds]) => sum + seconds, 0) : null)),
  measure("peak MiB", (trial) => trial.peak || null),
  measure("leak MiB", (trial) => trial.leak),
];
const searchText = new Map(data.trials.map((trial) =>
  [trial, ` ${trial.id} ${trial.status} ${trial.cause ?? ""} repeat=${trial.repeat} ${settingOf(trial)} `.toLowerCase()]));
const view = { column: metricColumns[0] ?? columns[0], descending: data.metrics.length > 0 && data.goals[0] !== "min", page: 0 };

function sortedRows() {
  // `rate=0.1` must not find `rate=0.15`.
  const words = byId("filter").value.toLowerCase().split(/\s+/).map((word) => (/=./.test(word) ? ` ${word} ` : word));
  const { of } = view.column;
  // A trial that failed or was pruned has only a score so far, which does not compete.
  const tier = (trial) => (of(trial) === null ? 2 : metricColumns.includes(view.column) && trial.status !== "succeeded" ? 1 : 0);
  return data.trials.filter((trial) => words.every((word) => searchText.get(trial).includes(word)))
    .sort((a, b) => tier(a) - tier(b) || compare(of(a), of(b)) * (view.descending ? -1 : 1));
}

function headerCell(column) {
  const cell = element("th", "", column.measured ? "number" : "");
  if (column === view.column) cell.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
  cell.appendChild(element("button", column.name)).onclick = () =>
    drawTable({ column, descending: column === view.column && !view.descending, page: 0 });
  return cell;
}

function tableRow(trial) {
  const row = element("tr", "", Object.hasOwn(data.details, trial.id) ? "detailed" : "");
  for (const column of columns) {
    const value = column.of(trial);
    const className = column.measured ? "number" : column === columns[1] ? trial.status : "";
    const cell = row.appendChild(element("td", column.measured ? short(value) : value ?? "", className));
    cell.classList.toggle("quiet", metricColumns.includes(column) && trial.status !== "succeeded");
    cell.title = value ?? "";
  }
  if (row.className) row.onclick = () => {
    byId("trial").value = trial.id;
    showTrial();
    byId("one-trial").scrollIntoView();
  };
  return row;
}

function drawTable(changes = {}) {
  Object.assign(view, changes);
  const rows = sortedRows(), first = view.page * PAGE, shown = rows.slice(first, first + PAGE);
  const header = document.createElement("tr");
  header.append(...columns.map(headerCell));
  byId("table").tHead.replaceChildren(header);
  byId("table").tBodies[0].replaceChildren(...shown.map(tableRow));
  byId("shown").textContent = rows.length ? `${first + 1} to ${first + shown.length} of ${rows.length.toLocaleString("en")}` : "No trial matches.";
  byId("previous").disabled = view.page === 0;
  byId("next").disabled = first + PAGE >= rows.length;
}
