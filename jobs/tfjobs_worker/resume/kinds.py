"""How to read and restore one Python object, without regard to the objects it refers to."""

from __future__ import annotations

import dis
import functools
import hashlib
import io
import os
import random
import sys
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

# Plumbing whose inner state is no part of what a trial computes.
_OPAQUE_PACKAGES = frozenset(
    {"_ctypes", "_io", "_thread", "ctypes", "datetime", "os", "socket", "tempfile", "typing"}
    | {"concurrent", "multiprocessing", "psutil", "queue", "subprocess", "threading", "weakref"}
    | {"absl", "click", "logging", "matplotlib", "requests", "rich", "tqdm"}
    | {"h5py", "keras", "mlflow", "tensorboard", "tensorflow", "tf_keras", "wandb"}
)
_SAMPLED_ROWS = 4096
_CHUNK_BYTES = 1 << 24


def nothing(_: Any) -> Any:
    return None


@dataclass(frozen=True)
class Kind:
    fixed: Callable[[Any], Any] = nothing  # compared on replay, and never saved
    state: Callable[[Any], Any] = nothing  # compared on replay, and saved if it has changed
    restore: Callable[[Any, Any], None] | None = None
    compared: bool = True  # if not, the state is saved always and may differ on replay
    bulk: bool = False  # the state is an array


OPAQUE = Kind()


