"""The best trial of a job, for checks `on` the best and for the jobs that take it."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.errors import UsageError
from ..core.goals import Objective, goal_of
from ..manifest import Job
from ..results.rows import Row
from ..results.states import TrialStatus
from .comparison import compare, default_metric


class NoWinner(Exception):
    """Says why no trial can be called the best."""


class Winner(NamedTuple):
    repeats: Sequence[Row]
    """The setting with the best mean."""
    best_repeat: Row
    ranked_by: str | None
    """The metric. A job's only trial needs none."""


def _usual_objective(job: Job, rows: Sequence[Row]) -> Objective | None:
    """Returns what to rank by where a need names nothing. It never guesses a direction."""
    if job.search:
        return Objective(job.search.metric, job.search.direction)
    checks = [check for check in job.checks if check.on == "best"]
    for check in checks:
        if goal := check.goal or goal_of(check.metric):
            return Objective(check.metric_name, goal)
    metric, _ = default_metric(rows)
    if metric and (goal := goal_of(metric)):
        return Objective(metric, goal)
    for check in checks:
        if (check.min is None) != (check.max is None):
            return Objective(check.metric_name, "min" if check.min is None else "max")
    return None


def choose_winner(job: Job, rows: Sequence[Row], objective: Objective | None) -> Winner:
    """Returns the best of the settings that have a number in every repeat, or raises NoWinner.

    `rows` are all those of the job. Of equals, the first in that order wins.
    """
    if not any(row.status == TrialStatus.SUCCEEDED for row in rows):
        raise NoWinner("none of its trials succeeded")
    objective = objective or _usual_objective(job, rows)
    if objective is None and len(rows) == 1:
        return Winner(rows, rows[0], None)
    if objective is None:
        raise NoWinner("it is not clear what to rank its trials by; give a `metric` and a `goal`")
    try:
        comparison = compare(rows, objective.metric, objective.goal, ())
    except UsageError as error:
        raise NoWinner(str(error).rstrip(".")) from None
    setting = comparison.settings[0]
    if not setting.is_complete:
        raise NoWinner(f"no setting has a number for {objective.metric} in every repeat")
    return Winner(setting.rows, comparison.best_row(setting), comparison.metric)
