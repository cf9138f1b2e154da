"""Finding the project's modules among the thousands that TensorFlow imports."""

from __future__ import annotations

import functools
import operator
import sys
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ..user_code import UserCode

_last_preloaded: str | None = None
# A script that takes one of these names, as it takes `__main__`, also takes its place in the order.
_preloaded_top_level: list[str] = []


def set_preloaded_aside() -> None:
    """Marks the loaded submodules as no project's. A fork copies each page that it looks at."""
    global _last_preloaded
    _last_preloaded = __name__
    _preloaded_top_level[:] = (name for name in sys.modules if "." not in name)
    sys.modules[__name__] = sys.modules.pop(__name__)


def _names_since_preloading() -> list[str]:
    is_later = functools.partial(operator.ne, _last_preloaded)
    while True:
        with suppress(RuntimeError):  # Another thread has imported something meanwhile.
            return list(takewhile(is_later, reversed(sys.modules)))[::-1]


def _file_of(name: str) -> Any:
    return getattr(sys.modules.get(name), "__dict__", {}).get("__file__")


def modules_of(code: UserCode) -> list[Any]:
    """Returns the user's modules, in the order of their import."""
    names = list(dict.fromkeys([*_preloaded_top_level, *_names_since_preloading()]))
    files = ((name, _file_of(name)) for name in names if "." not in name)
    installed = {name for name, file in files if file and not code.has(file)}
    others = (name for name in names if name.partition(".")[0] not in installed)
    return [sys.modules[name] for name in others if code.has(_file_of(name))]
