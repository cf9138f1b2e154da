"""Showing a line of the trial's copy of the code without the calls that tfjobs wrapped it in."""

from __future__ import annotations

import re

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# The hook `overridden` takes the place of the user's code, so there is none within it to show.
_WRAPPER = re.compile(
    rf"__import__\(.tfjobs_worker.\)\._hook\(.(?!overridden)\w+.\)\((?:(?:{_STRING}), )*"
    r"|get_ipython\(\)\.display\("
)
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|[()]")
_POINTERS = re.compile(r" +[~^]+\s*")


def as_written(text: str) -> str:
    """Returns a traceback or a listing with each line of code as the user wrote it.

    The marks that Python puts under a line go with its wrappers, since they would point amiss.
    """
    shown, was_wrapped = [], False
    for line in text.splitlines(keepends=True):
        if not (was_wrapped and _POINTERS.fullmatch(line)):
            shown.append(_unwrapped(line))
            was_wrapped = shown[-1] != line
    return "".join(shown)


def _unwrapped(line: str) -> str:
    while wrapper := _WRAPPER.search(line):
        line = line[: wrapper.start()] + _without_closing_bracket(line[wrapper.end() :])
    return line


def _without_closing_bracket(rest: str) -> str:
    depth = 1
    for found in _STRING_OR_BRACKET.finditer(rest):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return rest[: found.start()] + rest[found.end() :]
    return rest  # The wrapped code goes on in the next line.
