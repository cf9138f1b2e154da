"""A job's `search` key."""

import importlib.util
import reprlib
import sys
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from ..core.goals import Goal, goal_of
from .fields import CHOICES, WHOLE, Strict, ValueName

# pydantic puts these into an error's place, and `explain` takes them out again.
UNION_TAGS = ("(choices)", "(range)")


def _number(given: Any) -> Any:
    if type(given) not in (int, float) or not abs(given) <= sys.float_info.max:
        raise ValueError(f"expected a number, not {reprlib.repr(given)}")
    return given


Number = Annotated[int | float, BeforeValidator(_number)]


class Range(Strict):
    """A range of numbers. They are integers if `min`, `max` and `step` have no decimal point."""

    min: Number
    """The lowest value."""
    max: Number
    """The highest value."""
    log: bool = False
    """Draws on a logarithmic scale."""
    step: Number | None = None
    """The distance between two values."""

    @property
    def is_whole(self) -> bool:
        return not any(isinstance(number, float) for number in (self.min, self.max, self.step))

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min >= self.max:
            raise ValueError("`min` must be below `max`; a fixed value goes in `params`")
        if self.log and self.min <= 0:
            raise ValueError("a log scale needs a `min` above 0")
        if self.step is not None and (self.log or self.step <= 0):
            raise ValueError("`step` must be above 0, and cannot go with `log`")
        if self.is_whole and (self.min, self.max) == (0, 1):
            raise ValueError("write 0.0 and 1.0 for the numbers between, or [0, 1] for just these")
        return self


Entry = Annotated[
    Annotated[list[Any], CHOICES, Tag("(choices)")] | Annotated[Range, Tag("(range)")],
    Discriminator(lambda given: "(range)" if isinstance(given, dict | Range) else "(choices)"),
]


class Search(Strict):
    space: Annotated[dict[ValueName, Entry], Field(min_length=1)]
    """For each name, a list of choices or a range."""
    samples: Annotated[int, Field(ge=1), WHOLE]
    """How many settings to try. Each runs `repeats` times, and its score is their mean."""
    metric: Annotated[str, AfterValidator(lambda name: name.removeprefix("metric_"))]
    """The score to optimise: the name of a `metric_` column."""
    goal: Goal | None = None
    """Whether lower or higher is better, where the metric's name does not tell."""
    sampler: Literal["tpe", "random"] = "tpe"
    """TPE draws at random until 8 settings have ended, and then learns from the results."""
    prune: bool = False
    """Stops hopeless trials early."""

    @property
    def direction(self) -> Goal:
        goal = self.goal or goal_of(self.metric)
        if goal is None:
            raise ValueError(f'say whether {self.metric} should be low or high: "goal": "min"')
        return goal

    @property
    def epoch_metric(self) -> str:
        """The metric to prune by.

        A test score comes only at the end, so `val_` replaces `test_`.
        """
        return f"val_{self.metric[5:]}" if self.metric.startswith("test_") else self.metric

    @property
    def first_values(self) -> dict[str, Any]:
        """The first choice or the minimum of each searched value."""
        return {name: e[0] if isinstance(e, list) else e.min for name, e in self.space.items()}

    @model_validator(mode="after")
    def _check_goal_and_optuna(self) -> Self:
        if self.direction and not importlib.util.find_spec("optuna"):
            raise ValueError(
                'needs Optuna: run `pip install optuna`, or install the extra "search"'
            )
        return self
