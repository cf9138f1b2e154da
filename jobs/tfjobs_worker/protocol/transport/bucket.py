"""An object store, through which host and worker exchange files where they share no disk."""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from .archives import pack, unpack

_BUFFER = 8 << 20
_MOST_UNSENT = 32 << 20


class DamagedError(OSError):
    """The store answered, but with something other than a whole archive."""


def _release_buffers() -> None:
    """Without this, pyarrow 21 grows by 10 MiB with each object or part that it writes to S3."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()


class _Paced(io.RawIOBase):
    """Waits for an upload now and then. Arrow would hold all that is not sent yet in memory."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._unsent = stream, 0

    def write(self, chunk: Any) -> int:
        self._stream.write(chunk)
        self._unsent += len(chunk)
        if self._unsent > _MOST_UNSENT:
            self._stream.flush()
            self._unsent = 0
            _release_buffers()
        return len(chunk)


class Bucket:
    """The objects under one address. A missing one is FileNotFoundError, and an outage OSError."""

    def __init__(self, address: str) -> None:
        from pyarrow import __version__, fs

        if address.startswith("s3:") and int(__version__.partition(".")[0]) >= 21:
            # With this, a small object takes one request and not the three of a multipart upload.
            address += f"{'&' if '?' in address else '?'}allow_delayed_open=true"
        self._files, self._root = fs.FileSystem.from_uri(address)

    def path(self, key: str) -> str:
        return f"{self._root.rstrip('/')}/{key}"

    def require_the_bucket(self) -> None:
        """Lists a folder that nothing is put in, since a user's rights may end at the address."""
        from pyarrow import fs

        self.folders("unused")  # To this, a missing bucket is an empty one.
        name, is_missing = re.sub(r"(?<=.)/.*", "", self._root), False
        with suppress(OSError):  # Those rights may not let the user ask.
            is_missing = self._files.get_file_info(name).type == fs.FileType.NotFound
        if is_missing:
            raise FileNotFoundError(f"there is no bucket {name}")

    def folders(self, folder: str) -> list[str]:
        from pyarrow import fs

        found = self._files.get_file_info(fs.FileSelector(self.path(folder), True))
        return [each.base_name for each in found if not each.is_file]

    def version(self, key: str) -> tuple[int, int] | None:
        """Returns the object's size and time, or None if there is none."""
        found = self._files.get_file_info(self.path(key))
        return (found.size, found.mtime_ns) if found.is_file else None

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of each object within the folder, by the rest of its key."""
        from pyarrow import fs

        top = self.path(folder)
        found = self._files.get_file_info(fs.FileSelector(top, True, recursive=True))
        return {each.path[len(top) + 1 :]: each.size for each in found if each.is_file}

    def read(self, key: str) -> bytes:
        with self._files.open_input_file(self.path(key)) as file:
            return bytes(file.read())

    @contextmanager
    def _writing(self, key: str) -> Iterator[Any]:
        try:
            with self._files.open_output_stream(self.path(key), compression=None) as stream:
                yield stream
        finally:
            _release_buffers()

    def write(self, key: str, content: bytes) -> None:
        with self._writing(key) as stream:
            stream.write(content)

    def upload(self, key: str, folder: Path, names: Iterable[str] | None = None) -> None:
        """Stores an archive. One that fails may leave a part, so name it only once this returns."""
        with self._writing(key) as stream:
            pack(cast(IO[bytes], _Paced(stream)), folder, names)

    def download(self, key: str, folder: Path) -> None:
        with self._files.open_input_stream(self.path(key), None, _BUFFER) as stream:
            try:
                unpack(stream, folder)
            except (tarfile.TarError, ValueError) as error:
                raise DamagedError(f"{self.path(key)} did not arrive whole: {error}") from error

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self.path(key))

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_dir(self.path(folder))
