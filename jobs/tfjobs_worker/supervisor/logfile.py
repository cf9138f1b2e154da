"""An attempt's log: capped in size, and free of the values passed in from the host."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ..protocol import MIB, replacing
from ..protocol.secrets import HidingStream, Secrets


class LogFile:
    """Keeps the first `keep` bytes, and between one and two times `keep` of the last."""

    def __init__(self, path: Path, secrets: Secrets, keep: int = 2 * MIB) -> None:
        self._path = path
        self._hiding = HidingStream(secrets)
        self._keep = keep
        self._written = 0
        self._file = path.open("ab", buffering=0)

    def write(self, chunk: bytes) -> None:
        self._append(self._hiding.feed(chunk))

    def close(self) -> None:
        self._append(self._hiding.feed(b"", is_last=True))
        self._file.close()

    def _append(self, text: bytes) -> None:
        # On a full disk the pipe must still be drained, or the trial would hang.
        with suppress(OSError):
            self._file.write(text)
            self._written += len(text)
            if self._file.tell() > 3 * self._keep:
                self._drop_the_middle()

    def _drop_the_middle(self) -> None:
        content = self._path.read_bytes()
        notice = f"\n[tfjobs: {self._written - 2 * self._keep:,} bytes left out]\n".encode()
        with replacing(self._path) as shorter:
            shorter.write(content[: self._keep] + notice + content[-self._keep :])
        self._file.close()
        self._file = self._path.open("ab", buffering=0)
