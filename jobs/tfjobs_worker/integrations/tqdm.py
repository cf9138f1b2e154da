"""How checkpoints restore tqdm's progress bars."""

from __future__ import annotations

from typing import Any

from ..resume.errors import NotUnderstood
from ..resume.handler import Handler, LibraryType, constant


def _bar_source(bar: Any) -> Any:
    source = getattr(bar, "iterable", None)
    return None if getattr(source, "gi_running", False) else source  # That is the loop itself.


def _new_bar(cls: type, count: Any, total: Any, is_closed: bool) -> Any:
    bar = cls(initial=count, total=total, disable=is_closed)
    bar.n = count
    return bar


def _recreate_bar(bar: Any) -> Any:
    if _bar_source(bar) is not None and not bar.disable:
        raise NotUnderstood(bar, "which it began while training")
    return _new_bar, (type(bar), bar.n, bar.total, bar.disable)


TYPES = {
    "tqdm.std.tqdm": LibraryType(
        (
            constant(_bar_source),
            Handler(lambda bar: bar.n, lambda bar, n: setattr(bar, "n", n), may_differ=True),
        ),
        recreate=_recreate_bar,
    ),
}
