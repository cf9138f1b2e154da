"""File objects. Their positions are saved here; `files` saves what the working folder holds."""

from __future__ import annotations

import io
import os
import stat
from typing import Any, NamedTuple

from ..errors import NotUnderstood
from ..handler import Handler, constant
from ..session import Session

TYPES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_AT_THE_END = -1


class _FilePosition(NamedTuple):
    offset: int | None
    """None for a closed file."""
    content: bytes | None = None
    """Only a temporary file's, which no other part of a checkpoint holds."""


def _is_kept(file: Any) -> bool:
    """Tells whether the file is in the working folder or in `outputs`."""
    request = Session.current and Session.current.request
    folders = [request.top_dir, *request.outputs] if request else [os.getcwd()]
    inside = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
    is_named = not isinstance(file.name, int)
    return is_named and os.fsdecode(os.path.realpath(file.name)).startswith(inside)


def _is_a_stream(file: Any) -> bool:
    return not file.closed and (file.fileno() <= 2 or file.name == os.devnull)


def _position(file: Any) -> _FilePosition | None:
    if file.closed:
        return _FilePosition(None)
    if _is_a_stream(file):
        return None
    if type(getattr(file, "buffer", file)) not in TYPES:
        raise NotUnderstood(file.buffer)  # It compresses or encodes, and keeps state for that.
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        raise NotUnderstood(file, "which is not a regular file")
    try:
        offset = file.tell()
    except OSError as error:
        raise NotUnderstood(file, "whose position is hidden by `next`; use `readline`") from error
    if not file.writable():
        return _FilePosition(offset)
    file.flush()
    size = os.fstat(file.fileno()).st_size
    if _is_kept(file):
        # A log's length may depend on the time, so a replay need not have written just as much.
        return _FilePosition(_AT_THE_END if offset == size else offset)
    if not file.readable():
        raise NotUnderstood(file, "which it writes outside its working folder")
    return _FilePosition(offset, os.pread(file.fileno(), size, 0))


def _restore(file: Any, saved: _FilePosition) -> None:
    if saved.offset is None:
        file.close()
        return
    if saved.content is not None:
        file.truncate(0)
        os.pwrite(file.fileno(), saved.content, 0)
    file.seek(0, os.SEEK_END)  # This also empties the buffer of a reader.
    if saved.offset != _AT_THE_END:
        file.seek(saved.offset)


def _name(file: Any) -> Any:
    is_temporary = file.closed or (file.writable() and not _is_kept(file))
    return None if is_temporary or _is_a_stream(file) else file.name


def recreate(file: Any) -> Any:
    """Returns, as `__reduce__` would, how to open again a file that training has opened."""
    encoding = getattr(file, "encoding", None)
    if file.closed:
        return _reopen, (os.devnull, file.name, file.mode, encoding, _FilePosition(None))
    if _is_a_stream(file) or not _is_kept(file) or (encoding and file.readable()):
        raise NotUnderstood(file, "which it opened while training")
    return _reopen, (os.path.relpath(file.name), file.name, file.mode, encoding, _position(file))


def _reopen(path: str, name: Any, mode: str, encoding: str | None, position: _FilePosition) -> Any:
    def keeping_the_content(_: Any, flags: int) -> int:
        return os.open(path, flags & ~(os.O_TRUNC | os.O_EXCL))

    name = os.devnull if isinstance(name, int) else name
    file = open(name, mode, encoding=encoding, opener=keeping_the_content)  # noqa: SIM115
    _restore(file, position)
    return file


FILE = (constant(_name), Handler(_position, _restore))
