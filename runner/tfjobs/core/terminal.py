"""Telling a terminal from a pipe, and making users' text safe to print."""

import os
import re
from typing import IO


def can_draw_on(stream: IO[str] | None) -> bool:
    is_dumb = os.environ.get("TERM") in ("dumb", "unknown")
    return bool(stream and not stream.closed and stream.isatty() and not is_dumb)


def wants_colour(stream: IO[str] | None) -> bool:
    return can_draw_on(stream) and not os.environ.get("NO_COLOR")


def without_colour(output: bytes) -> bytes:
    """Returns a program's output less its colours, and less one whose end has yet to come."""
    return re.sub(rb"\x1b\[[0-9;]*m|\x1b(\[[0-9;]*)?\Z", b"", output)


def printable(text: str) -> str:
    """Returns the text without escape sequences and control characters, which a terminal obeys."""
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", plain)
