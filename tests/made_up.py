"""Rows with planted scores and no files, for testing what is worked out from them."""

from pathlib import Path

from tfjobs.core.digest import digest
from tfjobs.records.outcome import Outcome
from tfjobs.records.states import AttemptStatus, Cause
from tfjobs.records.trial import Trial
from tfjobs.store.executions import Attempt, Execution
from tfjobs.tables.rows import Row


def trials(values, *scores):
    """A row for each score, which is both its loss and its accuracy. A word is a status."""
    rows = []
    for repeat, score in enumerate(scores):
        trial = Trial(f"job-{digest([values, repeat])}", "job", repeat, repeat, values, "")
        if isinstance(score, str):
            outcome = Outcome(AttemptStatus(score), 0, 1, Cause.ERROR)
        else:
            metrics = {"loss": score, "accuracy": score}
            outcome = Outcome(AttemptStatus.SUCCEEDED, 0, 1, metrics=metrics)
        rows.append(Row(trial, Execution(1, Path(), trial, [Attempt(1, None, None, outcome)])))
    return rows
