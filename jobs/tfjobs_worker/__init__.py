"""Optional helpers for custom training loops. Both also work under plain `python`.

The packages below are the worker, which runs one trial.
docs/internals/architecture.md describes them.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from typing import Any

__all__ = ["log", "rounds"]


def log(*, epoch: int | None = None, **values: Any) -> None:
    """Records values. The last one of each name becomes the trial's `metric_<name>`."""
    from .resume.session import Session

    if Session.current is not None:
        Session.current.recorder.log(values, epoch)


def rounds(count: int, keep: Mapping[str, Any] | None = None) -> Iterator[int]:
    """Like `range(count)`, but the trial may move to a fresh container between two rounds.

    Loops that train or predict are found without it, so it serves for any other loop. `keep` names
    objects that the loop changes in place without naming them.
    """
    from .resume.session import Session

    if Session.current is None:
        return iter(range(count))
    from .resume.loops.rounds import Rounds

    return Rounds(count, keep or {})


def _hook(name: str) -> Any:
    """Returns a function of `run.hooks`. The host writes calls to this into trials' scripts."""
    return getattr(importlib.import_module(".run.hooks", __name__), name)


vars(_hook)["autograph_info__"] = None  # AutoGraph calls such a function as it is.
