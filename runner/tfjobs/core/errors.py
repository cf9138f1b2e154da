"""The errors that tfjobs raises. A failed trial raises none: it is a row in the results."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXIT_FAILED = 1
EXIT_DEADLINE = 124  # As `timeout` exits.
EXIT_INTERRUPTED = 130


class TfjobsError(Exception):
    """The base of every error that tfjobs reports to the user without a traceback."""

    exit_status = 3


class UsageError(TfjobsError):
    """The manifest or the call is wrong."""

    exit_status = 2


class MachineError(TfjobsError):
    """The engine, an image or the disk is at fault."""


class BusyError(TfjobsError):
    """Another launch holds these results."""

    exit_status = 75


class DiskFullError(MachineError):
    """A disk or a quota has no space left. `place` is a path on it, if one is known."""

    def __init__(self, place: str | Path | None, advice: str = "Free some space there.") -> None:
        super().__init__(place, advice)
        self.place, self._advice = place, advice

    def __str__(self) -> str:
        where = f"the disk is full at {self.place}" if self.place else "a disk or a quota is full"
        return f"{where}. Finished trials are intact. {self._advice}"


@contextmanager
def os_errors_as_machine_errors() -> Iterator[None]:
    """Turns errors of the operating system into a MachineError that names the path."""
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
            written = error.filename2 or error.filename  # A failed copy names its source first.
            raise DiskFullError(str(written) if written else None) from error
        place = f"{error.filename}: " if error.filename else ""
        raise MachineError(f"{place}{error.strerror or error}") from error
