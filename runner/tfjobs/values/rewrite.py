"""Editing a trial's own copy of a Python file, so that every line keeps its number.

The file itself is changed, so that sibling modules, spawned processes and AutoGraph all see the
same value.
"""

import ast
import io
import math
import tokenize
from collections.abc import Collection
from typing import Any, NamedTuple

from tfjobs_worker.protocol.hook_calls import hook_call

Position = tuple[int, int]


class CodeEdit(NamedTuple):
    start: Position
    end: Position
    text: str
    hook: str = ""
    """If set, `text` opens a call to this hook, whose last argument is the code in between."""


def like(value: Any, default: Any) -> Any:
    """Returns the value in the type of the default, since JSON has no tuples and 1e3 is a float."""
    if isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    if type(default) is int and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def as_python(value: Any) -> str:
    """Returns a Python expression for the value."""
    if isinstance(value, float) and not math.isfinite(value):
        return f"(0.0).__class__('{value}')"  # The script may have its own `float`.
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!a}: {as_python(v)}" for key, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_python, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(f'{as_python(item)}, ' for item in value)})"
    return ascii(value)


def span(node: ast.expr | ast.stmt) -> tuple[Position, Position]:
    return (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)


def replace(node: ast.expr | ast.stmt, text: str) -> CodeEdit:
    start, end = span(node)
    line_breaks = "\n" * (end[0] - start[0] - text.count("\n"))
    return CodeEdit(start, end, f"({text}{line_breaks})" if line_breaks else text)


def append(statement: ast.stmt, text: str) -> CodeEdit:
    """Returns an edit that adds another statement to the same line."""
    _, end = span(statement)
    return CodeEdit(end, end, f"; {text}")


def wrap(node: ast.expr, hook: str, *arguments: str, quote: str = "'") -> CodeEdit:
    """Returns an edit that passes an expression through one of the worker's hooks."""
    return CodeEdit(*span(node), hook_call(hook, *arguments, quote=quote), hook)


def edited(text: str, edits: Collection[CodeEdit]) -> bytes:
    """Returns the file with the edits made, in the encoding that it declares."""
    header = io.BytesIO(text.encode("ascii", errors="replace"))
    return edited_text(text, edits).encode(tokenize.detect_encoding(header.readline)[0])


def edited_text(text: str, edits: Collection[CodeEdit]) -> str:
    replaced = [edit for edit in edits if not edit.hook]
    pieces = [(edit.start, 2, edit.end, edit.text) for edit in replaced]
    wraps = [
        edit
        for edit in edits
        if edit.hook and not any(r.start <= edit.start and edit.end <= r.end for r in replaced)
    ]
    for edit in sorted(wraps, key=lambda edit: (edit.end, edit.text), reverse=True):
        pieces += [(edit.start, 1, edit.start, edit.text), (edit.end, 0, edit.end, ")")]
    source = text.encode()  # `ast` counts columns in UTF-8 bytes.
    starts = [0, 0]
    for line in source.split(b"\n"):
        starts.append(starts[-1] + len(line) + 1)
    result, done = bytearray(), 0
    for (first, column), _, (last, end_column), new in sorted(pieces, key=lambda p: p[:2]):
        result += source[done : starts[first] + column]
        follows_a_keyword = result[-1:].isalpha() and (new[0].isalnum() or new[0] == "_")
        result += b" " * follows_a_keyword + new.encode()
        done = starts[last] + end_column
    return (result + source[done:]).decode()
