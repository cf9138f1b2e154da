"""The lines of `memory.jsonl`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..files import read_lines


@dataclass(slots=True)
class MemorySample:
    """The supervisor takes these as time passes, and the trial at the end of each unit of work."""

    elapsed_s: float
    mib: float
    epoch: int | None = None
    epochs: int | None = None
    unit: str | None = None
    """What has just ended, if anything: an "epoch", a "round" or a "fit"."""
    of: str = ""
    """The call that an epoch belongs to, or the place of a round's loop."""
    seconds: float = 0.0
    """How long the unit took."""
    is_step: bool = False
    """Whether the unit counts towards the trial's progress, as an epoch does."""
    count: int = 1
    """How many units have ended since the last sample. Quick rounds are sampled together."""
    depth: int = 0
    """How many loops there are around a round's own."""

    def as_line(self) -> bytes:
        names = self.__slots__ if self.unit else ("elapsed_s", "mib", "epoch", "epochs")
        return json.dumps({name: getattr(self, name) for name in names}).encode() + b"\n"

    @classmethod
    def from_line(cls, line: str | bytes) -> MemorySample:
        """Raises ValueError for a damaged line."""
        try:
            return cls(**json.loads(line))
        except TypeError as error:
            raise ValueError("not a memory sample") from error


def read_samples(path: Path) -> Iterator[MemorySample]:
    return map(MemorySample.from_line, read_lines(path))
