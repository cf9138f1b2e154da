"""Decides how good a trial must be not to be pruned.

This is successive halving: at each rung, only the best third of the trials go on.
"""

import math
from bisect import insort
from collections.abc import Sequence

_RUNGS = (8, 4, 2)  # A trial is judged after an eighth, a quarter and half of the epochs.
_FEWEST_TO_COMPARE = 3


class Rungs:
    """Ranks the curves of finished trials at each rung, as they come in."""

    def __init__(self, goal: str) -> None:
        self._sign = 1 if goal == "max" else -1
        self._curves: dict[str, Sequence[float]] = {}  # By trial id.
        self._longest = 0
        self._ranked: dict[int, list[float]] = {}  # By rung: each curve's best so far, rising.

    def set(self, trial_id: str, curve: Sequence[float]) -> None:
        """Takes a trial's curve, which is empty while it has no result."""
        if self._curves.get(trial_id, ()) is curve:
            return
        if self._curves.pop(trial_id, None):
            self._longest = max(map(len, self._curves.values()), default=0)
            self._ranked.clear()
        if curve:
            self._curves[trial_id], self._longest = curve, max(self._longest, len(curve))
            for rung, ranked in self._ranked.items():
                self._rank(curve, rung, ranked)

    def thresholds(self) -> list[tuple[int, float]]:
        """Returns pairs of a number of epochs and the value that a trial must reach by then."""
        rungs = sorted({max(1, self._longest // share) for share in _RUNGS} - {self._longest})
        if rungs != list(self._ranked):
            self._ranked = {rung: [] for rung in rungs}
            for rung, ranked in self._ranked.items():
                for curve in self._curves.values():
                    self._rank(curve, rung, ranked)
        return [
            (rung, self._sign * ranked[-1 - (len(ranked) - 1) // 3])
            for rung, ranked in self._ranked.items()
            if len(ranked) >= _FEWEST_TO_COMPARE
        ]

    def _rank(self, curve: Sequence[float], rung: int, ranked: list[float]) -> None:
        so_far = [self._sign * value for value in curve[:rung] if math.isfinite(value)]
        if so_far and len(curve) >= rung:
            insort(ranked, max(so_far))
