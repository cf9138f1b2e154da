"""The time by which a launch is to end, given as a time of day or as a duration."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from datetime import time as time_of_day

from .errors import UsageError
from .units import parse_duration


@dataclass(frozen=True)
class Deadline:
    """A reading of a clock. A duration is kept by one that nobody can set."""

    at: float
    clock: Callable[[], float]

    @classmethod
    def parse(cls, text: str) -> "Deadline":
        """Returns the deadline that the text means now. Raises UsageError if it means none."""
        with suppress(ValueError):
            return cls(time.monotonic() + parse_duration(text), time.monotonic)
        # A bare number could as well be meant as hours or seconds.
        if isinstance(text, str) and not text.strip().isdecimal() and (at := parse_time(text)):
            return cls(next_occurrence(at, time.time()), time.time)
        raise UsageError(
            f"the deadline is a time such as 06:00 or 6am, or a duration such as 4h: {text!r}"
        )

    @property
    def left_s(self) -> float:
        return self.at - self.clock()

    @property
    def timestamp(self) -> float:
        """The deadline in seconds since 1970, which another machine can compare with its clock."""
        return self.at if self.clock is time.time else time.time() + self.left_s

    @property
    def local(self) -> datetime:
        return datetime.fromtimestamp(round(self.timestamp)).astimezone()


def parse_time(text: str) -> time_of_day | None:
    """Returns a time of day such as "02:30", "14" or "6:15pm", or None for any other text."""
    found = re.fullmatch(r"(\d{1,2})(?::(\d\d))?\s*([ap]m)?", text.strip().lower())
    if not found or int(found[2] or 0) >= 60 or int(found[1]) >= (13 if found[3] else 24):
        return None
    hour = int(found[1]) % 12 + 12 * (found[3] == "pm") if found[3] else int(found[1])
    return time_of_day(hour, int(found[2] or 0))


def next_occurrence(at: time_of_day, now: float) -> float:
    """Returns when the local clock next shows this time.

    A time that daylight saving skips comes when it would have come without the change.
    """
    moments = []
    for days in (0, 1):
        local = datetime.combine(date.fromtimestamp(now) + timedelta(days), at)
        # The second differs where clocks go back, so that the time comes twice.
        moments += [local.timestamp(), max(local.timestamp(), local.replace(fold=1).timestamp())]
    return min(moment for moment in moments if moment > now)
