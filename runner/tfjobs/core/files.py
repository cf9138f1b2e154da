"""Small operations on files that several layers need."""

import os
import shutil
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

STAMP = "tfjobs.json"  # The file that marks a folder as a results folder.
_REMOVING_THREADS, _FILES_AT_A_TIME = 32, 100


def remove_tree(path: Path) -> None:
    """Removes a folder if it exists, even where it has read-only folders inside."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for folder, subfolders, _ in os.walk(path):
            for name in subfolders:
                if not os.path.islink(inner := os.path.join(folder, name)):
                    os.chmod(inner, 0o700)
        shutil.rmtree(path)


def remove_large_tree(path: Path) -> None:
    """Removes many files at once, since each may wait for the disk to release its blocks."""

    def remove(folder: str, names: Sequence[str]) -> None:
        for name in names:
            with suppress(OSError):  # `remove_tree` deals with what is left.
                os.unlink(f"{folder}/{name}")

    with ThreadPoolExecutor(_REMOVING_THREADS) as pool:
        for folder, _, names in os.walk(path):
            for first in range(0, len(names), _FILES_AT_A_TIME):
                pool.submit(remove, folder, names[first : first + _FILES_AT_A_TIME])
    remove_tree(path)


def copy_file(source: str, target: str) -> None:
    """Copies a file with its permissions and times, in fewer system calls than `copy2`."""
    with open(source, "rb", buffering=0) as original, open(target, "wb") as copy:
        status = os.fstat(original.fileno())
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.chmod(copy.fileno(), stat.S_IMODE(status.st_mode))
        os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_times(source: str, target: str) -> None:
    status = os.stat(source)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def last_lines(path: Path, count: int) -> list[str]:
    """Returns a file's last lines as a terminal would show them, or none if it cannot be read.

    Blank lines and the earlier states of a progress bar are left out.
    """
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 16_384))
        lines = file.read().decode(errors="replace").split("\n")
        shown = (line.rstrip().rpartition("\r")[2].replace("\b", "") for line in lines)
        return [line for line in shown if line.strip()][-count:]
    return []
