"""Telling the supervisor what a trial's next calls on paths are for.

The supervisor sees every path that a trial asks about, so a message is a question about a path
that does not exist. It arrives in order with the thread's other calls, and does no harm where
nobody listens.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

PREFIX = "/.tfjobs-reads/"
BEGIN, END = "begin", "end"
# These are the fields of `Reads`.
Use = Literal["read", "looked_at", "replaced", "trees", "modules", "distributions"]


def _send(word: str, path: str = "") -> None:
    with suppress(ValueError):  # No file has a name with a null in it.
        os.access(f"{PREFIX}{word}/{path}", os.F_OK)


def announce(use: Use, path: str) -> None:
    """Records a use of a path, even within `unrecorded`."""
    _send(use, path)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Keeps what this thread reads from counting as the trial's. No user code may run within."""
    try:
        _send(BEGIN)
        yield
    finally:
        _send(END)
