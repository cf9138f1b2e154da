"""The files that a segment changes.

Each attempt starts in a clean working folder, so the script's own set-up (deleting a log folder,
appending a header) happens once as far as the result can tell. These are then laid on top.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..shutdown import open_files

Stamp = tuple[int, int, int]


def _stamp(path: str) -> Stamp:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ino


class FileChanges:
    def __init__(self, work_dir: str, elsewhere: Iterable[str] = ()) -> None:
        """`elsewhere` are paths that callbacks write to, with Keras's `{epoch}` placeholders."""
        self._work_dir = work_dir
        paths = (os.path.abspath(path) for path in elsewhere)
        outside = (path for path in paths if not path.startswith(work_dir + os.sep))
        self._patterns = [re.sub(r"\{[^}]*\}", "*", glob.escape(path)) for path in outside]
        self._copies: dict[str, tuple[Stamp, Path]] = {}
        self._folders, self._files = self._scan()

    def watches(self, path: str) -> bool:
        return any(path in glob.glob(pattern) for pattern in self._patterns)

    def _scan(self) -> tuple[set[str], dict[str, Stamp]]:
        for file in open_files():
            file.flush()
        folders, paths = set(), [path for pattern in self._patterns for path in glob.glob(pattern)]
        for folder, subfolders, names in os.walk(self._work_dir):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            folders.add(os.path.relpath(folder, self._work_dir))
            paths += (os.path.join(folder, name) for name in names)
        files = {}
        for path in paths:
            with suppress(FileNotFoundError):
                if os.path.isfile(path) and not os.path.islink(path):
                    files[path.removeprefix(self._work_dir + os.sep)] = _stamp(path)
        return folders, files

    def save(self, into: Path, final_place: Path) -> dict[str, Any]:
        folders, files = self._scan()
        changed = [name for name, stamp in files.items() if self._files.get(name) != stamp]
        for number, name in enumerate(changed):
            stamp, earlier = self._copies.get(name, (None, into))
            if stamp != files[name] or not _link(earlier, into / f"file-{number}"):
                shutil.copyfile(os.path.join(self._work_dir, name), into / f"file-{number}")
            self._copies[name] = files[name], final_place / f"file-{number}"
        return {
            "changed": changed,
            "deleted": sorted(self._files.keys() - files.keys()),
            "folders": sorted(folders - self._folders),
        }

    def restore(self, source: Path, saved: dict[str, Any]) -> None:
        handles = open_files()
        for file in handles:
            file.flush()
        for name in saved["deleted"]:
            Path(self._work_dir, name).unlink(missing_ok=True)
        for name in saved["folders"]:
            Path(self._work_dir, name).mkdir(parents=True, exist_ok=True)
        restored = set()
        for number, name in enumerate(saved["changed"]):
            path = Path(self._work_dir, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / f"file-{number}", path)  # in place: it may be open
            restored.add(path.stat().st_ino)
        for file in handles:
            if os.fstat(file.fileno()).st_ino in restored:
                file.seek(0, os.SEEK_END)


def _link(existing: Path, new: Path) -> bool:
    with suppress(OSError):
        os.link(existing, new)
        return True
    return False
