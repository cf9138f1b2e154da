"""Remembering what the project's files held, so that an unchanged one is not hashed again.

As in git's index, a file counts as unchanged while its inode, size and both times are. A program
can put back a file's mtime, but not its ctime.
"""

import json
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfjobs_worker.protocol import replacing

# A file this new could be written again with the same times, where they are kept coarsely.
_SETTLED_AFTER_S = 3


class Content(NamedTuple):
    digest: str
    is_a_manifest: bool


class KnownFiles:
    """Without its file, or with a damaged one, it knows nothing."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._stored: dict[str, Content] = {}  # Both are by stamp.
        self._seen: dict[str, Content] = {}
        self._settled_by = time.time() - _SETTLED_AFTER_S
        if path:
            with suppress(OSError, ValueError, TypeError, zlib.error):
                stored = json.loads(zlib.decompress(path.read_bytes()))
                self._stored = {stamp: Content(*content) for stamp, content in stored}

    def content_of(self, name: str, status: os.stat_result) -> Content | None:
        stamp = _stamp(name, status)
        if content := self._seen.get(stamp) or self._stored.get(stamp):
            self._seen[stamp] = content
        return content

    def remember(self, name: str, status: os.stat_result, content: Content) -> None:
        """`status` must have been taken after the file was read."""
        if status.st_ctime < self._settled_by:
            self._seen[_stamp(name, status)] = content

    def store(self) -> None:
        """Stores what is known of the files that were asked about, and forgets all others."""
        if self._path and self._seen != self._stored:
            with suppress(OSError):
                self._path.parent.mkdir(exist_ok=True)
                with replacing(self._path) as file:
                    file.write(zlib.compress(json.dumps(list(self._seen.items())).encode(), 1))


def _stamp(name: str, status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {name}"
