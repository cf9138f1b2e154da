"""Notices that `data` has changed during a launch, and invalidates the runs that may have read it.

An execution has a marker file from its start until a check, made after its end, finds the data
unchanged. One check covers many trials, so large data is checked less often. The next launch
checks the markers that a killed launcher leaves.
"""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from tfjobs_worker.protocol import read_record, write_record

from ..core.notes import Note
from ..core.units import counted
from ..files.data import DataScan, DataScanner
from ..manifest import Job
from ..store.executions import Execution
from ..store.folder import ResultsFolder
from ..store.provenance import MIXED_STAMP, read_provenance, write_provenance
from ..store.trial_record import save_trial
from .versions import data_named

_MARK = "data-unchecked.json"
_CHEAP_S = 0.02  # A check that takes less than this is made after every attempt.
_MOST_SHARE_OF_TIME = 0.05


class WatchedJob(Protocol):
    @property
    def job(self) -> Job: ...
    @property
    def data(self) -> Mapping[str, DataScan]: ...
    @property
    def notes(self) -> list[Note]: ...


@dataclass(frozen=True)
class _Mark:
    fingerprints: dict[str, str]  # By the path as the manifest has it.
    outputs: list[str]


def fingerprints(data: Mapping[str, DataScan]) -> dict[str, str]:
    return {path: scan.tree.fingerprint for path, scan in data.items()}


def changed_paths(before: Mapping[str, str], now: Mapping[str, DataScan]) -> list[str]:
    return [path for path, scan in now.items() if scan.tree.fingerprint != before[path]]


def change_note(paths: Iterable[str], invalidated: int, *, continues: bool) -> str:
    """Returns what the user is told of a change, which invalidated this many runs."""
    what_follows = (
        "The job's trials run on the new data; any earlier results stay in the history."
        if continues
        else "It keeps changing, so the job was stopped. Launch again once the data is still."
    )
    what_happened = f"{data_named(', '.join(paths))} changed during the launch."
    return f"{what_happened}{_invalidated_text(invalidated)} {what_follows}"


def _invalidated_text(trials: int) -> str:
    text = f" {counted(trials, 'trial')} ran while it changed, and cannot be kept."
    return text if trials else ""


class DataWatch:
    """Keeps the markers of the executions whose data has yet to be checked."""

    def __init__(self, results: ResultsFolder, scanner: DataScanner) -> None:
        self._results, self._scanner = results, scanner
        self._marked: dict[Path, tuple[Execution, _Mark]] = {}
        self._next_check = self._last_took = 0.0

    def adopt(self, executions: Iterable[Execution], jobs: Mapping[str, WatchedJob]) -> None:
        """Checks what earlier launches left unchecked, and adds any change to the jobs' notes."""
        for execution in executions:
            if not os.access(f"{execution.folder}/{_MARK}", os.F_OK):
                continue
            try:
                mark = read_record(execution.folder / _MARK, _Mark)
            except (OSError, ValueError):
                continue
            if not execution.damage:
                self._marked[execution.folder] = execution, mark
        _, invalidated = self.check(())
        for name, count in Counter(execution.trial.job for execution in invalidated).items():
            if name in jobs:
                note = "its data has changed since an earlier launch was cut off."
                jobs[name].notes.append(Note("data-changed", note + _invalidated_text(count)))

    def mark(self, execution: Execution, planned: WatchedJob) -> None:
        """Notes the data that an attempt is about to start on."""
        if planned.data and execution.folder not in self._marked:
            mark = _Mark(fingerprints(planned.data), list(planned.job.outputs))
            write_record(execution.folder / _MARK, mark)
            self._marked[execution.folder] = execution, mark

    @property
    def has_unchecked_results(self) -> bool:
        """Whether an execution has ended since the last check."""
        return any(not execution.open_attempt for execution, _ in self._marked.values())

    @property
    def check_is_affordable(self) -> bool:
        """Whether checking now keeps the checks to a small share of the launch's time."""
        return time.monotonic() >= self._next_check

    def check(
        self, jobs: Iterable[WatchedJob]
    ) -> tuple[dict[str, dict[str, DataScan]], list[Execution]]:
        """Returns the jobs' data as it is now, and the executions that this check invalidated."""
        began, scanner = time.monotonic(), self._scanner
        scanner.forget()
        data = {p.job.name: scanner.scan(p.job.data, p.job.outputs) for p in jobs}
        seen = [
            (execution, mark, scanner.scan(mark.fingerprints, mark.outputs))
            for execution, mark in self._marked.values()
        ]
        took = time.monotonic() - began
        # One slow check may only mean that the machine was busy.
        cost, self._last_took = min(took, self._last_took), took
        self._next_check = began + cost / _MOST_SHARE_OF_TIME if cost > _CHEAP_S else 0.0
        invalidated = []
        for execution, mark, now in seen:
            if changed := changed_paths(mark.fingerprints, now):
                self._invalidate(execution, changed)
                invalidated.append(execution)
            if changed or not execution.open_attempt:
                (execution.folder / _MARK).unlink(missing_ok=True)
                del self._marked[execution.folder]
        return data, invalidated

    def _invalidate(self, execution: Execution, changed: list[str]) -> None:
        """Gives it a provenance that no version of the data has, so that it is never reused."""
        provenance = read_provenance(self._results, execution.trial.provenance_id)
        provenance = replace(provenance, data=provenance.data | dict.fromkeys(changed, MIXED_STAMP))
        execution.trial = replace(
            execution.trial, provenance_id=write_provenance(self._results, provenance)
        )
        save_trial(execution.record, execution.trial, durable=True)
