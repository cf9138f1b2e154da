"""Taking a reading after each step of the trial that `diagnose` probes."""

from __future__ import annotations

import gc
import os
from collections import Counter
from dataclasses import replace

from ..integrations import footprint
from ..protocol import MIB, AttemptFiles, MemorySample, Request
from ..protocol.measurements.readings import PROBED, SHORT_FITS, Reading, Retracing
from ..protocol.measurements.sightings import Holder
from ..recording import places
from ..recording.recorder import Recorder
from ..system import secrets
from ..system.memory import Gauges, address_space, loaded_allocator
from .holders import largest_holders
from .ledger import MemoryLedger
from .project import ProjectSource

_BATCHES_IN_A_STEP = 10
_SMALLEST_HOLDER_MIB = 0.05
_MOST_HOLDERS = 60


def install(files: AttemptFiles, request: Request, recorder: Recorder) -> None:
    """Does what `diagnose` has asked of this trial, which for any other trial is nothing."""
    if os.environ.pop(SHORT_FITS, None):
        footprint.stop_fits_after_one_epoch()
    if os.environ.pop(PROBED, None):
        _Probe(files, request, recorder).install()


class _Probe:
    """It measures from the end of the first step, so that imports and warm-up run at full speed."""

    def __init__(self, files: AttemptFiles, request: Request, recorder: Recorder) -> None:
        self._files, self._recorder, self._project = files, recorder, ProjectSource(request)
        self._ledger = MemoryLedger(self._project)
        self._is_open = False
        self._inner_loop = ""  # The place of the first loop within a step.
        self._steps = self._batches = self._garbage = 0
        self._most_batches = _BATCHES_IN_A_STEP * (request.step_limit or 0)
        self._traces = Counter[tuple[str, int, str]]()
        self._keras_methods: set[str] = set()

    def install(self) -> None:
        self._recorder.after_sample = self._after_sample
        footprint.watch_batches(self._after_batch)
        footprint.watch_retracing(self._project.has, self._after_retracing)
        self._ledger.install()

    def _after_sample(self, sample: MemorySample) -> None:
        if sample.is_step and sample.unit:
            self._steps += 1
            is_repeated = sample.unit == "epoch" and footprint.is_in_a_repeated_fit()
            self._read(sample.unit, self._steps, sample.of if is_repeated else None)
        elif sample.unit == "round":
            self._inner_loop = self._inner_loop or sample.of
            if sample.of == self._inner_loop:
                self._count_batches(sample.count)

    def _after_batch(self, method: str) -> None:
        self._keras_methods.add(method)
        if method == "fit" and not self._inner_loop and self._recorder.in_main_process:
            self._count_batches(1)

    def _count_batches(self, count: int) -> None:
        """Batches stand in for steps in a trial whose first epoch is all that it gets through."""
        before, self._batches = self._batches, self._batches + count
        is_due = self._batches // _BATCHES_IN_A_STEP > before // _BATCHES_IN_A_STEP
        # Where iterations come in larger groups, readings would no longer lie evenly apart.
        if is_due and count == 1 and not self._steps and self._batches <= self._most_batches:
            self._read("batch", self._batches)

    def _after_retracing(self, function: str) -> None:
        if caller := next(filter(self._project.has_frame, places.stack()), None):
            self._traces[caller.f_code.co_filename, caller.f_lineno, function] += 1

    def _holders(self) -> list[Holder]:
        """Of the statements that could add to each, only those that have run are kept."""
        ran = self._ledger.lines_that_ran()
        return [
            replace(holder, added_at=[at for at in holder.added_at if at in ran] or holder.added_at)
            for holder in largest_holders(self._project, _SMALLEST_HOLDER_MIB, _MOST_HOLDERS)
        ]

    def _read(self, unit: str, step: int, repeated_fit: str | None = None) -> None:
        ledger, allocator = self._ledger, self._ledger.statistics
        if not self._is_open:
            self._is_open = True
            ledger.open()
        with ledger.paused():
            before = ledger.levels()
            gc.collect()
            now = ledger.levels()
            self._garbage += before.heap - now.heap
            reading = Reading(
                unit=unit,
                step=step,
                allocator=loaded_allocator(),
                resident=now.resident / MIB,
                heap=now.heap / MIB,
                idle=allocator.idle() / MIB if allocator else 0,
                mapped=(address_space() - allocator.reserved()) / MIB if allocator else 0,
                children=self._recorder.gauges[Gauges.IN_CHILDREN] / MIB,
                garbage=self._garbage / MIB,
                holders=self._holders(),
                accounts=ledger.accounts(),
                retracings=[
                    Retracing(self._project.source_line(path, line), function, traces)
                    for (path, line, function), traces in self._traces.items()
                ],
                keras_methods=sorted(self._keras_methods),
                repeated_fit=repeated_fit,
            )
            secrets.append_labelled(self._files.readings, reading)
