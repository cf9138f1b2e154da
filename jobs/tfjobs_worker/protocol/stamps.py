"""Stamps: short texts, made from a file's metadata, that differ once it is written or replaced.

A program can put back a file's modification time, but not its change time, so a stamp has both.
Stamps are only ever compared for equality.
"""

from __future__ import annotations

import fnmatch
import hashlib
import os
import stat
from typing import NamedTuple

MISSING = ""
FOLDER = "folder"


class Stamp(NamedTuple):
    """The parts of a stamp's text. A folder has only the first two."""

    inode: int
    mode: int
    links: int = 0
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0

    @classmethod
    def parse(cls, text: str) -> Stamp:
        return cls(*map(int, text.split()))


def stamp_of(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):  # Its entries have stamps of their own.
        return f"{status.st_ino} {status.st_mode}"
    return (
        f"{status.st_ino} {status.st_mode} {status.st_nlink} {status.st_size} "
        f"{status.st_mtime_ns} {status.st_ctime_ns}"
    )


def stamp_at(path: str | os.PathLike[str], *, follow_symlinks: bool = True) -> str:
    """Returns MISSING if the path leads nowhere that can be seen."""
    try:
        return stamp_of(os.stat(path, follow_symlinks=follow_symlinks))
    except OSError:
        return MISSING


def placed_stamp(path: str | os.PathLike[str]) -> str:
    """Returns the stamp of the path itself. A link is the same for as long as its target is."""
    if os.path.islink(path):
        return f"a link to {os.readlink(path)}"
    return stamp_at(path, follow_symlinks=False)


def is_a_folders(stamp: str) -> bool:
    return stamp.count(" ") == 1


def portable(stamp: str) -> str:
    """Returns the part of a stamp that is the same in a container or on another machine."""
    return FOLDER if is_a_folders(stamp) else stamp.split(" ", 3)[-1]


def version_of(path: str, stamp: str) -> str:
    """Is like `portable`, but passes over what merely reading a SQLite database does to its log."""
    if not path.endswith("-wal") or not stamp or is_a_folders(stamp):
        return portable(stamp)
    log = Stamp.parse(stamp)
    return f"{log.size} {log.mtime_ns}" if log.size else MISSING


def names_matching(glob: str) -> list[str] | None:
    """Takes a folder's path, a slash and a pattern. Returns None if that cannot be listed."""
    folder, _, pattern = glob.rpartition("/")
    try:
        names = fnmatch.filter(os.listdir(folder or "/"), pattern)
    except OSError:
        return None
    return sorted(name for name in names if name != "__pycache__")


def listing_stamp(glob: str) -> str:
    """Returns a text that differs once a name that matches comes or goes."""
    names = names_matching(glob)
    return MISSING if names is None else hashlib.sha256(ascii(names).encode()).hexdigest()[:16]
