"""The folder that an attempt's programs share, and how one of them sees another end."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path


class SharedFolder:
    def __init__(self, root: Path) -> None:
        self.inputs = root / "inputs"
        self.order = root / "order"
        self.received = root / "received.json"
        self.outgoing = root / "outgoing"
        self._lock = root / "running"

    def hold_the_lock(self) -> None:
        """Takes a lock that the kernel releases once the attempt's processes have ended."""
        unnamed = self._lock.with_suffix(".new")
        descriptor = os.open(unnamed, os.O_RDONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.set_inheritable(descriptor, True)
        unnamed.rename(self._lock)

    @property
    def has_begun(self) -> bool:
        return self._lock.exists()

    def wait_for_the_end(self) -> None:
        with self._lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
