"""Locks between processes that end with their holder, also on file systems without `flock`."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tfjobs_worker.protocol.files import NO_FLOCK


def marker_of(path: Path) -> Path:
    """Returns the file that stands for a held lock where there is no `flock`.

    It names its holder, so a later process on the same host clears it if the holder has died.
    """
    return path.with_name(f"{path.name}.held")


@contextmanager
def exclusively(path: Path, *, wait: bool = True) -> Iterator[IO[str]]:
    """Holds the lock, and yields its file. Without `wait`, a held one raises BlockingIOError."""
    with path.open("a+") as file:
        if not _flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)):
            with _holding_the_marker(path, wait):
                yield file
            return
        try:
            yield file
        finally:
            with suppress(OSError):
                # Closing is not enough, since a child forked meanwhile would keep the lock.
                fcntl.flock(file, fcntl.LOCK_UN)


def is_held(path: Path) -> bool:
    """Returns whether a process holds the lock. It may hold it for an instant to find out."""
    try:
        with path.open() as file:
            if not _flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB) and marker_of(path).exists():
                with _holding_the_marker(path, wait=False):
                    pass
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _flock(file: IO[str], operation: int) -> bool:
    """Takes the lock, or returns False if this file system has no such locks."""
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        return False
    return True


@contextmanager
def _holding_the_marker(path: Path, wait: bool) -> Iterator[None]:
    import filelock

    # It clears a dead holder's marker in one try, and takes the lock in the next.
    lock = filelock.SoftFileLock(marker_of(path), timeout=-1 if wait else 0.2, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BlockingIOError from None
    try:
        yield
    finally:
        lock.release()
