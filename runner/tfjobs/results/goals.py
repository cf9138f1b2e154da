"""Whether a metric is better low or high, where its name says so."""

import re
from typing import Literal

Goal = Literal["min", "max"]

_LOW = re.compile(
    r"loss|error|entropy|divergence|perplexity|hinge|(^|_)(r?ms[l]?e|map?e|false)(_|$)"
)
_HIGH = re.compile(r"accuracy|precision|recall|reward|score|(^|_)(acc|auc|f1|r2|iou|dice)(_|$)")


def goal_of(metric: str) -> Goal | None:
    name = metric.lower()
    return "min" if _LOW.search(name) else "max" if _HIGH.search(name) else None