def array_digest(array: Any) -> str:
    if array.dtype.hasobject:
        return hashlib.sha1(repr(array.tolist()).encode()).hexdigest()
    shape, rows = array.shape, np.atleast_1d(array)
    if isinstance(array, np.memmap):  # may be far larger than memory
        rows = rows[:: max(1, len(rows) // _SAMPLED_ROWS)]
    checksum, step = 0, max(1, _CHUNK_BYTES // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        chunk = np.ascontiguousarray(rows[start : start + step])
        checksum = zlib.crc32(chunk.reshape(-1).view(np.uint8), checksum)
    return f"{array.dtype}{shape}{checksum}"


@functools.cache
def _work_dir() -> str:
    from .. import active

    return active.trial.request.work_dir if active.trial else os.getcwd()


def is_users(thing: Any) -> bool:
    """Whether a module, class or function is defined in the project."""
    if isinstance(thing, types.FunctionType):
        return thing.__code__.co_filename.startswith(_work_dir())
    module = thing if isinstance(thing, types.ModuleType) else sys.modules.get(thing.__module__)
    return str(getattr(module, "__dict__", {}).get("__file__")).startswith(_work_dir())


def refill(container: Any, items: Any) -> None:
    container.clear()
    container.update(items) if isinstance(container, dict | set) else container.extend(items)


def _assign_array(array: Any, saved: Any) -> None:
    array[...] = saved


@functools.cache
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    steps = dis.get_instructions(code)
    names = {step.argval for step in steps if step.opname.endswith("_GLOBAL")}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names.update(_global_names(inner))
    return tuple(sorted(names))


def _globals_used(function: Any) -> Any:
    scope = function.__globals__
    return tuple((name, scope[name]) for name in _global_names(function.__code__) if name in scope)


def _cell_state(cell: Any) -> Any:
    with suppress(ValueError):  # not assigned yet
        return (cell.cell_contents,)
    return ()


def _restore_cell(cell: Any, saved: Any) -> None:
    if saved:
        cell.cell_contents = saved[0]


def _namespace(owner: Any) -> Any:
    return tuple(
        (name, value)
        for name, value in vars(owner).items()
        if isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_"))
    )


def _restore_namespace(owner: Any, saved: Any) -> None:
    for name, value in saved:
        if vars(owner).get(name) is not value:
            setattr(owner, name, value)


def attributes(instance: Any) -> Any:
    found = dict(getattr(instance, "__dict__", {}))
    for cls in type(instance).__mro__:
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(instance, name):
                found[name] = getattr(instance, name)
    return tuple(found.items())


def set_attributes(instance: Any, saved: Any) -> None:
    for name, value in saved:
        if name in getattr(instance, "__dict__", ()):
            vars(instance)[name] = value
        else:
            object.__setattr__(instance, name, value)


def instance_kind(state: Callable[[Any], Any] = attributes) -> Kind:
    def restore(instance: Any, saved: Any) -> None:
        for name in dict(state(instance)).keys() - dict(saved).keys():
            object.__delattr__(instance, name)
        set_attributes(instance, saved)

    return Kind(fixed=type, state=state, restore=restore)


def _generator_position(generator: Any) -> Any:
    frame = generator.gi_frame
    return frame and (frame.f_lasti, tuple(frame.f_locals.items()))


def _generator_globals(generator: Any) -> Any:
    frame = generator.gi_frame
    names = _global_names(generator.gi_code)
    return frame and tuple((name, frame.f_globals.get(name)) for name in names)


def _iterator_position(iterator: Any) -> Any:
    try:
        return repr(iterator.__reduce__()[1:])
    except TypeError:
        return object()  # unknowable, so never equal to what it was


def _frame_digest(frame: Any) -> Any:
    pandas = sys.modules["pandas"]
    try:
        hashed = pandas.util.hash_pandas_object(frame)
    except TypeError:  # cells that hold lists or arrays
        hashed = pandas.util.hash_pandas_object(frame.astype(str))
    return array_digest(hashed.to_numpy())


def _set_bit_state(bits: Any, saved: Any) -> None:
    bits.state = saved


def _random(state: Callable[[Any], Any], restore: Callable[[Any, Any], None]) -> Kind:
    return Kind(state=state, restore=restore, compared=False)


INSTANCE = instance_kind()
GENERATOR = Kind(fixed=_generator_globals, state=_generator_position)
# What fit reads from is expected to move on, and is wound forward instead of restored.
INPUT_GENERATOR = Kind(fixed=lambda g: (_generator_globals(g), _generator_position(g)))
_NAMESPACE = Kind(
    fixed=lambda owner: getattr(owner, "__bases__", ()),
    state=_namespace,
    restore=_restore_namespace,
)
_FUNCTION = Kind(
    fixed=lambda f: (f.__qualname__, f.__closure__, f.__defaults__, f.__kwdefaults__, f.__dict__),
    state=_globals_used,
    restore=lambda function, saved: function.__globals__.update(saved),
)
_NAMED = Kind(fixed=lambda thing: getattr(thing, "__qualname__", thing.__name__))
_BY_TYPE: tuple[tuple[Any, Kind], ...] = (
    (dict, Kind(state=lambda d: tuple(d.items()), restore=refill)),
    (list | set | deque | bytearray, Kind(state=tuple, restore=refill)),
    (np.ndarray, Kind(state=lambda array: array.view(), restore=_assign_array, bulk=True)),
    (types.CellType, Kind(state=_cell_state, restore=_restore_cell)),
    (types.GeneratorType, GENERATOR),
    (functools.partial, Kind(fixed=lambda p: (p.func, p.args, p.keywords))),
    (staticmethod | classmethod, Kind(fixed=lambda method: method.__func__)),
    (property, Kind(fixed=lambda attribute: attribute.fget)),
    (io.IOBase | random.SystemRandom, OPAQUE),
    (random.Random, _random(random.Random.getstate, random.Random.setstate)),
    (np.random.RandomState, _random(lambda r: r.get_state(), lambda r, s: r.set_state(s))),
    (np.random.BitGenerator, _random(lambda bits: bits.state, _set_bit_state)),
    (np.random.Generator, Kind(fixed=lambda generator: generator.bit_generator)),
)


def python_kind(thing: Any) -> Kind:
    if isinstance(thing, types.FunctionType):
        return _FUNCTION if is_users(thing) else _NAMED
    if isinstance(thing, type | types.ModuleType):
        return _NAMESPACE if is_users(thing) else _NAMED
    for cls, kind in _BY_TYPE:
        if isinstance(thing, cls):
            return kind
    cls = type(thing)
    package = "" if is_users(cls) else cls.__module__.partition(".")[0]
    if package == "pandas":
        return Kind(state=_frame_digest) if hasattr(thing, "to_numpy") else OPAQUE
    if package in _OPAQUE_PACKAGES:
        return OPAQUE
    if hasattr(thing, "__dict__") or hasattr(cls, "__slots__"):
        return INSTANCE
    return Kind(state=_iterator_position) if isinstance(thing, Iterator) else OPAQUE
