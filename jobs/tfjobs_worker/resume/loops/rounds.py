"""What `rounds` returns: a count that asks for the loop over it to be one segment."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from .. import user_source
from ..session import Session


class Rounds:
    def __init__(self, count: int, keep: Mapping[str, Any]) -> None:
        if not isinstance(keep, Mapping):
            raise TypeError('keep takes a dict, as in keep={"net": net, "optimizer": optimizer}')
        for name, value in keep.items():
            if isinstance(value, int | float | str):
                raise TypeError(
                    f"keep[{name!r}] cannot be changed in place, so it could not be restored: "
                    f'keep a dict such as state = {{"{name}": {name}}}, and update that'
                )
        self.keep = keep  # A checkpoint reaches it through the loop's iterator.
        self._indices = iter(range(count))

    def __iter__(self) -> Rounds:
        return self

    def __next__(self) -> int:
        session = Session.current
        if session and session.is_between_pieces():
            session.give_up(
                f"{user_source.current_place()} does not take its rounds in a `for` statement of "
                "a script or a plain function"
            )
        return next(self._indices)

    def __length_hint__(self) -> int:
        return operator.length_hint(self._indices)
