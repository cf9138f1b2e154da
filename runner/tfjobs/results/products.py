"""The files that a run has made for other trials, known by their content.

They are read once, when a trial first takes them. After that, their sizes and times show whether
they have to be read again.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.digest import digest
from .folder import ResultsFolder
from .records import execution_folder
from .serialization import load, save
from .trial import Input

_RECORD = "taken.json"  # In a run's folder.


@dataclass(frozen=True)
class FilesRecord:
    """A run's files as they were when a trial first took them."""

    digest: str
    """A digest of their names and content."""
    fingerprint: str
    """A digest of their names, sizes, times and inodes."""
    outputs: str | None = None
    """A digest of the names, sizes and times in its job's `outputs` at that moment."""


def _files_in(top: Path) -> Iterator[tuple[str, str]]:
    """Yields the name and the path of each file that a trial would see there, through links too."""
    visited = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        subfolders[:] = [] if real in visited else sorted(set(subfolders) - {"__pycache__"})
        visited.add(real)
        for path in (os.path.join(folder, name) for name in sorted(names)):
            yield path[len(str(top)) :], path


def _fingerprint(folder: Path) -> str:
    found = []
    for name, path in _files_in(folder):
        with suppress(OSError):
            its = os.stat(path)
            found.append([name, its.st_size, its.st_mtime_ns, its.st_ctime_ns, its.st_ino])
    return digest(found)


def _content(path: str) -> str | None:
    """Returns None for what no trial could read either, such as a broken link."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_files(folder: Path, outputs: str | None = None) -> FilesRecord:
    # The fingerprint comes first, so that a change during the reading shows the next time.
    fingerprint = _fingerprint(folder)
    contents = {name: _content(path) for name, path in _files_in(folder)}
    return FilesRecord(digest(contents), fingerprint, outputs)


def load_record(run: Path) -> FilesRecord | None:
    """Returns the record in a run's folder, or None if no trial has taken its files."""
    with suppress(OSError, ValueError):
        return load(run / _RECORD, FilesRecord)
    return None


def save_record(run: Path, record: FilesRecord) -> None:
    save(run / _RECORD, record)


def if_unchanged(record: FilesRecord, folder: Path) -> FilesRecord | None:
    """Returns the record with its present fingerprint, or None if the files' content differs."""
    if not folder.is_dir():
        return None
    if _fingerprint(folder) == record.fingerprint:
        return record
    now = read_files(folder)
    return replace(record, fingerprint=now.fingerprint) if now.digest == record.digest else None


def is_as_given(results: ResultsFolder, taken: Input) -> bool:
    """Returns whether the files still are those that a trial was given."""
    record = load_record(execution_folder(results, taken.trial_id, taken.run))
    fingerprint = record.fingerprint if record and record.digest == taken.digest else ""
    given = FilesRecord(taken.digest, fingerprint)
    return if_unchanged(given, results.trials / taken.folder) is not None
