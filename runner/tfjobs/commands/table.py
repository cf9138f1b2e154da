"""`tfjobs table`: compare settings, with a column for each repeat, or compare launches."""

from collections.abc import Sequence
from pathlib import Path

from ..analysis import history_table, tables
from ..analysis.across_launches import COLUMNS, LAUNCH_ID, labelled
from ..analysis.changes import JobHistory, job_histories
from ..analysis.comparison import Comparison, compare
from ..core.errors import UsageError
from ..core.goals import Goal
from ..launching.reading import read_rows
from ..results.owner import locate_results
from ..results.rows import past_rows
from .output import echo, say, to_json
from .ranking import names_in, of_jobs


def run(
    style: str | None,
    as_json: bool,
    *,
    target: Path | None,
    out: Path | None,
    only: Sequence[str],
    metric: str | None,
    goal: Goal | None,
    by: Sequence[str],
    history: bool,
) -> None:
    results = locate_results(target, out)
    rows, executions = read_rows(results)
    style, names, warning = "json" if as_json else style or "text", names_in(by), None
    if history and not names:
        past = past_rows(rows, executions)
        histories = job_histories(results, of_jobs(past, only), metric, goal, of_all_jobs=past)
        _print_histories(histories, style)
        return
    # A parameter may have the name of such a column.
    columns = [n for n in names if n in COLUMNS and not any(n in r.trial.values for r in rows)]
    if history and not columns:
        names, columns = [LAUNCH_ID, *names], [LAUNCH_ID]
    if columns:
        rows, warning = labelled(results, of_jobs(past_rows(rows, executions), only), columns)
    else:
        rows = of_jobs(rows, only)
    _print_comparison(compare(rows, metric, goal, names), style)
    if warning:
        say(f"Note: {warning}", err=True)


def _print_comparison(comparison: Comparison, style: str) -> None:
    if style == "json":
        echo(to_json(tables.as_data(comparison)))
        return
    say({"text": tables.text, "markdown": tables.markdown, "csv": tables.as_csv}[style](comparison))
    if style == "csv":
        for note in filter(None, [comparison.close_call, comparison.remark]):
            say(f"Note: {note}", err=True)


def _print_histories(histories: Sequence[JobHistory], style: str) -> None:
    if not histories:
        raise UsageError("no trial has ended yet. `tfjobs status` shows why.")
    if style == "json":
        echo(to_json(history_table.as_data(histories)))
        return
    formats = {"text": history_table.text, "markdown": history_table.markdown}
    say(formats.get(style, history_table.as_csv)(histories))
