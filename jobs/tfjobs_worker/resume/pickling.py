"""Pickling what a segment has changed. Objects that a replay has too are written as numbers."""

from __future__ import annotations

import mmap
import os
import pickle
from collections.abc import Collection, Mapping, Sequence
from typing import IO, Any

import numpy as np

from .errors import CannotCheckpoint
from .hoards import DROPPED, lightened
from .keras_kinds import holder_classes

_LARGE_ARRAY = 256 * 1024
_ALIGNMENT = 64


def save_objects(
    value: Any,
    file: IO[bytes],
    large_arrays: IO[bytes],
    numbers: Mapping[int, int],
    hoards: Collection[int],
) -> None:
    holders = holder_classes()
    written: dict[int, Any] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: Any) -> Any:
            if thing is DROPPED:
                return ("dropped",)
            if id(thing) in numbers:
                return "known", numbers[id(thing)]
            if id(thing) in hoards:
                return "hoard", type(thing), lightened(thing)
            if _is_large_array(thing):
                if id(thing) not in written:
                    offset = large_arrays.seek(-large_arrays.tell() % _ALIGNMENT, os.SEEK_CUR)
                    large_arrays.write(thing.reshape(-1).view(np.uint8))
                    written[id(thing)] = thing, ("array", offset, thing.shape, thing.dtype)
                return written[id(thing)][1]
            if isinstance(thing, holders):
                raise CannotCheckpoint(f"it creates a {type(thing).__name__} while training")
            return None

    try:
        Pickler(file, protocol=5).dump(value)
    except (CannotCheckpoint, OSError):
        raise
    except Exception as error:
        raise CannotCheckpoint(f"it holds state that cannot be saved ({error})") from error


def _is_large_array(thing: Any) -> bool:
    plain = type(thing) is np.ndarray and thing.flags.c_contiguous and not thing.dtype.hasobject
    return bool(plain and thing.nbytes >= _LARGE_ARRAY)


def load_objects(file: IO[bytes], large_arrays: IO[bytes], known: Sequence[Any]) -> Any:
    """Large arrays stay on disk until they are used, so a pile of predictions costs no memory."""
    size = os.fstat(large_arrays.fileno()).st_size
    mapped = mmap.mmap(large_arrays.fileno(), 0, access=mmap.ACCESS_COPY) if size else None
    arrays: dict[int, Any] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> Any:
            match reference:
                case "known", number:
                    return known[number]
                case "hoard", container, items:
                    return container(items)
                case "array", offset, shape, dtype:
                    return arrays.setdefault(offset, np.ndarray(shape, dtype, mapped, offset))
            return DROPPED

    return Unpickler(file).load()
