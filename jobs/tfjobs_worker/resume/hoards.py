"""Lists and dicts that a script fills and never reads. They are the leak, so they are not saved.

The script's text decides which those are. If it is misread, nothing goes wrong silently: what was
dropped is replaced by an object that ends the replay as soon as it is used.
"""

from __future__ import annotations

import ast
import functools
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from .. import active
from .kinds import Kind, is_users, refill

_FILLING = ("append", "extend", "insert", "update", "clear")
_SMALL_TEXT = 1000


class _Dropped:
    def _used(self, *_: Any, **__: Any) -> NoReturn:
        assert active.trial is not None
        active.trial.session.mismatch("it read from a list that seemed to be only ever filled")

    __getattr__ = __repr__ = __reduce_ex__ = __iter__ = __getitem__ = __bool__ = __eq__ = _used
    __hash__ = object.__hash__


DROPPED = _Dropped()


def _lightened(item: Any) -> Any:
    if isinstance(item, str | bytes):
        return item if len(item) < _SMALL_TEXT else DROPPED
    return item if isinstance(item, int | float | None) else DROPPED


def lightened(hoard: Any) -> Any:
    if isinstance(hoard, dict):
        return tuple((key, _lightened(item)) for key, item in hoard.items())
    return tuple(map(_lightened, hoard))


HOARD = Kind(state=lightened, restore=refill)


def hoards_of(owner: Any, state: Any) -> Iterator[Any]:
    """`state` is the owner's names and values, if it is an object of the user's that has any."""
    is_namespace = isinstance(owner, types.FunctionType | types.ModuleType | type)
    if not isinstance(state, tuple) or not is_users(owner if is_namespace else type(owner)):
        return
    named = [pair for pair in state if type(pair) is tuple and len(pair) == 2]
    if isinstance(owner, types.FunctionType):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            named += [(name, cell.cell_contents)] if cell != types.CellType() else []
    for name, value in named:
        if type(value) in (list, dict) and name in _only_filled_names():
            yield value


def _only_filled_names() -> frozenset[str]:
    return _only_filled_in_modules(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _only_filled_in_modules(_: int) -> frozenset[str]:
    modules = [m for m in list(sys.modules.values()) if isinstance(m, types.ModuleType)]
    paths = {str(module.__file__) for module in modules if is_users(module)}
    return only_filled([Path(path).read_bytes() for path in paths if path.endswith(".py")])


def only_filled(sources: list[bytes]) -> frozenset[str]:
    """The variables and attributes that start as a fresh container, and are then only added to."""
    filled: set[str] = set()
    other: set[str] = set()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trees = list(map(ast.parse, sources))
    for parent in (node for tree in trees for node in ast.walk(tree)):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else node.attr
                (filled if _only_fills(parent, node) else other).add(name)
    return frozenset(filled - other)


def _only_fills(parent: ast.AST, use: ast.expr) -> bool:
    match parent:
        case ast.Attribute(attr=method):
            return method in _FILLING
        case ast.Subscript(value=container, ctx=ast.Store()):
            return container is use
        case ast.Call(func=ast.Name(id="len")):
            return True
        case ast.AugAssign(target=target):
            return target is use
        case ast.Assign(targets=[_], value=value) | ast.AnnAssign(value=value):
            return isinstance(value, ast.List | ast.Dict) or (
                isinstance(value, ast.Call) and getattr(value.func, "id", "") in ("list", "dict")
            )
    return False
