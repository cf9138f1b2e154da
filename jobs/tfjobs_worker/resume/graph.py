"""Everything that a segment can reach, as a graph of objects numbered in the order they are met.

A replay that arrives at the same place builds the same graph, which its fingerprint proves. A
checkpoint then needs only the objects that have changed, and refers to all others by number.
"""

from __future__ import annotations

import enum
import hashlib
import pickle
import time
import types
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import IO, Any

import numpy as np

from .building import LateVariables
from .errors import CannotCheckpoint
from .hoards import DROPPED, HOARD, hoards_of
from .keras_kinds import HOLDER, VARIABLE, keras_kind
from .kinds import GENERATOR, INPUT_GENERATOR, Kind, array_digest, python_kind
from .pickling import load_objects, save_objects

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_BY_REPR = (*_PLAIN, np.generic, np.dtype, PurePath, enum.Enum, range, slice)
_MOST_OBJECTS = 500_000
_STARTED = (time.time(), time.monotonic())


def _is_a_clock_reading(number: float) -> bool:
    """`start = time.time()` differs on every replay, and says nothing about the data."""
    wall, monotonic = _STARTED
    recent = wall - 3600 < number <= time.time() or monotonic - 600 < number <= time.monotonic()
    return recent and number > 10 and len(repr(number)) > 11


class Graph:
    def __init__(self, roots: Mapping[str, Any], inputs: Iterable[Any] = ()) -> None:
        self._inputs = {id(source) for source in inputs}
        self._keras_kinds: dict[type, Kind | None] = {}
        self._numbers: dict[int, int] = {}
        self._hoards: set[int] = set()
        self.marks: list[int] = []  # a short fingerprint of each object, to name one that differs
        self.objects: list[Any] = []
        self._kinds: list[Kind] = []
        self._digests: list[str] = []
        self._root_of: list[str] = []
        self.fingerprint = {name: self._explore(name, root) for name, root in roots.items()}
        self._late = LateVariables(self._of_kind(HOLDER))

    def _of_kind(self, kind: Kind) -> list[Any]:
        return [thing for thing, its in zip(self.objects, self._kinds, strict=True) if its is kind]

    def _kind_of(self, thing: Any) -> Kind:
        if id(thing) in self._hoards:
            return HOARD
        cls = type(thing)
        if cls not in self._keras_kinds:
            self._keras_kinds[cls] = keras_kind(cls)
        kind = self._keras_kinds[cls] or python_kind(thing)
        return INPUT_GENERATOR if kind is GENERATOR and id(thing) in self._inputs else kind

    def _number(self, thing: Any) -> str:
        if id(thing) not in self._numbers:
            if len(self.objects) >= _MOST_OBJECTS:
                raise CannotCheckpoint(f"it refers to over {_MOST_OBJECTS:,} objects")
            self._numbers[id(thing)] = len(self.objects)
            self.objects.append(thing)
        return f"#{self._numbers[id(thing)]}"

    def _known_number(self, thing: Any) -> str:
        return f"#{self._numbers.get(id(thing), 'new')}"

    def _explore(self, name: str, root: Any) -> str:
        fingerprint = hashlib.sha1(_spell(root, self._number).encode())
        while len(self._kinds) < len(self.objects):
            thing = self.objects[len(self._kinds)]
            kind = self._kind_of(thing)
            state = kind.state(thing) if kind.compared else None
            self._hoards.update(map(id, hoards_of(thing, state)))
            digest = _digest(kind, state, self._number)
            steady = digest if kind.bulk else _spell(state, self._number, ignore_clocks=True)
            fixed = _spell(kind.fixed(thing), self._number, ignore_clocks=True)
            spelt = f"{type(thing).__name__}{fixed}{steady}".encode(errors="replace")
            fingerprint.update(spelt)
            self.marks.append(zlib.crc32(spelt))
            self._kinds.append(kind)
            self._digests.append(digest)
            self._root_of.append(name)
        return fingerprint.hexdigest()

    def first_difference(self, marks: list[int]) -> str:
        for thing, ours, theirs in zip(self.objects, self.marks, marks, strict=False):
            if ours != theirs:
                if isinstance(thing, types.FunctionType):
                    return f" (in the globals of {thing.__qualname__})"
                return f" (in an object of type {type(thing).__name__})"
        return ""

    def changed(self) -> list[int]:
        return [
            number
            for number, (thing, kind) in enumerate(zip(self.objects, self._kinds, strict=True))
            if not kind.compared
            or _digest(kind, kind.state(thing), self._known_number) != self._digests[number]
        ]

    def python_state_changed(self, changed: Iterable[int], root: str) -> bool:
        """Whether anything but variables and random generators changed under this root."""
        return any(
            self._root_of[number] == root
            and self._kinds[number].compared
            and self._kinds[number] is not VARIABLE
            and not self._late.was_unbuilt(self.objects[number])
            for number in changed
        )

    def save(self, file: IO[bytes], large_arrays: IO[bytes], changed: list[int]) -> None:
        for number in changed:
            if self._kinds[number].restore is None:
                what = type(self.objects[number]).__name__
                raise CannotCheckpoint(f"it holds a {what} whose state cannot be saved")
        pickle.dump(self._late.recipe(self._of_kind(VARIABLE)), file)
        late = self._late.current()
        numbers = {id(v): len(self.objects) + i for i, v in enumerate(late)} | self._numbers
        bulk = [number for number in changed if self._kinds[number].bulk]
        states = {n: self._state(n) for n in changed if not self._kinds[n].bulk}
        hoards = {id(h) for n, state in states.items() for h in hoards_of(self.objects[n], state)}
        save_objects((states, bulk), file, large_arrays, numbers, hoards)
        # One at a time, since a second copy of the model may not fit.
        for number in bulk:
            pickle.dump(np.asarray(self._state(number)), file, protocol=5)
        for variable in late:
            pickle.dump(VARIABLE.state(variable), file, protocol=5)

    def restore(self, file: IO[bytes], large_arrays: IO[bytes]) -> None:
        self._late.build(pickle.load(file), self._of_kind(VARIABLE))
        late = self._late.current()
        states, bulk = load_objects(file, large_arrays, [*self.objects, *late])
        for number, state in states.items():
            self._put(number, state)
        for number in bulk:
            self._put(number, pickle.load(file))
        for variable in late:
            variable.assign(pickle.load(file))

    def _state(self, number: int) -> Any:
        return self._kinds[number].state(self.objects[number])

    def _put(self, number: int, state: Any) -> None:
        restore = self._kinds[number].restore
        assert restore is not None
        restore(self.objects[number], state)


def _digest(kind: Kind, state: Any, refer: Callable[[Any], str]) -> str:
    if kind.bulk:
        return array_digest(state)
    text = _spell(state, refer)
    return text if len(text) < 200 else hashlib.sha1(text.encode(errors="replace")).hexdigest()


def _spell(value: Any, refer: Callable[[Any], str], *, ignore_clocks: bool = False) -> str:
    """Immutable values are written out. Any other object stands as its number."""
    if value is DROPPED:
        return "dropped"
    if ignore_clocks and isinstance(value, float) and _is_a_clock_reading(value):
        return "clock"
    if isinstance(value, _BY_REPR):
        return repr(value)
    if isinstance(value, types.MethodType):
        value = (value.__func__, value.__self__)
    if not isinstance(value, tuple | frozenset):
        return refer(value)
    if len(value) > 100 and _PLAIN.issuperset(map(type, value)):
        return ascii(value)
    return f"({','.join(_spell(item, refer, ignore_clocks=ignore_clocks) for item in value)})"
