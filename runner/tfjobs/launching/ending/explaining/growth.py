"""Telling how an attempt's memory came to its limit: by a climb or by a jump, and how fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from tfjobs_worker.protocol import MIB, MemorySample
from tfjobs_worker.protocol.measurements.sightings import Batch, Sighting

from ....core.groups import grouped
from .evidence import AttemptRecords

# These are shares of the limit.
_NOTICEABLE = 0.04
_LARGE = 0.25

_SUPERVISOR_MIB = 48  # In a container, the supervisor takes about this much of the limit.
_SUDDEN_S = 10.0  # One call that takes a large share in less time than this is a jump.
_SUDDEN_IN_A_CHILD_S = 0.25  # A child is not asked where it stands, so only speed tells.


@dataclass(frozen=True)
class StepClimb:
    """Memory rose from each epoch, round or fit to the next."""

    unit: str
    mib_per_step: float
    steps: int
    loop: str
    """The place of the loop, if the steps are its rounds."""


@dataclass(frozen=True)
class BatchClimb:
    """Memory rose from batch to batch within one epoch, `evaluate` or `predict`."""

    mib_per_batch: float
    mib_per_s: float
    last: Batch


@dataclass(frozen=True)
class Climb:
    """Memory rose gradually, and not with any loop that was measured."""

    from_mib: float
    mib_per_s: float
    in_one_call: bool


@dataclass(frozen=True)
class Jump:
    from_mib: float | None
    """It is None if the attempt ended before its first sample."""
    within_s: float


Growth = StepClimb | BatchClimb | Climb | Jump


def growth_of(evidence: AttemptRecords) -> Growth:
    limit = evidence.request.memory_limit / MIB
    told = [sighting for sighting in evidence.sightings if not sighting.in_native_code]
    ends = [sample for sample in evidence.samples if sample.unit]
    since_last_end = [s for s in told if not ends or s.elapsed_s > ends[-1].elapsed_s]
    by_step, by_batch = _by_step(ends, limit), _by_batch(since_last_end)
    # One long call can also be what a single, late sighting follows.
    gradual = [b for a, b in pairwise(told) if b.mib - a.mib < _LARGE * limit]
    is_gradual = len(gradual) >= 2 and _leads_to_the_limit(gradual, evidence, limit)
    if by_batch and is_gradual and (not by_step or len(since_last_end) > 2):
        return by_batch
    if by_step:
        return by_step
    if is_gradual:
        first, last = told[0], gradual[-1]
        return Climb(first.mib, _rate(first, last), in_one_call=False)
    return _last_rise(evidence, limit)


def _leads_to_the_limit(climb: Sequence[Sighting], evidence: AttemptRecords, limit: float) -> bool:
    """Tells whether the climb, carried on for the last seconds, leaves no need for a jump."""
    end_s = max([climb[-1].elapsed_s, *(sample.elapsed_s for sample in evidence.samples)])
    unseen_s = end_s - climb[-1].elapsed_s
    unseen = _rate(climb[0], climb[-1]) * unseen_s if unseen_s < _SUDDEN_S / 2 else 0
    return limit - climb[-1].mib - unseen < _LARGE * limit + _SUPERVISOR_MIB


def _rate(first: Sighting, last: Sighting) -> float:
    return (last.mib - first.mib) / max(last.elapsed_s - first.elapsed_s, 1e-3)


def _by_step(ends: Sequence[MemorySample], limit: float) -> StepClimb | None:
    """Returns the climb of the outermost loop whose growth accounts for reaching the limit."""
    series = grouped(ends, lambda end: (end.unit, end.of if end.unit == "round" else ""))

    def outermost_first(marks: list[MemorySample]) -> tuple[bool, int, int]:
        first = marks[0]
        is_inner = first.unit == "round" and not first.is_step
        return is_inner, ("round", "fit", "epoch").index(str(first.unit)), first.depth

    for marks in sorted((found for found in series.values() if found[1:]), key=outermost_first):
        first, *later = marks[1:] if marks[2:] else marks  # The first step is warm-up.
        grown, last = later[-1].mib - first.mib, later[-1]
        reaches_the_limit = limit - last.mib < max(2 * grown / len(later), _LARGE * limit)
        if grown > _NOTICEABLE * limit and reaches_the_limit:
            rate = grown / sum(mark.count for mark in later)
            loop = last.of if last.unit == "round" else ""
            return StepClimb(str(last.unit), rate, sum(mark.count for mark in marks), loop)
    return None


def _by_batch(sightings: Sequence[Sighting]) -> BatchClimb | None:
    run: list[tuple[Sighting, Batch]] = []
    for sighting in sightings:
        if (batch := sighting.batch) is None:
            run = []
            continue
        if run and (run[-1][1].method != batch.method or run[-1][1].index > batch.index):
            run = []
        run.append((sighting, batch))
    run = [found for found in run if found[1].index > 0]  # The first batch builds the graph.
    if len(run) < 2 or run[0][1].index == run[-1][1].index:
        return None
    (first, begin), (last, end) = run[0], run[-1]
    return BatchClimb((last.mib - first.mib) / (end.index - begin.index), _rate(first, last), end)


def _last_rise(evidence: AttemptRecords, limit: float) -> Climb | Jump:
    """Goes back from the end to where memory began to rise as fast as it finally did."""
    seen = sorted((s.elapsed_s, s.mib) for s in evidence.samples)
    end_s = max([0.0, *(at for at, _ in seen), *(s.elapsed_s for s in evidence.sightings)])
    lower = [(at, mib) for at, mib in seen if mib < (1 - _LARGE) * limit and at < end_s]
    if not lower:
        return Jump(None, end_s)
    began_s, from_mib = lower.pop()
    rate = (limit - from_mib) / (end_s - began_s)
    while lower and from_mib - lower[-1][1] > rate / 2 * (began_s - lower[-1][0]):
        began_s, from_mib = lower.pop()
    in_a_child = any(s.children_mib > s.mib / 2 for s in evidence.sightings[-3:])
    if _LARGE * limit / rate < (_SUDDEN_IN_A_CHILD_S if in_a_child else _SUDDEN_S):
        return Jump(from_mib, end_s - began_s)
    # It may have stood high for long, and then have needed only a little more.
    steady = [(at, mib) for at, mib in seen if at < end_s - _SUDDEN_S]
    if len(steady) > 2 and steady[-1][1] - steady[len(steady) // 2][1] < _NOTICEABLE * limit / 4:
        return Jump(steady[-1][1], end_s - steady[-1][0])
    in_one_call = bool(evidence.sightings) and all(s.in_native_code for s in evidence.sightings)
    return Climb(from_mib, (limit - from_mib) / (end_s - began_s), in_one_call and not in_a_child)
