"""Finding the scores in a table by its shape: one row, a history, folds, or a list of metrics.

docs/reference/scores.md lists the shapes. A table of any other raises ValueError,
since one of its rows would pass for the trial's score.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..protocol import events

# These match whole headings, in lower case and with _ for any space.
_METRIC = re.compile(r"(metric|measure|statistic|stat)s?(_name)?")
_LABEL = re.compile(r"|name|key|index|tag|unnamed:_0")
_VALUE = re.compile(r"(metric_)?(value|score|result)s?|mean|average")
_SPREAD = re.compile(r"std(_?(dev|err))?|sd|sem?|var(iance)?|ci(_?\w+)?")
_COUNTER = re.compile(r"epoch|(global_)?step|iter(ation)?|round|episode")
_REPEAT = re.compile(r"(cv_|k_?)?(fold|split|seed|rep(eat|etition)?)(_?(id|idx|index|no|num\w*))?")
_SUMMARY = re.compile(r"mean|average|avg|std|sd|median|min|max")
_MISSING = re.compile(r"|-|n/?a|#n/a|<na>|none|null")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d?\d:\d\d")


class ScoreRow(NamedTuple):
    line: int
    cells: events.Scalars


class _ScoreEntry(NamedTuple):
    """One value of a metric, with the row that says what it is a value for."""

    value: events.Scalar
    row: ScoreRow


def is_a_heading(text: str) -> bool:
    """Returns whether this is what people write above a column of metrics' names."""
    return _is(_METRIC, text) or _is(_LABEL, text)


def scores_in(rows: Sequence[ScoreRow], *, is_a_log: bool = False) -> events.Scalars:
    """Returns the scores. In a log, a later row replaces an earlier one that is like it."""
    return _Table(rows, is_a_log).scores()


def _is(kind: re.Pattern[str], text: object) -> bool:
    return isinstance(text, str) and bool(kind.fullmatch("_".join(text.lower().split())))


def _is_text(cell: object) -> bool:
    return isinstance(cell, str) and not _is(_MISSING, cell)


