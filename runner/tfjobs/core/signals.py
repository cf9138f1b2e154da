"""Handling signals for the length of a block."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def in_the_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handling(numbers: Iterable[int], handle: Callable[[int], object]) -> Iterator[None]:
    """Does nothing outside the main thread, since only that may set a handler."""
    earlier = {n: signal.signal(n, lambda n, _: handle(n)) for n in numbers if in_the_main_thread()}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)
