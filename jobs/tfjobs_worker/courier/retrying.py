"""Waiting out an outage of the store."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def with_retries(call: Callable[[], T], seconds: float) -> T:
    """Repeats the call while it raises OSError, for up to this long."""
    deadline, pause = time.monotonic() + seconds, 0.5
    while True:
        try:
            return call()
        except OSError as error:
            if time.monotonic() > deadline or error.errno == errno.ENOSPC:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 10)