class _Table:
    def __init__(self, rows: Sequence[ScoreRow], is_a_log: bool) -> None:
        self._rows, self._is_a_log = rows, is_a_log
        names = list({name: None for row in rows for name in row.cells})
        cells = {name: [row.cells[name] for row in rows if name in row.cells] for name in names}
        self._texts = [name for name in names if all(isinstance(c, str) for c in cells[name])]
        splits = (n for n in self._texts if all(str(c).lower() in _SPLITS for c in cells[n]))
        self._split = next((name for name in splits if len(set(cells[name])) > 1), None)
        self._counters = sorted(
            (name for name in names if _is(_COUNTER, name)), key=lambda n: n.lower() != "epoch"
        )
        self._repeats = [n for n in names if _is(_REPEAT, n) and n != self._split and len(rows) > 1]
        self._repeats = [name for name in self._repeats if len(set(cells[name])) > 1]
        self._index = next((n for n in names[:1] if n.lower() in ("", "unnamed: 0")), None)
        others = {*self._texts, *self._repeats, self._index}
        self._numbers = [name for name in names if name not in others]
        self._label, self._values = self._long_form()

    def _long_form(self) -> tuple[str | None, dict[str, str]]:
        """Returns the column that names the metrics, if any, and each value column's prefix."""
        texts = [name for name in self._texts if name != self._split]
        numbers = [name for name in self._numbers if name not in self._counters]
        numbers = [name for name in numbers if not (_is(_SPREAD, name) or _is(_REPEAT, name))]
        value = next((name for name in numbers if _is(_VALUE, name)), None)
        label = next((name for name in texts if _is(_METRIC, name)), None)
        if label is None and numbers == [value]:
            label = next((name for name in texts if _is(_LABEL, name)), None)
        if label is not None and value:
            return label, {value: ""}
        if label is not None and numbers and all(name.lower() in _SPLITS for name in numbers):
            return label, {name: f"{_SPLITS[name.lower()]}_" for name in numbers}
        if label is not None and len({row.cells.get(label) for row in self._rows}) > 1:
            if len(numbers) != 1:
                raise ValueError(f"it has a row for each {label}; name the scores' column `value`")
            return label, {numbers[0]: ""}
        return None, {}

    def scores(self) -> events.Scalars:
        entries: dict[str, list[_ScoreEntry]] = defaultdict(list)
        for row in self._rows:
            if any(_is(_SUMMARY, row.cells.get(name)) for name in self._repeats):
                continue  # The folds' own rows give the same.
            if any(row.cells.get(name) == "" for name in self._repeats):
                raise ValueError(f"line {row.line} has no {self._repeats[0]}; give it one")
            part = "" if self._split is None else row.cells.get(self._split)
            split = _SPLITS.get(str(part).lower())
            named = {name: name for name in self._numbers}
            if self._label is not None:
                metric = row.cells.get(self._label, "")
                named = {name: f"{prefix}{metric}" for name, prefix in self._values.items()}
            for column, name in named.items():
                if column in row.cells:
                    whole = f"{split}_{name}" if split else name
                    entries[whole].append(_ScoreEntry(row.cells[column], row))
        return {
            name: self._score(name, group)
            for name, group in entries.items()
            if not all(isinstance(entry.value, str) for entry in group)
        }

    def _score(self, name: str, entries: Sequence[_ScoreEntry]) -> events.Scalar:
        """Returns the mean over the repeats of each one's last value."""
        repeats: dict[tuple[object, ...], list[_ScoreEntry]] = defaultdict(list)
        for entry in entries:
            repeats[tuple(map(entry.row.cells.get, self._repeats))].append(entry)
        # What a log has once, after its folds, is the trial's own value.
        own = repeats.get((None,) * len(self._repeats))
        finals = [self._last(name, group) for group in ([own] if own else repeats.values())]
        self._require_alike(name, finals, but=self._repeats if len(finals) > 1 else ())
        numbers = [_number(name, entry) for entry in finals]
        return numbers[0] if len(set(numbers)) == 1 else sum(numbers) / len(numbers)

    def _last(self, name: str, entries: Sequence[_ScoreEntry]) -> _ScoreEntry:
        if len(entries) == 1:
            return entries[0]
        counters = [c for c in self._counters if any(c in entry.row.cells for entry in entries)]
        if self._is_a_log:
            self._require_alike(name, () if counters else entries)
            return entries[-1]
        if not counters:
            raise _unclear(name, entries[0], entries[1])
        times = [
            [_number(c, _ScoreEntry(e.row.cells[c], e.row)) for c in counters] for e in entries
        ]
        if times[0] > times[-1]:
            entries, times = entries[::-1], times[::-1]
        for index, (before, after) in enumerate(pairwise(times)):
            if not before < after:
                raise _unclear(name, entries[index], entries[index + 1])
        # In a table of several models, `epoch` may be where each one stopped.
        steps = [after[0] - before[0] for before, after in pairwise(times)]
        if max(steps) > 1:
            self._require_alike(name, entries)
            if len(counters) == 1 and len(set(steps[1:-1])) > 1:
                raise _unclear(name, entries[0], entries[1])
        return entries[-1]

    def _require_alike(
        self, name: str, entries: Sequence[_ScoreEntry], but: Collection[str] = ()
    ) -> None:
        """Refuses rows that some text, such as a model's name, tells apart."""
        for column in self._texts:
            if column not in (*but, self._label):
                cells = ((entry.row.cells.get(column), entry) for entry in entries)
                kinds = {c: e for c, e in cells if _is_text(c) and not _TIME.match(str(c))}
                if len(kinds) > 1:
                    raise _unclear(name, *list(kinds.values())[:2])


def _number(name: str, entry: _ScoreEntry) -> float:
    if not isinstance(entry.value, str):
        return entry.value
    if _is_text(entry.value):
        raise ValueError(f"{name} is {entry.value!r} on line {entry.row.line}, which is no number")
    return math.nan  # pandas writes NaN as an empty cell, and an earlier value must not stand in.


def _unclear(name: str, first: _ScoreEntry, second: _ScoreEntry) -> ValueError:
    lines = sorted(entry.row.line for entry in (first, second))
    return ValueError(
        f"lines {lines[0]} and {lines[1]} both give {name}, and it is not clear which is the "
        "score; write one row, or number the rows in a column `epoch` (the last counts) or `fold` "
        "(the mean counts)"
    )
