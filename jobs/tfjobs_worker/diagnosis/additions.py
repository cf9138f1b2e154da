"""Finding, in the user's source, the statements that make a variable or an attribute larger."""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator

from ..protocol.measurements.sightings import SourceLine
from ..user_code import last_name, syntax_nodes
from .project import ProjectSource

_ADDING_METHODS = {
    *("append", "appendleft", "extend", "extendleft", "insert"),
    *("add", "update", "setdefault", "put", "put_nowait", "write"),
}
_MOST_LINES = 30


def lines_that_add_to(project: ProjectSource, holder: str) -> list[SourceLine]:
    """Goes by the last part of the name alone, so `self.seen.add(x)` adds to `agent.seen`."""
    paths = dict.fromkeys(str(module.__file__) for module in project.modules())
    name = holder.rpartition(".")[2]
    found = [(path, line) for path in paths for line in sorted(_additions(path).get(name, ()))]
    return [project.source_line(path, line) for path, line in found[:_MOST_LINES]]


@functools.cache
def _additions(path: str) -> dict[str, set[int]]:
    lines = defaultdict(set)
    for node in syntax_nodes(path):
        for name in filter(None, _names_enlarged_by(node)):
            lines[name].add(getattr(node, "lineno", 0))
    return lines


def _names_enlarged_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _ADDING_METHODS:
            yield _container_name(target)
        case ast.AugAssign(target=target):
            yield _container_name(target)
        case ast.Assign(targets=targets, value=value):
            read = {_container_name(part) for part in ast.walk(value)}
            for target in targets:  # As in `cache[key] = x`, or `rows = concatenate([rows, x])`.
                if isinstance(target, ast.Subscript) or _container_name(target) in read:
                    yield _container_name(target)
        case ast.FunctionDef(name=name, decorator_list=decorators):
            if any("cache" in ast.unparse(decorator) for decorator in decorators):
                yield name


def _container_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return last_name(node)
