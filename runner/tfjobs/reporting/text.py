"""Describing trials and metrics in a line of text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.units import counted
from ..records.states import TrialStatus
from ..records.trial import Trial
from ..scoring.scores import ScoreRule, default_among
from ..tables.rows import Row

_LONGEST_VALUES = 90


def values_text(values: Mapping[str, Any]) -> str:
    """Returns the values as `name=value` pairs on one line, shortened if they are long."""
    shown = {n: v if isinstance(v, str) else json.dumps(v) for n, v in values.items()}
    text = " ".join(f"{name}={' '.join(value.split())}" for name, value in shown.items())
    return text if len(text) <= _LONGEST_VALUES else f"...{text[-_LONGEST_VALUES:]}"


def label(trial: Trial) -> str:
    """Returns the trial's id, values and repeat."""
    repeat = f"repeat={trial.repeat}" if trial.repeat else ""
    return " ".join(filter(None, [trial.id, values_text(trial.values), repeat]))


def headline_metric(row: Row) -> str:
    """Returns the main metric as `name=value`, in brackets unless it is a score, or nothing."""
    numeric = [name for name, value in row.reached.items() if not isinstance(value, str)]
    name = default_among(numeric, [row.training])
    if not name:
        return ""
    text = f"{name}={row.reached[name]:.4g}"
    return text if row.has_succeeded else f"({text})"


def remark_on_scores(rows: Sequence[Row]) -> str | None:
    """Returns a warning about the trials that are scored by their last model, if there are any."""
    succeeded = [row for row in rows if row.status == TrialStatus.SUCCEEDED]
    remarks = []
    if by_the_last := [row for row in succeeded if row.score.rule == ScoreRule.LAST]:
        remarks.append(
            f"{counted(len(by_the_last), 'trial')} trained several models, and the score is that "
            "of the last one. models.parquet has each model's."
        )
        if any(row.trial.score == "auto" for row in by_the_last):
            remarks.append('Set "score" to "mean" or "best" to count them all.')
    combined = (ScoreRule.MEAN, ScoreRule.BEST)
    jobs = {r.trial.job for r in succeeded if r.score.rule in combined or r.trial.score in combined}
    if earlier := [row for row in succeeded if row.score.rule is None and row.trial.job in jobs]:
        remarks.append(
            f"The score of {counted(len(earlier), 'trial')} comes from an earlier release, which "
            "kept only the last model's. `tfjobs launch --fresh` makes it comparable."
        )
    return " ".join(remarks) or None
