"""A `rounds` loop as a segment."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..active import Trial
from ..memory import Gauges
from . import datasets, feeding, randomness
from .segment import DATA, Segment, open_segment


def resumable_rounds(trial: Trial, count: int, keep: Mapping[str, Any]) -> Iterator[int]:
    if not isinstance(keep, Mapping):
        raise TypeError('keep takes a dict, as in keep={"net": net, "optimizer": optimizer}')
    for name, value in keep.items():
        if isinstance(value, int | float | str):
            raise TypeError(
                f"keep[{name!r}] cannot be changed in place, so it could not be restored: "
                f'keep a dict such as state = {{"{name}": {name}}}, and update that'
            )
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    assert caller is not None
    names = {**caller.f_globals, **caller.f_locals}
    data = tuple(value for _, value in sorted(names.items()) if _is_data(value))
    return _loop(trial, count, keep, data)


def _is_data(value: Any) -> bool:
    """What the loop may train on. It is not asked for, but a replay must not get other data."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_data, value))
    tf, pandas = sys.modules.get("tensorflow"), sys.modules.get("pandas")
    return (
        isinstance(value, np.ndarray | np.random.Generator | np.random.RandomState)
        or (tf is not None and isinstance(value, tf.__internal__.EagerTensor | tf.data.Dataset))
        or (pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series))
    )


def _loop(trial: Trial, count: int, keep: Mapping[str, Any], data: Any) -> Iterator[int]:
    roots = {"different things to keep": keep, DATA: data, "another number of rounds": count}
    with open_segment(trial.session, roots) as segment:
        if segment is None:
            yield from _marked(trial, range(count), count)
            return
        rewound = segment.saved_step is not None and _restore(segment, data)
        if segment.finished_earlier:
            return
        segment.begin_training()
        first = segment.saved_step or 0
        with (
            randomness.fresh_kernel_seeds(f"{segment.number}/{first}") if rewound else nullcontext()
        ):
            for index in _marked(trial, range(first, count), count):
                if index > first:
                    segment.after_step(index, _noise())
                yield index
                trial.session.count_step()
        segment.finish(_noise())


def _noise() -> dict[str, bool]:
    return {"noisy": bool(randomness.traced_random_ops)}


def _restore(segment: Segment, data: Any) -> bool:
    """Returns whether random ops have lost their counters."""
    segment.restore()
    pipelines = filter(feeding.is_dataset, data) if "tensorflow" in sys.modules else ()
    if segment.saved["noisy"] or any(
        datasets.has_hidden_state(p) or datasets.reshuffles_within_a_pass(p) for p in pipelines
    ):
        segment.session.lose_exactness()
    return bool(segment.saved["noisy"])


def _marked(trial: Trial, indices: range, count: int) -> Iterator[int]:
    recorder = trial.recorder
    for index in indices:
        began = time.monotonic()
        recorder.gauges[Gauges.EPOCH], recorder.gauges[Gauges.EPOCHS] = index, count
        recorder.in_a_round = True
        try:
            yield index
            recorder.mark("round", "", time.monotonic() - began)
        finally:
            recorder.in_a_round = False
