"""The lines of `sightings.jsonl`: where a trial stood as its memory or its time ran out.

A trial that stays under half of its memory limit and ends in time has no such file.
"""

from __future__ import annotations

from dataclasses import dataclass, field

MAIN_THREAD = "the main thread"
CHILD = "a child process"
RUNNING_THREAD = "a running thread"  # It was dumped because it was running while memory rose.


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's code."""

    place: str
    """It is `train.py:7`, or a notebook's cell and line."""
    text: str
    path: str
    number: int
    """It counts within the file, which for a notebook is the script of all its cells."""


@dataclass(frozen=True)
class Stack:
    """Where one thread stood."""

    thread: str
    lines: list[SourceLine]
    """The user's lines, innermost first."""
    inside: str = ""
    """The library function that was running, if the innermost frame is not the user's."""


@dataclass(frozen=True)
class Holder:
    """A variable or an attribute in the user's code, and the memory that it keeps alive."""

    name: str
    mib: float
    """It is estimated from a sample of a large container's items."""
    handles: float = 0
    """How many graphs, variables and the like it keeps, whose memory cannot be seen from Python."""
    added_at: list[SourceLine] = field(default_factory=list)
    """The statements that add to something of that name."""


@dataclass(frozen=True)
class Batch:
    """How far a running `fit`, `evaluate` or `predict` had come."""

    method: str
    epoch: int | None
    index: int


@dataclass(frozen=True)
class Sighting:
    elapsed_s: float
    mib: float
    stacks: list[Stack]
    in_native_code: bool = False
    """The stacks were dumped without waiting for Python to run, so nothing else is known."""
    children_mib: float = 0
    """The part of `mib` that the trial's child processes had."""
    busy_cpus: float | None = None
    """How many cores the trial kept busy just before its time was up."""
    batch: Batch | None = None
    holders: list[Holder] | None = None
    """They are None if the script's variables were not looked at."""
