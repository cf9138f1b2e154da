"""Telling one version of `data` from another by its metadata, since it is too big to read."""

import hashlib
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..manifest.paths import on_host


@dataclass(frozen=True)
class DataScan:
    stamp: str  # by path, size and mtime: part of a trial's identity, so it survives a move
    fingerprint: str  # also by inode and ctime, so it shows a change that was undone
    links: tuple[str, ...]  # the real place of each link within, those behind other links included
    folders: str  # by the folders' names, since an empty one leaves no trace in the stamp


class DataScanner:
    """Looks at jobs' data at one moment, and so only once at what they share."""

    def __init__(self, root: Path, results: Path) -> None:
        self._root, self._results = root, results
        self._scans: dict[tuple[Path, ...], DataScan] = {}

    def scan(self, data: Collection[str], outputs: Collection[str]) -> dict[str, DataScan]:
        """Returns a scan of each path. What the job itself writes there is no change to watch."""
        written_to = [on_host(self._root, path) for path in outputs]
        found = {}
        for written in data:
            top = on_host(self._root, written)
            unwatched = [path for path in written_to if path.is_relative_to(top)]
            if (key := (top, *unwatched)) not in self._scans:
                self._scans[key] = scan_data(top, [self._results, *unwatched])
            found[written] = self._scans[key]
        return found


def scan_data(
    top: Path, unwatched: Collection[Path] = (), files: list[tuple[str, bytes]] | None = None
) -> DataScan:
    """Walks a file or folder, following links.

    The fingerprint and the digest of folders leave out the `unwatched` trees. Each file's name, and
    its part of the stamp, are added to `files`.
    """
    stamp, fingerprint, folders = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()
    skipped = tuple(f"{os.path.realpath(path)}/" for path in unwatched)
    visited, links = set(), []
    queue = [(".", str(top), os.path.islink(top))]
    for name, path, is_link in queue:
        with suppress(OSError):  # a broken link or a closed folder, which trials cannot read either
            status, encoded = os.stat(path), os.fsencode(name)
            if is_link and name != ".":
                links.append(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            real = os.path.realpath(path) if name == "." or (is_link and is_folder) else path
            is_watched = not f"{real}/".startswith(skipped)
            if is_watched and is_link:
                fingerprint.update(b"%s\0%d\0" % (encoded, os.lstat(path).st_ctime_ns))
            if not is_folder:
                line = b"%s\0%d\0%d\0" % (encoded, status.st_size, status.st_mtime_ns)
                stamp.update(line)
                if files is not None:
                    files.append((name, line))
                if is_watched and stat.S_ISREG(status.st_mode):
                    fingerprint.update(b"%s%d\0%d\0" % (line, status.st_ino, status.st_ctime_ns))
            elif (status.st_dev, status.st_ino) not in visited:
                visited.add((status.st_dev, status.st_ino))
                if is_watched and name != ".":
                    folders.update(b"%s\0" % encoded)
                prefix = "" if name == "." else f"{name}/"
                queue += sorted((prefix + e.name, e.path, e.is_symlink()) for e in os.scandir(real))
    return DataScan(
        stamp.hexdigest()[:16], fingerprint.hexdigest()[:16], tuple(links), folders.hexdigest()[:16]
    )
