"""Explaining an attempt that ran out of time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from tfjobs_worker.protocol import MemorySample
from tfjobs_worker.protocol.measurements.sightings import CHILD, MAIN_THREAD, Sighting, Stack

from ....core.units import format_duration
from ....scoring.leaks import slowdown
from .evidence import AttemptRecords, paragraph, path_of

_MOST_PLACES = 8
_IDLE_CPUS = 0.03
_STALLED = 5  # A step that has taken this many times the longest before it is not just slow.


def explain_timeout(evidence: AttemptRecords) -> str:
    timeout_s = evidence.request.timeout_s or 0
    last = _last_sighting(evidence.sightings, timeout_s)
    ends = [s for s in evidence.samples if s.unit and s.elapsed_s <= timeout_s]
    steps = [sample for sample in ends if sample.is_step] or ends
    silent_s = timeout_s - (steps[-1].elapsed_s if steps else 0)
    is_idle = last is not None and last.busy_cpus is not None and last.busy_cpus < _IDLE_CPUS
    longest_s = max((step.seconds for step in steps[1:] or steps), default=0)
    doing = "waiting, with no use of the CPU" if is_idle else "computing"
    is_moving = bool(steps) and silent_s <= max(_STALLED * longest_s, 1)
    if is_moving:
        state, change = _progress(steps)
    elif steps:
        state = (
            f"It had stalled: no {steps[-1].unit} had ended for {format_duration(silent_s)}, "
            f"though none before took over {format_duration(max(longest_s, 0.1))}"
        )
        state += f", and it was {doing}" if last else ""
        change = "If the work there is meant to take so long, raise the job's `timeout`"
    else:
        state = f"No epoch or round had ended{f', and it was {doing}' if last else ''}"
        change = "Raise the job's `timeout`"
    if is_idle and not is_moving:
        change = "Look at what it waits for there; a longer `timeout` helps only if that comes"
    return paragraph(
        f"it ran out of time after {format_duration(timeout_s)}",
        state,
        where_threads_stood(evidence.sightings, timeout_s),
        change,
    )


def _last_sighting(sightings: Sequence[Sighting], since_s: float) -> Sighting | None:
    """Returns the first since the time was up. Earlier ones were about memory."""
    return next((sighting for sighting in sightings if sighting.elapsed_s >= since_s), None)


def _progress(steps: Sequence[MemorySample]) -> tuple[str, str]:
    """Returns how far a trial had come that was still making progress, and what to change."""
    last = steps[-1]
    of_its_loop = [step for step in steps if step.of == last.of]
    each_s = median(step.seconds / step.count for step in of_its_loop[-5:])
    state = f"It was still making progress, at {each_s:.2g}s each {last.unit}"
    if each_s >= 10:
        state = f"It was still making progress, at {format_duration(each_s)} each {last.unit}"
    change = "Raise the job's `timeout`"
    if last.is_step and last.epoch is not None and last.epochs and last.epoch + 1 < last.epochs:
        state += f", and had finished {last.epoch + 1:,} of {last.epochs:,}"
        more_s = 1.2 * each_s * (last.epochs - last.epoch - 1)
        change += f" by about {format_duration(math.ceil(more_s))}, for that loop to finish"
    if slower := slowdown([step.seconds / step.count for step in of_its_loop]):
        state += f". The last {last.unit}s took {slower:.1f} times as long as the first"
        change = "Run `tfjobs diagnose`, since what slows a loop down is often a leak"
    return state, change


def where_threads_stood(sightings: Sequence[Sighting], since_s: float) -> str | None:
    """Returns a sentence on the threads, in which those that stood at one place are counted."""
    sighting = _last_sighting(sightings, since_s)
    if sighting is None:
        return None
    threads: dict[str, list[str]] = defaultdict(list)
    of_children = [s for later in sightings for s in later.stacks if s.thread == CHILD]
    stacks = [*(stack for stack in sighting.stacks if stack.thread != CHILD), *of_children]
    for stack in sorted(stacks, key=lambda s: (s.thread != MAIN_THREAD, not s.lines)):
        threads[_place(stack, sighting)].append(stack.thread)
    parts = [
        f"{names[0] if len(names) == 1 else f'{len(names)} threads'} stood {place}"
        for place, names in threads.items()
    ]
    if left_out := sum(map(len, list(threads.values())[_MOST_PLACES:])):
        parts[_MOST_PLACES:] = [f"{left_out} more are in the attempt's sightings.jsonl"]
    text = "; ".join(parts)
    return text[:1].upper() + text[1:]


def _place(stack: Stack, sighting: Sighting) -> str:
    parts = [f"at {path_of(stack)}"] if stack.lines else []
    if stack.inside:
        parts.append(f"inside {stack.inside}")
    elif stack.thread == MAIN_THREAD and sighting.in_native_code:
        parts.append("in native code that did not return")
    if stack.thread == MAIN_THREAD and sighting.batch:
        parts.append(f"at batch {sighting.batch.index + 1:,}")
    return ", ".join(parts) or "outside the script"
