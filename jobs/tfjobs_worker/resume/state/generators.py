"""The generators that a loop takes its iterations from, or calls `next` on.

A generator cannot be saved. A replay draws from it as often as the earlier process did, and then
compares all that it may still read with what it held then.
"""

from __future__ import annotations

import ast
import functools
import gc
import types
import weakref
from collections.abc import Iterator
from typing import Any

from .. import user_source
from ..liveness import Names, live_after_yields

_BARS = ("tqdm", "rich", "progressbar")  # What their generators hold is only about drawing.
_draws: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def count_draw(source: Any) -> Any:
    if type(source) is types.GeneratorType:
        _draws[source] = draws(source) + 1
    return source


def draws(generator: Any) -> int:
    """Returns how often the script's training loops have called `next` on it."""
    return _draws.get(generator, 0)


def wind_forward(generator: Any, count: int) -> None:
    while draws(generator) < count:
        count_draw(generator)
        next(generator, None)


def iterators_held_by(thing: Any) -> list[Any]:
    held = gc.get_referents(thing)
    if frame := getattr(thing, "gi_frame", None):  # Before Python 3.11 the frame has the stack.
        held += gc.get_referents(frame)
    held += [item for part in held if type(part) is tuple for item in part[:16]]  # `zip` has one.
    held += [getattr(part, "iterable", None) for part in held if _is_a_bar(type(part).__module__)]
    found = {id(part): part for part in held if hasattr(type(part), "__next__")}
    found.pop(id(thing), None)
    return list(found.values())


def _is_a_bar(module: Any) -> bool:
    return str(module).partition(".")[0] in _BARS


def parts_of(iterator: Any) -> list[Any]:
    """Returns the iterator and those that it wraps, as `enumerate`, `zip` and tqdm do."""
    found = {id(iterator): iterator}
    for part in (waiting := [iterator]):
        for inner in iterators_held_by(part):
            if id(inner) not in found:
                found[id(inner)] = inner
                waiting.append(inner)
    return waiting


@functools.cache
def _live_by_line(code: types.CodeType) -> dict[int, Names]:
    for node in ast.walk(user_source.parse(code.co_filename)):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first == code.co_firstlineno:
                return live_after_yields(node)
    return {}


def remaining_state(generator: Any) -> Iterator[Any]:
    """Yields all that decides what a generator does next."""
    if (frame := generator.gi_frame) is None:
        return
    variables = dict(frame.f_locals)
    named = set(map(id, variables.values()))
    # The iterator of a `for` statement has no name.
    yield from (part for part in iterators_held_by(generator) if id(part) not in named)
    if _is_a_bar(frame.f_globals.get("__name__")):
        yield from (value for value in variables.values() if hasattr(type(value), "__next__"))
    else:
        live = _live_by_line(frame.f_code).get(frame.f_lineno, variables)
        yield frame.f_lasti, [pair for pair in variables.items() if pair[0] in live]
