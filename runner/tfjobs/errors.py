"""The runner's own faults. A failed trial is not one of them: it is a row in the results."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_FAILED = 1
EXIT_INTERRUPTED = 130


class TfjobsError(Exception):
    exit_status = 3


class UsageError(TfjobsError):
    """The manifest or the call is wrong."""

    exit_status = 2


class MachineError(TfjobsError):
    """The engine, an image or the disk is at fault."""


class BusyError(TfjobsError):
    """Another launch holds these results."""

    exit_status = 75


def disk_full(place: object) -> MachineError:
    return MachineError(
        f"the disk is full at {place}. Finished trials are intact. "
        "Free some space (`tfjobs clean` can help), then launch again."
    )


@contextmanager
def os_errors_as_machine_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except UnicodeEncodeError as error:
        raise MachineError(
            f"this locale cannot spell {error.object!a}; set LANG=C.UTF-8 or PYTHONUTF8=1"
        ) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(error.filename or "the results folder") from error
        place = f"{error.filename}: " if error.filename else ""
        raise MachineError(f"{place}{error.strerror or error}") from error
