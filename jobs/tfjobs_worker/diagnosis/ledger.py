"""Charging each change in memory to the line of the user's code that was running.

The allocator's own count is read between lines, so this sees what C libraries allocate as well.
"""

from __future__ import annotations

import functools
import mmap
import os
import sys
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from ..integrations import footprint
from ..protocol import MIB
from ..protocol.measurements.readings import Account
from ..protocol.measurements.sightings import SourceLine
from ..recording import places
from ..system.allocators import allocator_statistics
from ..system.memory import process_memory
from .project import ProjectSource

_SMALLEST = 4096  # An account with fewer bytes than this is not reported.
_FREE_S = 0.3  # Beyond this time in one step, measuring may take only a share of the step.
_COST_SHARE = 0.3


class _AccountKey(NamedTuple):
    path: str
    line: int
    package: str = ""


@dataclass
class _Amounts:
    heap: int = 0
    python: int = 0
    resident: int = 0


class MemoryLedger:
    def __init__(self, project: ProjectSource) -> None:
        self._project = project
        self.statistics = allocator_statistics()
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None
        self._package_of = functools.cache(project.package_of)
        self._is_users = functools.cache(project.has)
        self._accounts: dict[_AccountKey, _Amounts] = {}
        # By thread: its lines and their library calls.
        self._stacks: dict[int, list[_AccountKey]] = {}
        self._charged: _AccountKey | None = None
        self._last = _Amounts()
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._step_began, self._cost_s = time.perf_counter(), 0.0
        self._is_paused = True

    def install(self) -> None:
        """Follows the threads that start from now on. Nothing is charged until `open`."""
        threading.settrace(self._on_call)
        footprint.around_python_ops(lambda: sys.settrace(self._on_call))

    def open(self) -> None:
        """Begins to charge, and follows the calling thread too, in the midst of its calls."""
        for frame in reversed(list(places.stack())):
            frame.f_trace = self._on_call(frame, "call", None)
        sys.settrace(self._on_call)
        tracemalloc.start()
        self._last, self._is_paused = self.levels(), False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Charges what happens meanwhile to no line. It also marks the beginning of a step."""
        self._step_began, self._cost_s = time.perf_counter(), 0.0
        self._switch(self._charged)
        tracer, self._is_paused = sys.gettrace(), True
        sys.settrace(None)
        try:
            yield
        finally:
            self._last, self._is_paused = self.levels(), False
            sys.settrace(tracer)

    def levels(self) -> _Amounts:
        if self._statm is None:
            resident = process_memory(self._pid)
        else:
            resident = int(os.pread(self._statm, 128, 0).split()[1]) * mmap.PAGESIZE
        heap = self.statistics.in_use() if self.statistics else resident
        overhead = tracemalloc.get_tracemalloc_memory()
        return _Amounts(heap - overhead, tracemalloc.get_traced_memory()[0], resident - overhead)

    def lines_that_ran(self) -> set[SourceLine]:
        return {self._project.source_line(key.path, key.line) for key in list(self._accounts)}

    def accounts(self) -> list[Account]:
        return [
            Account(
                self._project.source_line(key.path, key.line),
                key.package,
                *(amount / MIB for amount in (sums.heap, sums.python, sums.resident)),
            )
            for key, sums in list(self._accounts.items())
            if max(abs(sums.heap), abs(sums.resident)) >= _SMALLEST
        ]

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Callable[..., Any] | None:
        path = frame.f_code.co_filename
        if self._is_users(path):
            # What tracing a function costs belongs to the line that had it traced.
            if footprint.is_building_a_graph() or os.getpid() != self._pid:
                return None
            self._enter(_AccountKey(path, frame.f_lineno))
            return self._within_users_code
        stack = self._stacks.get(threading.get_ident())
        if not stack or stack[-1].package or not (package := self._package_of(path)):
            return None
        frame.f_trace_lines = False
        self._enter(stack[-1]._replace(package=package))
        return self._within_a_library

    def _within_users_code(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "line" and (stack := self._stacks.get(threading.get_ident())):
            stack[-1] = _AccountKey(frame.f_code.co_filename, frame.f_lineno)
            self._switch(stack[-1])
        elif event == "return":
            self._leave()
        return self._within_users_code

    def _within_a_library(self, _frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "return":
            self._leave()
        return self._within_a_library

    def _enter(self, key: _AccountKey) -> None:
        self._stacks.setdefault(threading.get_ident(), []).append(key)
        self._switch(key)

    def _leave(self) -> None:
        stack = self._stacks.get(threading.get_ident(), [])
        del stack[-1:]
        stack = stack or self._stacks.get(threading.main_thread().ident or 0, [])
        self._switch(stack[-1] if stack else None)

    def _switch(self, key: _AccountKey | None) -> None:
        """Settles with the line that was running, and charges this one from now on."""
        if self._is_paused or os.getpid() != self._pid:
            self._charged = key
            return
        began = time.perf_counter()
        # In a hot loop, changes are summed over many lines. A line that takes long is not missed.
        if self._cost_s <= _FREE_S + _COST_SHARE * (began - self._step_began):
            with self._lock:
                now, last = self.levels(), self._last
                self._last = now
                if self._charged:
                    sums = self._accounts.setdefault(self._charged, _Amounts())
                    sums.heap += now.heap - last.heap
                    sums.python += now.python - last.python
                    sums.resident += now.resident - last.resident
            self._cost_s += time.perf_counter() - began
        self._charged = key
