"""When to checkpoint and when to recycle. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from ..protocol import MIB, Request

_CHECKPOINT_EVERY_S = 60.0
_CHECKPOINT_COST_SHARE = 0.01
_COST_SHARE_AT_RISK = 0.2
_USABLE_SHARE = 0.9  # The rest of the limit keeps TensorFlow's own code in the file cache.
_SUPERVISOR = 48 * MIB
_WORTH_GIVING_BACK = 0.02


def would_overflow(levels: Sequence[int], recent_peak: int, limit: int) -> bool:
    """Tells whether the next step may not fit, given the memory before and after each step."""
    if len(levels) < 2:
        return False
    recent = levels[-6:] if len(levels) == 2 else levels[1:][-6:]  # The first step is warm-up.
    growth = max(levels[-1] - levels[-2], (recent[-1] - recent[0]) / (len(recent) - 1), 0)
    return recent_peak + 1.5 * growth > _USABLE_SHARE * limit - _SUPERVISOR


def has_grown(levels: Sequence[int], limit: int) -> bool:
    """Tells whether a fresh process would be smaller. A large but steady trial would not be."""
    return len(levels) > 2 and is_worth_giving_back(levels[-1] - levels[1], limit)


def is_worth_giving_back(growth: int, limit: int) -> bool:
    return growth > _WORTH_GIVING_BACK * limit


def should_recycle(request: Request, steps: int, levels: Sequence[int], recent_peak: int) -> bool:
    """`steps` counts the epochs and rounds that this process has trained."""
    if request.recycle_every is not None and steps >= request.recycle_every:
        return True
    limit = request.memory_limit
    if request.recycle_above is not None and recent_peak > request.recycle_above:
        return has_grown(levels, limit)
    return is_nearly_full(request, levels, recent_peak)


def is_nearly_full(request: Request, levels: Sequence[int], recent_peak: int) -> bool:
    """Tells whether only a fresh process can keep the next step within the limit."""
    limit = request.memory_limit
    full = would_overflow(levels, recent_peak, limit) and has_grown(levels, limit)
    return request.recycle_when_full and full


def checkpoint_interval(request: Request, last_cost_s: float) -> float:
    if request.checkpoint_every_s is not None:
        return request.checkpoint_every_s
    return max(_CHECKPOINT_EVERY_S, last_cost_s / _CHECKPOINT_COST_SHARE)


def deadline_calls_for_a_checkpoint(left_s: float, age_s: float, last_cost_s: float) -> bool:
    """Has checkpoints come closer together towards a deadline, so that little is lost at it.

    The last one is at least a step old, so one is taken before any step that may not end in time.
    """
    return 2 * age_s + last_cost_s >= left_s and age_s * _COST_SHARE_AT_RISK >= last_cost_s


def should_checkpoint(
    request: Request, levels: Sequence[int], recent_peak: int, age_s: float, last_cost_s: float
) -> bool:
    interval = checkpoint_interval(request, last_cost_s)
    limit = request.memory_limit
    at_risk = would_overflow(levels, recent_peak, limit) and (
        len(levels) == 2 or has_grown(levels, limit)
    )
    return age_s >= interval or (at_risk and age_s * _COST_SHARE_AT_RISK >= last_cost_s)
