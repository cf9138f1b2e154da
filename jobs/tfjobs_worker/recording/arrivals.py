"""The evidence that a trial's values took effect.

It is kept in the journal, which child processes append to and which a replay brings back.
"""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from ..protocol import KerasArgument, Request, events
from .recorder import Recorder


class UnusedValueError(BaseException):
    """A value had no effect. This is no Exception, so that `except Exception` cannot hide it."""


def no_effect(name: str, why: str) -> UnusedValueError:
    return UnusedValueError(f"the value {name!r} had no effect: {why}")


class Replaced(NamedTuple):
    """What the script passed to a Keras call, where one of the trial's values took its place."""

    call: str
    """It is equal for calls that the same expressions led to, as in the iterations of a loop."""
    where: str
    written: str


def overrides_a_loop(given: KerasArgument, why: str) -> UnusedValueError:
    return UnusedValueError(
        f"the value {given.name!r} would override the script's own loop: {why}. Change what the "
        f"loop tries, or name it '{given.callee}.{given.argument}' to replace them all"
    )


class Arrivals:
    def __init__(self, request: Request, recorder: Recorder) -> None:
        self.values, self.delivery, self._recorder = request.values, request.delivery, recorder
        self._written: set[tuple[str, str, str]] = set()
        self._first_replaced: dict[tuple[str, str], str] = {}
        self.note = recorder.note

    def was_read(self, name: str) -> bool:
        return (name, "read", "") in self._written

    def record(self, name: str, how: events.ValueFate, detail: str = "") -> None:
        if (name, how, detail) not in self._written:
            self._written.add((name, how, detail))
            self._recorder.write(events.ValueSeen(name, how, detail))

    def record_replaced(self, given: KerasArgument, replaced: Replaced) -> None:
        self.record(given.name, "replaced", json.dumps(replaced))
        self._require_unvaried(given, replaced)

    def _require_unvaried(self, given: KerasArgument, replaced: Replaced) -> None:
        first = self._first_replaced.setdefault((given.name, replaced.call), replaced.written)
        if first != replaced.written:
            tried = f"{given.argument}={first} and then {replaced.written}"
            raise overrides_a_loop(given, f"{replaced.where} is given {tried}")

    def require_proof(self, taken_by_flags: set[str]) -> None:
        """Raises UnusedValueError for a value that was never read, or that Keras did not get."""
        delivery = self.delivery
        if not (delivery.to_be_read or delivery.keras or delivery.checks):
            return
        journal = events.read_events(self._recorder.journal.path)
        sightings = [event for event in journal if isinstance(event, events.ValueSeen)]
        seen = {(e.name, e.how): e.detail for e in sightings}
        # The iterations of a loop may have run in other processes, or before a recycle.
        for given in delivery.keras:
            for event in (e for e in sightings if (e.name, e.how) == (given.name, "replaced")):
                self._require_unvaried(given, Replaced(*json.loads(event.detail)))
        for check in delivery.checks:
            changed, differs = (seen.get((check.name, how)) for how in ("changed", "differs"))
            if (check.name, "used") not in seen and (why := changed or differs):
                if check.is_required and not changed:
                    call = "optimizer" if check.quantity == "learning_rate" else "fit"
                    advice = f"to set what Keras gets, name it '{call}.{check.quantity}'"
                    raise no_effect(check.name, f"{why}; {advice}")
                self.note("value-changed", f"{check.name} does not reach Keras as it is: {why}.")
        for name, place in delivery.to_be_read.items():
            if (name, "read") not in seen and (name, "used") not in seen:
                raise no_effect(name, f"it was set at {place}, but the script never read it there")
        for given in delivery.keras:
            if (given.name, "used") not in seen and given.name not in taken_by_flags:
                which = given.callee if given.index is None else f"{given.callee}[{given.index}]"
                raise no_effect(given.name, f"the trial used no {which} that could take it")


def is_a_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_same(given: Any, found: Any) -> bool:
    """Returns whether the script holds the given value, perhaps as text or in another type."""
    if isinstance(found, str | PurePath) and not isinstance(given, str):
        with suppress(ValueError, TypeError):
            return bool(float(str(found)) == given)
        return str(found).replace('"', "'").lower() == str(given).lower()
    if isinstance(given, str):
        with suppress(ValueError):  # An INI file's "0.50" is read as a number.
            if isinstance(found, numbers.Real) and float(given) == found:
                return True
        is_plain = isinstance(found, str | PurePath | numbers.Real)
        return is_plain and given in (str(found), getattr(found, "name", None), found)
    if isinstance(given, list):
        is_alike = isinstance(found, Sequence) and len(found) == len(given)
        return is_alike and all(map(is_same, given, found))
    if isinstance(given, dict):
        return isinstance(found, Mapping) and all(is_same(given[k], found.get(k)) for k in given)
    if isinstance(given, numbers.Real) and isinstance(found, numbers.Real):
        # Keras keeps a learning rate as a float32.
        is_close = isinstance(given, float) and math.isclose(given, found, rel_tol=1e-6)
        return bool(is_close or given == found or (math.isnan(given) and math.isnan(found)))
    return given is found
