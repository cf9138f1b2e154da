"""The shuffled indexes that a generator holds, which winding it forward does not bring back."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any

import numpy as np

from .generators import iterators_held_by


def _is_an_order(thing: Any) -> bool:
    if type(thing) is np.ndarray:
        return thing.ndim == 1 and thing.dtype.kind in "iuUS" and thing.flags.writeable
    return type(thing) is list and set(map(type, thing)) in ({int}, {str})


def orders_in(generators: Iterable[Any]) -> list[Any]:
    """Returns the arrays and lists of indexes or names that these generators hold."""
    held = []
    for generator in (g for g in generators if g.gi_frame):
        held += generator.gi_frame.f_locals.values()
        held += gc.get_referents(*iterators_held_by(generator))
    return list(filter(_is_an_order, held))


def reorder(generators: Iterable[Any], saved: list[Any]) -> None:
    """Winding forward skips the loop's own random draws, so a generator shuffles differently."""
    for order, earlier in zip(orders_in(generators), saved, strict=False):
        if type(order) is type(earlier) and np.array_equal(np.sort(order), np.sort(earlier)):
            order[:] = earlier
