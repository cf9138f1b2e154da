"""The lines of `readings.jsonl`, which only the trial that `diagnose` probes writes.

Every amount is in MiB, and is either a level or a sum since probing began. So any two readings
can be compared.
"""

from __future__ import annotations

from dataclasses import dataclass

from .sightings import Holder, SourceLine

# `diagnose` puts these variables into a trial's environment.
PROBED = "TFJOBS_PROBED"  # It takes readings.
SHORT_FITS = "TFJOBS_SHORT_FITS"  # Each of its fits stops after one epoch.


@dataclass(frozen=True)
class Account:
    """The memory that was taken less what was given back, while one of the user's lines ran."""

    line: SourceLine
    package: str
    """The library that the line had called, or the empty text."""
    heap: float
    python: float
    """The part of `heap` that is Python's objects and NumPy's arrays."""
    resident: float


@dataclass(frozen=True)
class Retracing:
    """How often calls from one line had a `tf.function` traced anew."""

    line: SourceLine
    function: str
    traces: int


@dataclass(frozen=True)
class Reading:
    """The state of memory after one step, once garbage has been collected."""

    unit: str
    """The step is an "epoch", a "round" or a "batch"."""
    step: int
    allocator: str
    resident: float
    heap: float
    """What the allocator has handed out. Where it does not tell, this is `resident`."""
    idle: float
    """What the allocator has been given back, and has not returned to the system."""
    mapped: float
    """The address space that is not the allocator's."""
    children: float
    garbage: float
    """What the probe's own collections have freed."""
    holders: list[Holder]
    accounts: list[Account]
    retracings: list[Retracing]
    keras_methods: list[str]
    """Which of "fit", "evaluate" and "predict" have run."""
    repeated_fit: str | None = None
    """For an epoch of a `fit` that a loop or a library may repeat, that call's id."""
