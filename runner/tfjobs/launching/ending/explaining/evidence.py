"""What an attempt left behind that can explain its end, and how its lines are quoted."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfjobs_worker.protocol import MemorySample, Request
from tfjobs_worker.protocol.measurements.sightings import Sighting, SourceLine, Stack

from ....scoring.facts import Facts
from ....store.serialization import load_lines


@dataclass(frozen=True)
class AttemptRecords:
    request: Request
    facts: Facts
    samples: Sequence[MemorySample]
    sightings: Sequence[Sighting]


def read_sightings(path: Path) -> list[Sighting]:
    """Returns none if the file is damaged, since no result depends on it."""
    try:
        return load_lines(path, Sighting)
    except (OSError, ValueError):
        return []


def quoted(line: SourceLine) -> str:
    return f"{line.place} (`{line.text}`)" if line.text else line.place


def path_of(stack: Stack) -> str:
    """Returns the innermost of the user's lines, and the nearest of those that led to it."""
    innermost, *callers = dict.fromkeys(stack.lines)
    return ", called from ".join([quoted(innermost), *(line.place for line in callers[:3])])


def paragraph(*sentences: str | None) -> str:
    return " ".join(f"{sentence.rstrip('.')}." for sentence in sentences if sentence)
