"""Keeping account of the values that flags take, so that one which none takes is an error."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from ..protocol import Request, plain_name
from ..recording.arrivals import no_effect


class Values:
    """Holds the values that are for flags and for the arguments of the entry function."""

    def __init__(self, request: Request) -> None:
        delivery = request.delivery
        for_keras = {given.name for given in delivery.keras if not given.unless_a_flag_takes_it}
        elsewhere = {*for_keras, *delivery.to_be_read} - {*delivery.for_flags.values()}
        self._values = {n: value for n, value in request.values.items() if n not in elsewhere}
        self._by_plain_name = {plain_name(name): name for name in self._values}
        self._by_plain_name |= delivery.for_flags
        self._unclaimed = set(request.unclaimed)
        self._optional = {given.name for given in delivery.keras} - for_keras
        self._offered: set[str] = set()
        self._watched: dict[str, tuple[Any, Callable[[], Any]]] = {}
        self.taken: set[str] = set()

    def take(self, names: Iterable[str]) -> tuple[str, Any] | None:
        """Returns the first of these names that has a value, and that value."""
        for name in names:
            self._offered.add(name)
            key = name if name in self._values else self._by_plain_name.get(plain_name(name))
            if key is not None:
                self._unclaimed.discard(key)
                self.taken.add(key)
                return name, self._values[key]
        return None

    def take_the_rest(self) -> dict[str, Any]:
        """Returns the values that nothing has taken, for a function with `**kwargs`."""
        left = self._unclaimed | (self._optional - self.taken)
        rest = {name: value for name, value in self._values.items() if name in left}
        self._unclaimed.clear()
        self.taken.update(rest)
        return rest

    def watch(self, name: str, holder: object, attribute: str) -> None:
        """Remembers a parsed flag, which the script is free to assign to."""
        read = functools.partial(getattr, holder, attribute, None)
        self._watched[name] = read(), read

    def replaced(self) -> list[str]:
        return [name for name, (was, read) in self._watched.items() if _is_another(was, read())]

    def require_claimed_once_parsed(self) -> None:
        """Checks the values before training, unless the script has yet to parse its flags."""
        if self._offered:
            self.require_all_claimed()

    def require_all_claimed(self) -> None:
        if not self._unclaimed:
            return
        name = min(self._unclaimed)
        offered = sorted({plain_name(offer) for offer in self._offered})
        near = difflib.get_close_matches(plain_name(name), offered, n=1)
        advice = f"did you mean {near[0]!r}?" if near else "remove it from the manifest"
        raise no_effect(name, f"no flag or argument of that name was read; {advice}")


def _is_another(given: Any, now: Any) -> bool:
    """Returns whether a value changed, other than from text to a number or to a longer path."""
    if isinstance(given, str) and isinstance(now, str):
        return given.lower() not in now.lower()
    are_numbers = isinstance(given, int | float) and isinstance(now, int | float)
    return are_numbers and given is not now and given != now
