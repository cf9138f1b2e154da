"""What was worked out from the records, kept in `.cache/` so that it need not be worked out again.

An entry is stored under a key that stands for all that it was made from. It reads as missing if
the key differs, if other code wrote it, or if it is damaged. Failing to store one is no error.
"""

import hashlib
import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from tfjobs_worker import protocol
from tfjobs_worker.protocol import replacing
from tfjobs_worker.protocol.stamps import Stamp, stamp_at

from ..store.serialization import from_plain, to_plain
from .folder import ResultsFolder

T = TypeVar("T")
_LIBRARIES = ("pydantic", "pyarrow", "optuna")
_SEAL_BYTES = 32


def _files_below(folder: Path) -> list[str]:
    return sorted(f"{within}/{name}" for within, _, names in os.walk(folder) for name in names)


def folder_stamps(folders: Iterable[Path]) -> list[tuple[str, str]]:
    return [(path, stamp_at(path)) for folder in folders for path in _files_below(folder)]


@cache
def code_version() -> bytes:
    """Returns a digest of this tfjobs. The release's number would miss edits to a checkout."""
    found = hashlib.sha256(sys.version.encode())
    for package in (Path(__file__).parents[1], Path(protocol.__file__).parent):
        for path in (path for path in _files_below(package) if path.endswith(".py")):
            with open(path, "rb", buffering=0) as file:
                found.update(file.read())
    for spec in map(importlib.util.find_spec, _LIBRARIES):
        # Size and modification time will do. Another venv's hard link changes the rest.
        its = Stamp.parse(stamp_at(spec.origin)) if spec and spec.origin else None
        found.update(repr(its and (its.size, its.mtime_ns)).encode())
    return found.digest()


def _seal(key: str, packed: bytes) -> bytes:
    return hashlib.sha256(b"\0".join([code_version(), key.encode(), packed])).digest()


class Cache:
    """Any command may read it. Only those that write the tables store anything."""

    def __init__(self, results: ResultsFolder) -> None:
        self._folder = results.cache

    def read(self, name: str, key: str = "") -> bytes | None:
        with suppress(OSError):
            stored = (self._folder / name).read_bytes()
            if stored[:_SEAL_BYTES] == _seal(key, packed := stored[_SEAL_BYTES:]):
                return zlib.decompress(packed)
        return None

    def write(self, name: str, content: bytes, key: str = "") -> None:
        packed = zlib.compress(content, 1)
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            with replacing(self._folder / name) as file:
                file.writelines([_seal(key, packed), packed])

    def load(self, name: str, kind: type[T], key: str = "") -> T | None:
        content = self.read(name, key)
        return None if content is None else from_plain(json.loads(content), kind)

    def save(self, name: str, record: object, key: str = "") -> None:
        self.write(name, json.dumps(to_plain(record)).encode(), key)

    def clear(self) -> None:
        with suppress(OSError):
            for path in self._folder.iterdir():
                path.unlink()

    def time_ns(self) -> int:
        """Returns the time by the file system's own clock, or 0 if nothing can be stored."""
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            (clock := self._folder / "clock").touch()
            return clock.stat().st_ctime_ns
        return 0
