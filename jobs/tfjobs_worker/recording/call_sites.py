"""What the user's source says about a running call: what repeats it, and what data it is given."""

from __future__ import annotations

import ast
import functools
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType

from .. import user_code
from . import places

# These call the user's code once, to start it.
_LAUNCHERS = ("absl", "click", "typer", "fire", "hydra", "gin", "sacred", "IPython")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLITS = {
    **dict.fromkeys(("train", "training", "tr", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "oof", "held", "holdout"), "val"),
    **dict.fromkeys(("test", "testing", "te", "tst"), "test"),
}


def identity() -> str:
    """Returns a text that is equal for calls that the same expressions of user code led to."""
    frames = places.users_frames()
    return places.digest([places.lines(), [_position(f.f_code, f.f_lasti) for f in frames]])


def repeaters(ignoring: Sequence[str] = ()) -> list[str]:
    """Returns an id for each loop and each library that may be running this call repeatedly."""
    found, outer = [], list[object](places.inherited)
    code = user_code.current()
    for frame in reversed(list(places.stack())):
        path = frame.f_code.co_filename
        if code.has_frame(frame):
            found += [places.digest([outer, line]) for line in _loop_lines(path, frame.f_lineno)]
            outer.append((path.rpartition("/")[2], frame.f_lineno))
        elif code.package_of(path) not in ("", *ignoring, *_LAUNCHERS):
            found.append(places.digest([outer, "library"]))
    return list(dict.fromkeys(found))


def split_of_data() -> str:
    """Returns "train", "val" or "test" if the names of the call's first two arguments say so.

    Where they are a helper's parameters, what its callers call the same objects comes first.
    """
    frame, *callers = places.users_frames()
    call = _running_call(frame)
    if call is None:
        return ""
    given = [*call.args, *(keyword.value for keyword in call.keywords)][:2]
    names = [name for argument in given for name in _names_in(argument)]
    parameters = set(frame.f_code.co_varnames[: frame.f_code.co_argcount]).intersection(names)
    if parameters:
        passed = set(map(id, places.look_up(frame, parameters).values()))
        for caller in reversed(callers):
            if splits := _splits_in(_names_passed_by(caller, passed)):
                return splits.pop() if len(splits) == 1 else ""
    splits = _splits_in(names)
    return splits.pop() if len(splits) == 1 else ""


def _names_passed_by(frame: FrameType, objects: set[int]) -> list[str]:
    call = _running_call(frame)
    given = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
    names = [argument.id for argument in given if isinstance(argument, ast.Name)]
    variables = {name: frame.f_globals.get(name) for name in names} | places.look_up(frame, names)
    return [name for name, value in variables.items() if id(value) in objects]


def _names_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Subscript) and any(
        isinstance(part, ast.Name) for part in ast.walk(node.slice)
    ):
        # The index chooses the rows: `y_train[held]` is not what the model was trained on.
        yield from _names_in(node.slice)
        return
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _names_in(child)


def _splits_in(names: list[str]) -> set[str]:
    words = (word.lower() for name in names for word in _WORDS.findall(name))
    return {_SPLITS[word] for word in words if word in _SPLITS}


def _position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """Returns the lines and columns of an instruction, or its offset where those are unknown."""
    if sys.version_info < (3, 11):
        return (offset,)
    return next(itertools.islice(code.co_positions(), offset // 2, None))


def _running_call(frame: FrameType) -> ast.Call | None:
    position = _position(frame.f_code, frame.f_lasti)
    nodes = user_code.syntax_nodes(frame.f_code.co_filename)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    if len(position) == 1:
        calls = [c for c in calls if c.lineno == frame.f_lineno and len(c.args) > 1]
    else:
        calls = [c for c in calls if (c.end_lineno, c.end_col_offset) == position[1::2]]
    return calls[0] if len(calls) == 1 else None


@functools.cache
def _loop_lines(path: str, line: int) -> list[int]:
    """Returns the first lines of the `for` and `while` statements whose body holds a line."""
    found: list[int] = []
    for node in user_code.syntax_nodes(path):
        if isinstance(node, ast.For | ast.While) and places.spans(node.body, line):
            found.append(node.lineno)
        elif isinstance(node, ast.FunctionDef) and places.spans(node.body, line):
            found = []  # The loops around a definition belong to another frame.
    return found
