"""Folders as tar streams, for attempts that share no file system with the host."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

_CHUNK = 1 << 20


def names_within(folder: Path, left_out: Collection[Path] = ()) -> Iterator[str]:
    """Yields the paths in a folder, parents first. Those `left_out` are given without content."""
    for top, folders, files in os.walk(folder):
        yield from (os.path.relpath(f"{top}/{name}", folder) for name in sorted(folders + files))
        folders[:] = sorted(name for name in folders if Path(top, name) not in left_out)


def pack(stream: IO[bytes], folder: Path, names: Iterable[str] | None = None) -> None:
    """Writes the named paths of the folder, or all of it. Links stay links.

    Sockets and pipes are left out. A file that grows meanwhile is cut at the size that it had.
    """
    with tarfile.open(fileobj=stream, mode="w|", bufsize=_CHUNK) as tar:
        for name in names_within(folder) if names is None else names:
            path, entry = folder / name, tarfile.TarInfo(name)
            status = path.lstat()
            entry.mode = stat.S_IMODE(status.st_mode)
            entry.pax_headers = {"mtime": f"{status.st_mtime:.6f}"}
            if stat.S_ISLNK(status.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(entry)
            elif stat.S_ISDIR(status.st_mode):
                entry.type = tarfile.DIRTYPE
                tar.addfile(entry)
            elif stat.S_ISREG(status.st_mode):
                with path.open("rb") as file:
                    entry.size = os.fstat(file.fileno()).st_size  # It may have been replaced.
                    tar.addfile(entry, file)


def unpack(stream: IO[bytes], folder: Path) -> None:
    """Lays an archive over the folder. Raises ValueError for one that would write outside it.

    tarfile's own filters are missing from older Pythons, and refuse links that trials may make.
    """
    folder.mkdir(parents=True, exist_ok=True)
    top, folder_times = folder.resolve(), {}
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK) as tar:
        for entry in tar:
            path = top / entry.name
            if path.name == ".." or not path.parent.resolve().is_relative_to(top):
                raise ValueError(f"{entry.name} leads out of its archive")
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink() or path.is_file():
                path.unlink()
            if entry.isdir():
                path.mkdir(exist_ok=True)
                folder_times[path] = entry.mtime
            elif entry.issym():
                path.symlink_to(entry.linkname)
            elif entry.isfile() and (content := tar.extractfile(entry)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file, _CHUNK)
                path.chmod(entry.mode & 0o777 | stat.S_IRUSR)
                os.utime(path, (entry.mtime, entry.mtime))
    for path, mtime in folder_times.items():
        os.utime(path, (mtime, mtime))
