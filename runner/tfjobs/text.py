"""Trials and metrics in a line of text."""

import json
import re
from collections.abc import Mapping
from typing import Any

from .results.goals import goal_of
from .trials import Trial

_LONGEST_VALUES = 90


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", plain)


def values_text(values: Mapping[str, Any]) -> str:
    shown = {n: v if isinstance(v, str) else json.dumps(v) for n, v in values.items()}
    text = " ".join(f"{name}={' '.join(value.split())}" for name, value in shown.items())
    return text if len(text) <= _LONGEST_VALUES else f"...{text[-_LONGEST_VALUES:]}"


def label(trial: Trial) -> str:
    repeat = f"repeat={trial.repeat}" if trial.repeat else ""
    return " ".join(filter(None, [trial.id, values_text(trial.values), repeat]))


def most_telling(names: list[str]) -> str | None:
    """Test before validation before training, and a score before a loss."""

    def rank(name: str) -> tuple[int, int]:
        phase = 0 if name.startswith("test_") else 1 if name.startswith("val_") else 2
        goal = goal_of(name)
        return (phase + 3 * (goal is None), goal != "max")

    return min(names, key=rank, default=None)


def headline_metric(metrics: Mapping[str, Any]) -> str:
    name = most_telling([name for name, value in metrics.items() if not isinstance(value, str)])
    return f"{name}={metrics[name]:.4g}" if name else ""
