"""State that is kept in C, as Python's own protocol for pickling shows it.

This serves every such type that has no handler of its own. One that cannot be pickled is declined.
"""

from __future__ import annotations

import copyreg
import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np

from ..errors import NotUnderstood, ReplayMismatch
from ..handler import Handler
from .spelling import array_summary, is_value, spell

_MOST_STEPS = 2_000_000


class _Reduced(NamedTuple):
    """What `__reduce_ex__` returns."""

    constructor: Any
    arguments: Any = ()
    state: Any = None
    items: Any = None
    pairs: Any = None


def _reduce(thing: Any) -> _Reduced:
    reducer = copyreg.dispatch_table.get(type(thing))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python 3.12 deprecates this for itertools.
            found = reducer(thing) if reducer else thing.__reduce_ex__(4)
    except Exception as error:
        raise NotUnderstood(thing) from error
    reduced = _Reduced(found) if isinstance(found, str) else _Reduced(*found[:5])
    return reduced._replace(items=tuple(reduced.items or ()), pairs=tuple(reduced.pairs or ()))


def _without_copies(first: Any, second: Any) -> Any:
    """Writes out what was made for the occasion, which is all that two readings do not share."""
    if first is second:
        return first
    if isinstance(first, dict):
        first, second = list(first.items()), list(second.items())
    if isinstance(first, tuple | list):
        return tuple(map(_without_copies, first, second))
    if isinstance(first, np.ndarray):
        return array_summary(first)
    return first if is_value(first) else _without_copies(_reduce(first), _reduce(second))


def _summary(thing: Any) -> _Reduced:
    return _Reduced(*_without_copies(_reduce(thing), _reduce(thing)))


def _same(first: Any, second: Any) -> bool:
    def address(thing: Any) -> str:
        return str(id(thing))

    return spell(first, address) == spell(second, address)


def _remaining(iterator: Any) -> int | None:
    return iterator.__length_hint__() if hasattr(iterator, "__length_hint__") else None


def _save(thing: Any) -> tuple[_Reduced, Any, int | None]:
    return _summary(thing), _reduce(thing).state, _remaining(thing)


def _restore(thing: Any, saved: tuple[_Reduced, Any, int | None]) -> None:
    summary, state, remaining = saved
    can_be_set = hasattr(thing, "__setstate__") and state is not None  # A spent iterator has none.
    if can_be_set and _same(_summary(thing).arguments, summary.arguments):
        thing.__setstate__(state)
    elif hasattr(thing, "__next__"):
        _wind_forward(thing, summary, remaining)
    else:
        raise ReplayMismatch(f"its {type(thing).__name__} could not be restored")


def _wind_forward(iterator: Any, summary: _Reduced, remaining: int | None) -> None:
    """Most iterators cannot be set to a position, but they can be advanced to it."""
    for _ in range(_MOST_STEPS):
        if _remaining(iterator) == remaining and _same(_summary(iterator), summary):
            return
        next(iterator, None)
    raise ReplayMismatch(f"its {type(iterator).__name__} could not be brought to its position")


_WATCHED = Handler(_summary)
# An iterator such as `enumerate` advances the one that it wraps, so that one is set afterwards.
_WOUND = Handler(_summary, _restore, _save, order=1)
_SET = Handler(_summary, _restore, _save, order=2)
# Until its source is spent, advancing a `cycle` would add to the items that it has kept.
_CYCLE = Handler(_summary, _restore, _save, order=3)


def reduced_handler(cls: type) -> Handler:
    if cls is itertools.cycle:
        return _CYCLE
    if hasattr(cls, "__setstate__"):
        return _SET
    return _WOUND if hasattr(cls, "__next__") else _WATCHED
