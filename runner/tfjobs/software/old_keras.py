"""Parts of Keras 2 that later versions lack, by which `init` chooses a TensorFlow."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..values.keras_text import OPTIMIZERS
from ..values.program import Program
from ..values.usage import Usage, last_name

# The last TensorFlow that has what a pattern matches.
_LAST_WITH = {
    "2.12": re.compile(
        r"keras\.(utils\.(np|vis|generic|data|layer)_utils|engine|layers\.(core|convolutional))\b"
        r"|(tensorflow\.)?keras\.wrappers\.scikit_learn"
    ),
    "2.15": re.compile(
        r"tensorflow_addons|keras\.preprocessing\.(text|image\.ImageDataGenerator)\b"
        r"|(tensorflow\.)?keras\.layers\.experimental"
        r"|(fit|evaluate|predict)_generator\(\)|\w+\(lr=\)"
    ),
}


class OldUse(NamedTuple):
    last_version: str
    name: str
    place: str


def keras_2_use(program: Program) -> OldUse | None:
    """Returns the use that needs the oldest TensorFlow, or None if the newest may do."""
    live = Usage(program).live
    own = {node.name for _, node in live if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    uses = (
        OldUse(version, found[0], module.place(node))
        for module, node in live
        for name in _names_used(node, own)
        for version, pattern in _LAST_WITH.items()
        if (found := pattern.match(name))
    )
    return min(uses, key=lambda use: use.last_version, default=None)


def _names_used(node: ast.AST, own: set[str]) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=str(module), names=names, level=0):
            yield from (f"{module}.{alias.name}" for alias in names)
        case ast.Call(func=function, keywords=keywords) if last_name(function) not in own:
            name = last_name(function)
            has_lr = name in OPTIMIZERS and any(keyword.arg == "lr" for keyword in keywords)
            if has_lr and not re.search(r"\boptim\.", ast.unparse(function)):  # That is PyTorch.
                yield f"{name}(lr=)"
            elif isinstance(function, ast.Attribute):
                yield f"{name}()"
