"""Recording the scores that the script gets from a library. The host decides what counts."""

from __future__ import annotations

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from types import FrameType, ModuleType
from typing import Any

from .. import user_code
from ..patching import guarded, patch
from ..protocol import events
from ..recording import call_sites
from ..recording.recorder import Recorder, scalars

NamedScore = tuple[str, str, Any]
"""The name of a score, how it was averaged or else the empty text, and its value."""
ReadScores = Callable[[Callable[..., Any], Mapping[str, Any], Any], Iterable[NamedScore]]
"""Finds the scores in a call, given the function, its arguments by name, and its result."""
_MOST_CLASSES = 20  # More would bury a table in columns.
_calls_since_fit: Counter[str] = Counter()


def record_calls(
    module: ModuleType, name: str, recorder: Recorder, read: ReadScores | None = None
) -> None:
    """Patches a function whose first argument has a row for each example.

    Without `read`, its result is one score, named after the function.
    """
    library = module.__name__.partition(".")[0]

    def record(caller: FrameType, args: Any, kwargs: Any, result: Any) -> None:
        function = recorded.original
        site = call_sites.identity() + function.__name__
        _calls_since_fit[site] += 1
        if _calls_since_fit[site] > 2:  # Two show that it is in a loop, which may be a long one.
            return
        call = inspect.signature(function).bind(*args, **kwargs)
        call.apply_defaults()
        data = next(iter(call.arguments.values()))
        rows = int(data.shape[0]) if hasattr(data, "shape") else len(data)
        where = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
        within, split = call_sites.repeaters(), call_sites.split_of_data()
        found = read(function, call.arguments, result) if read else [(name, "", result)]
        for score, average, value in found:
            values = dict(scalars({"": value}))
            if 0 < len(values) <= _MOST_CLASSES:
                recorder.write(
                    events.Computed(
                        score, average, values, site, where, within, split, rows, library
                    )
                )

    @patch(module, name)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        result = recorded.original(*args, **kwargs)
        if user_code.current().has_frame(caller := sys._getframe(1)):
            with guarded(f"record the result of {name}"):
                record(caller, args, kwargs, result)
        return result

    recorded.__module__ = module.__name__  # So pickle finds it, as for a scorer sent to a pool.


def fit_begins() -> None:
    _calls_since_fit.clear()
