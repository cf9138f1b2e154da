"""Reading a CSV file of scores into rows of numbers and text, each cell under its column's name."""

from __future__ import annotations

import csv
import io
import re

from .patterns import number_in
from .score_table import ScoreRow, is_a_heading

_Line = tuple[int, list[str]]
# The comma comes last, since it may be the decimal mark in a file that has one of the others.
_DELIMITERS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?\s*%?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# These are numbers to a person. To leave one out as text would hide a score.
_MEANT_AS_A_NUMBER = re.compile(
    r"[-+\u2212]?\d+([,.'\u2019\s]\d+)*(e[-+]?\d+)?\s*(%|%?\s*(\u00b1|\+/?-|\()\s*[\d.,]+.*)?", re.I
)
_IN_BRACKETS = re.compile(r"\([\d.,]+\)")  # A spreadsheet writes a negative number so.
_NAMES_A_SCORE = re.compile(r"acc|auc|loss|err|f1|r2|m[as]e|precision|recall|score|value", re.I)
_VERSION = re.compile(r"\d+(\.\d+){2,}")


def read(text: str) -> list[ScoreRow]:
    """Returns the rows below the header. Raises ValueError if they do not form one table."""
    delimiter, lines = _split(text)
    if not lines:
        raise ValueError("it is empty")
    width = len(lines[0][1])
    for number, cells in lines:
        if len(cells) != width:
            raise ValueError(
                f"line {number} has {len(cells)} cells, and line {lines[0][0]} has {width}; "
                "write a row of names, and below it only rows of as many values"
            )
    used = [index for index in range(width) if any(cells[index] for _, cells in lines)]
    lines = [(number, [cells[index] for index in used]) for number, cells in lines]
    names = _names(lines)
    if names is None:
        names = ["metric", "value"]
    else:  # A script that appends may write its header each time.
        lines = [line for line in lines if line[1] != lines[0][1]]
    if not lines:
        raise ValueError("it has a row of names, but no row of values")
    has_points = any("." in c and number_in(c) is not None for _, cells in lines for c in cells)
    decimal_comma = delimiter != "," and not has_points
    return [
        ScoreRow(
            number, {n: _value(c, number, decimal_comma) for n, c in zip(names, cells, strict=True)}
        )
        for number, cells in lines
    ]


def _split(text: str) -> tuple[str, list[_Line]]:
    """Returns the first delimiter that divides the first line, and the lines that are not blank."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        every = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        lines = (line for line in every if any(line[1]))
        first = next(lines, None)
        if first and (len(first[1]) > 1 or delimiter == _DELIMITERS[-1]):
            return delimiter, [first, *lines]
    return "", []


def _names(lines: list[_Line]) -> list[str] | None:
    """Returns the columns' names, or None if the first line is already a name and its value."""
    (number, (start, *rest)), *others = lines
    names = [start.lstrip("# "), *rest]  # NumPy writes its header as a comment.
    # pandas calls a column with no name 0.
    if len(names) == 2 and names[1] == "0" and is_a_heading(names[0]):
        return [names[0], "value"]
    is_a_number = [number_in(n) is not None or bool(_MEANT_AS_A_NUMBER.fullmatch(n)) for n in names]
    if is_a_number == [False, True]:
        return None
    # Only the words tell `model,cnn` above `auc,0.9` from `model,auc` above `cnn,0.9`.
    heads_no_score = len(rest) == 1 and not (is_a_heading(start) or _NAMES_A_SCORE.search(rest[0]))
    if heads_no_score and any(_NAMES_A_SCORE.search(cells[0]) for _, cells in others):
        return None
    if any(is_a_number) or not all(rest):
        raise ValueError(f"line {number} does not name each column; begin with a row of names")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"line {number} names two columns {twice!r}; rename one")
    return names


def _value(cell: str, line: int, decimal_comma: bool) -> float | str:
    if decimal_comma and _DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell):
        cell = cell.replace(",", ".")
    number = number_in(cell)
    is_unclear = number is None and _MEANT_AS_A_NUMBER.fullmatch(cell)
    if (is_unclear and not _VERSION.fullmatch(cell)) or _IN_BRACKETS.fullmatch(cell):
        raise ValueError(f"{cell!r} on line {line} is not one plain number; write it as in 1234.5")
    return cell if number is None else number
