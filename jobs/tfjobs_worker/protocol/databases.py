"""Copying a SQLite database that another program may be writing to."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path

SIDECARS = ("-wal", "-shm", "-journal")
_HEADER, _FORMAT_BYTE, _WAL_FORMAT = b"SQLite format 3\0", 18, 2
_PATIENCE_S = 60.0


def starts_a_live_database(head: bytes, path: str | Path) -> bool:
    """Tells from a file's first bytes whether a part of its content may be in another file."""
    if not head.startswith(_HEADER) or len(head) <= _FORMAT_BYTE:
        return False
    return head[_FORMAT_BYTE] == _WAL_FORMAT or os.path.exists(f"{os.path.realpath(path)}-journal")


def is_a_live_database(path: str | Path) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb", buffering=0) as file:
        return starts_a_live_database(file.read(_FORMAT_BYTE + 1), path)


def database_of(path: str) -> str | None:
    """Returns the database that a file such as `events.db-wal` belongs to, if it is such a file."""
    database = path.rpartition("-")[0]
    return database if path.endswith(SIDECARS) and is_a_live_database(database) else None


def copy_database(source: str | Path, target: str | Path) -> None:
    """Writes what has been committed to a new file, which needs no other. Raises OSError."""
    import sqlite3

    real = Path(os.path.realpath(source))
    # With nothing beside it, nobody has it open, and a reader would leave files of its own there.
    is_open = any(os.path.exists(f"{real}{ending}") for ending in SIDECARS)
    address = f"{real.as_uri()}?{'mode=ro' if is_open else 'immutable=1'}"
    try:
        with (
            closing(sqlite3.connect(address, uri=True, timeout=_PATIENCE_S)) as original,
            closing(sqlite3.connect(target)) as copy,
        ):
            original.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise OSError(0, f"SQLite cannot read it ({error})", str(source)) from error
