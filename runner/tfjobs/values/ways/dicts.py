"""Keys of dicts and of objects that are used like them: `CONFIG.epochs`."""

import ast
import re
from collections.abc import Iterator

from ..flags import literal
from ..program import Module
from ..usage import Expression, Function, Usage, last_name
from .literals import NamedLiteral, assigned, is_literal, literal_way

_MAKES_A_MAPPING = re.compile(
    r"\w*[dD]ict|\w*Namespace|Munch|munchify|Box|Bunch|DotMap|HParams|CN|CfgNode|create"
)
# An assignment to one of their attributes is a step of training, and not a setting.
_NOT_CONFIGS = re.compile(
    r"(self\.)?(os|environ|plt|mpl|rcParams|logs|\w*(model|layer|optimizer)|opt)\.", re.I
)


@literal_way
def find(usage: Usage) -> Iterator[NamedLiteral]:
    for module, node in usage.live:
        for target, value in assigned(node):
            path = _path(target)
            if len(path) > 1 and path[0] in ("self", "cls") and is_literal(value):
                path = path if len(path) > 2 or _items(value) else []  # `classes` has the rest.
            is_a_key = len(path) > 1 and not _NOT_CONFIGS.match(".".join(path))
            if path and (is_a_key or _items(value)):
                yield from _within(usage, module, [p for p in path if p != "self"], value)
        if isinstance(node, ast.Return) and node.value and _items(node.value):
            if isinstance(function := usage.scope(node), Function):
                yield from _within(usage, module, [function.name], node.value)
        elif isinstance(node, ast.keyword) and node.arg == "config" and _items(node.value):
            yield from _within(usage, module, ["config"], node.value)  # As for `wandb.init`.


def _within(
    usage: Usage, module: Module, path: list[str], value: ast.expr
) -> Iterator[NamedLiteral]:
    if items := _items(value):
        for key, item in items.items():
            yield from _within(usage, module, [*path, key], item)
    elif is_literal(value):
        yield NamedLiteral(".".join(path), Expression(module, value), usage.key_reads(path[-1]))


def _path(target: ast.expr) -> list[str]:
    """Returns the names in `cfg["optim"].lr`, or nothing if one of them is computed."""
    if isinstance(target, ast.Name):
        return [target.id]
    if isinstance(target, ast.Attribute | ast.Subscript) and last_name(target):
        outer = _path(target.value)
        return outer and [*outer, last_name(target)]
    return []


def _items(node: ast.expr) -> dict[str, ast.expr]:
    """Returns the items of a mapping that is written out, as far as their keys are names."""
    pairs: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Dict):
        pairs = list(zip(map(literal, node.keys), node.values, strict=True))
    elif isinstance(node, ast.Call) and _MAKES_A_MAPPING.fullmatch(last_name(node.func)):
        pairs = [pair for argument in node.args[:1] for pair in _items(argument).items()]
        pairs += [(keyword.arg, keyword.value) for keyword in node.keywords]
    return {key: v for key, v in pairs if isinstance(key, str) and re.fullmatch(r"[\w.-]+", key)}
