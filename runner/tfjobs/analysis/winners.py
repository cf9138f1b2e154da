"""Choosing a winner among all settings, or one for each value of some parameters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.digest import canonical
from ..results.rows import Row
from ..results.trial import Values
from .comparison import Comparison, ScoredSetting, known_name

# Settings that differ in one of these solve different tasks, so the easiest task would win.
_NAMES_A_TASK = ("dataset", "data_set", "dataset_name", "task")


@dataclass(frozen=True)
class Contest:
    """The settings that share the values in `per`, ranked."""

    per: Values
    ranking: Comparison

    @property
    def winner(self) -> ScoredSetting:
        """The first setting. It has no mean if none of them has a score."""
        return self.ranking.settings[0]

    @property
    def best_row(self) -> Row | None:
        return self.ranking.best_row(self.winner) if self.winner.scores else None


def contests(comparison: Comparison, per: Sequence[str]) -> list[Contest]:
    """Returns a contest for each combination of the named values, or one if there are no names.

    `job` means the job's name, unless a parameter is called that.
    """
    known = list({name: None for setting in comparison.settings for name in setting.values})
    names = [n if n == "job" else known_name(n, "param_", known, "parameter") for n in per]
    groups: dict[str, list[ScoredSetting]] = defaultdict(list)
    shared: dict[str, Values] = {}
    for setting in comparison.settings:
        values = setting.values if "job" in known else {**setting.values, "job": setting.job}
        common = {name: values[name] for name in names if name in values}
        shared[canonical(common)] = common
        groups[canonical(common)].append(setting)
    found = [
        Contest(shared[key], replace(comparison, settings=group)) for key, group in groups.items()
    ]
    if len(found) > 1:  # A job that only prepares data, say, has no part in any contest.
        found = [contest for contest in found if contest.per or contest.winner.scores]
    return sorted(found, key=lambda contest: [_order(contest.per, name) for name in names])


def _order(values: Values, name: str) -> tuple[int, float, str]:
    """Returns a key that puts numbers first, then other values, then a missing one."""
    if name not in values:
        return 2, 0, ""
    value = values[name]
    return (0, value, "") if type(value) in (int, float) else (1, 0, canonical(value))


def task_parameter(varying: Sequence[str]) -> str | None:
    """Returns the parameter whose name says that it chooses the data set, if others vary too."""
    named = (name for name in varying if name.lower().rpartition(".")[2] in _NAMES_A_TASK)
    return next(named, None) if len(varying) > 1 else None
