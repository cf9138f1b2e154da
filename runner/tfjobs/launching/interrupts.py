"""Ctrl-C and SIGTERM, as a count that the loop looks at between two steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_IMPATIENT = 3


@contextmanager
def handling_interrupts(handler: Callable[..., Any]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = {n: signal.signal(n, handler) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


class Interrupts:
    """The first asks trials to end, the second kills them, and the third gives up on tidying."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, *_: Any) -> None:
        self.count += 1
        if self.count >= _IMPATIENT:
            raise KeyboardInterrupt
