"""Writing what a handler has read as text, so that two states can be compared."""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import types
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from ..clocks import is_a_clock_reading
from ..handler import StateFields

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_IMMUTABLE = (
    *(*_PLAIN, tuple, frozenset, range, decimal.Decimal, np.generic, np.dtype),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.timezone, type(Ellipsis)),
)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_SAMPLED_ROWS = 4096
_CHUNK_BYTES = 1 << 24


@functools.cache
def _is_immutable(cls: type) -> bool:
    return issubclass(cls, _IMMUTABLE)


def is_value(thing: Any) -> bool:
    """Tells whether it is immutable, so that any equal object can stand for it."""
    cls: type = type(thing)
    if _is_immutable(cls) and not getattr(thing, "__dict__", None):
        return True
    return issubclass(cls, (enum.Enum, PurePath, datetime.date, *_METHODS))


def spell(state: Any, refer: Callable[[Any], str], *, ignore_clocks: bool = False) -> str:
    """Writes out values. `refer` gives the text that stands for any other object."""
    cls = type(state)
    if ignore_clocks and is_a_clock_reading(state):
        return "clock"
    if cls in _PLAIN:
        return repr(state)
    if not is_value(state):
        return refer(state)
    if cls in _METHODS:
        owner = state.__self__
        of_a_module = isinstance(owner, types.ModuleType)
        state = getattr(state, "__func__", state.__name__), None if of_a_module else owner
    elif not issubclass(cls, tuple | frozenset):
        return repr(state)
    elif len(state) > 100 and _PLAIN.issuperset(map(type, state)):
        return ascii(tuple(state))
    return f"({','.join([spell(item, refer, ignore_clocks=ignore_clocks) for item in state])})"


def named_objects(state: Any, name: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yields each object that a state refers to, with the nearest name that it is held under."""
    if type(state) is StateFields:
        for field, value in state:
            yield from named_objects(value, field)
    elif not is_value(state):
        yield name, state
    elif issubclass(type(state), tuple | frozenset):
        for item in state:
            yield from named_objects(item, name)
    elif type(state) in _METHODS:
        yield name, state.__self__


def array_summary(array: Any) -> Any:
    """Returns a checksum of an array, or its cells if they are Python objects."""
    if array.dtype.names:  # The padding between fields holds whatever was in memory.
        return tuple(array_summary(array[name]) for name in array.dtype.names)
    shape, rows = array.shape, np.atleast_1d(np.asarray(array))
    if array.dtype.hasobject:
        return shape, tuple(rows.flat)
    if isinstance(array, np.memmap):  # It may be far larger than memory.
        rows = rows[:: max(1, len(rows) // _SAMPLED_ROWS)]
    checksum, step = 0, max(1, _CHUNK_BYTES // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        chunk = np.ascontiguousarray(rows[start : start + step])
        checksum = zlib.crc32(chunk.reshape(-1).view(np.uint8), checksum)
    return f"{array.dtype}{shape}{checksum}"
