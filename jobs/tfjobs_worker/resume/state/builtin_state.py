"""Handlers for the types in C that `reduced` cannot read, or cannot restore in place."""

from __future__ import annotations

import array
import contextvars
import csv
import functools
import gc
import io
import queue
import random
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from ..files import open_files
from ..handler import Handler, constant
from .code_state import CELL, GENERATOR
from .spelling import array_summary


# Each of these calls the methods of the base class, since a subclass's own may do more.
def _mapping(base: Any) -> Handler:
    def restore(mapping: Any, saved: Any) -> None:
        base.clear(mapping)
        for key, value in saved:
            base.__setitem__(mapping, key, value)

    return Handler(lambda mapping: tuple(base.items(mapping)), restore)


def _collection(base: Any) -> Handler:
    def restore(collection: Any, saved: Any) -> None:
        base.clear(collection)
        (set.update if base is set else base.extend)(collection, saved)

    return Handler(lambda collection: tuple(base.__iter__(collection)), restore)


def _restore_buffer(buffer: Any, saved: bytes) -> None:
    buffer[:] = saved if isinstance(buffer, bytearray) else array.array(buffer.typecode, saved)


def _restore_array(target: Any, saved: Any) -> None:
    if target.flags.writeable:  # If not, it is a view that changes with its base.
        np.copyto(np.asarray(target), saved, casting="no")


def _queued(waiting: Any) -> tuple[Any, ...]:
    items = tuple(waiting.get() for _ in range(waiting.qsize()))
    _restore_queue(waiting, items)
    return items


def _restore_queue(waiting: Any, saved: Any) -> None:
    while not waiting.empty():
        waiting.get()
    for item in saved:
        waiting.put(item)


def _context_value(variable: Any) -> tuple[Any, ...]:
    try:
        return (variable.get(),)
    except LookupError:
        return ()


def _generator_state(read: Any, restore: Any) -> tuple[Handler]:
    """The state goes as text, since a handler may make no new lists or arrays."""
    return (Handler(lambda generator: repr(read(generator)), restore, read, may_differ=True),)


def _restore_seeds(seeds: Any, saved: dict[str, Any]) -> None:
    type(seeds).__init__(seeds, **saved)


def _cache_size(cached: Any) -> Any:
    return cached.cache_info().currsize, cached.cache_info().misses


def _held(view: Any) -> tuple[Any, ...]:
    """Returns what a view or a wrapper refers to, where it has no state of its own."""
    return tuple(thing for thing in gc.get_referents(view) if type(thing).__name__ != "Dialect")


_DICT, _VIEW = _mapping(dict), (constant(_held),)
_BUFFER = (Handler(bytes, _restore_buffer),)
_NUMBERS = Handler(array_summary, _restore_array, np.asarray, bulk=True)
_OBJECTS = Handler(array_summary, _restore_array, np.array)
_VIEWS = (types.MappingProxyType, *map(type, ({}.keys(), {}.values(), {}.items())))
LOCK: Any = type(threading.Lock())
_CSV_WRITER: type = type(csv.writer(io.StringIO()))
_LRU_CACHE: type = type(functools.cache(print))

_BY_BASE: dict[type, tuple[Handler, ...]] = {
    object: (),
    dict: (_DICT,),
    defaultdict: (_DICT, Handler(lambda mapping: mapping.default_factory)),
    OrderedDict: (_mapping(OrderedDict),),
    **{base: (_collection(base),) for base in (list, set, deque)},
    **dict.fromkeys((bytearray, array.array), _BUFFER),
    **dict.fromkeys(open_files.TYPES, open_files.FILE),
    **dict.fromkeys((*_VIEWS, _CSV_WRITER), _VIEW),
    **dict.fromkeys((staticmethod, classmethod), (constant(lambda method: method.__func__),)),
    property: (constant(lambda attribute: (attribute.fget, attribute.fset)),),
    types.CellType: (CELL,),
    types.GeneratorType: GENERATOR,
    types.CodeType: (constant(lambda code: code.co_name),),
    weakref.ref: (Handler(lambda reference: reference()),),
    _LRU_CACHE: (Handler(_cache_size),),
    LOCK: (Handler(lambda lock: lock.locked()),),
    threading.local: (),  # The main thread's values are its attributes.
    queue.SimpleQueue: (Handler(_queued, _restore_queue),),
    contextvars.ContextVar: (Handler(_context_value, lambda var, saved: var.set(*saved)),),
    random.Random.__mro__[1]: _generator_state(random.Random.getstate, random.Random.setstate),
    np.random.Generator: (constant(lambda generator: generator.bit_generator),),
    np.random.SeedSequence: _generator_state(lambda seeds: seeds.state, _restore_seeds),
    np.random.RandomState: _generator_state(
        lambda generator: generator.get_state(legacy=False), np.random.RandomState.set_state
    ),
}
_BIT_GENERATOR = (
    *_generator_state(lambda bits: bits.state, lambda bits, saved: setattr(bits, "state", saved)),
    constant(lambda bits: bits._seed_seq),
)


def native_handlers(thing: Any, base: type) -> tuple[Handler, ...] | None:
    """Returns the handlers for the part of an object that this base keeps in C, if it has any."""
    if base is np.ndarray:
        return (_OBJECTS if thing.dtype.hasobject else _NUMBERS,)
    if issubclass(base, np.random.BitGenerator):
        return _BIT_GENERATOR
    return _BY_BASE.get(base)
