"""How checkpoints compare and restore pandas's tables."""

from __future__ import annotations

from typing import Any

from ..resume.handler import Handler, LibraryType, constant


def _summary(array: Any) -> Any:
    import numpy as np

    from ..resume.state.spelling import array_summary

    return array_summary(np.asarray(array))


def _values(column: Any) -> Any:
    categories = getattr(column.dtype, "categories", None)
    return str(column.dtype), _summary(column), categories


def _index(index: Any) -> Any:
    return tuple(index.names), str(index.dtype), _summary(index)


def _table(table: Any) -> Any:
    columns = [table] if table.ndim == 1 else (column for _, column in table.items())
    name = table.name if table.ndim == 1 else None
    return name, table.attrs, tuple(map(_index, table.axes)), tuple(map(_values, columns))


def _restore_table(table: Any, saved: Any) -> None:
    table._update_inplace(saved)  # pandas's own way to make `inplace=True` work.
    if table.ndim == 1:
        table.name = saved.name


TYPES = {
    "pandas.core.generic.NDFrame": LibraryType(
        (Handler(_table, _restore_table, lambda table: table.copy(deep=False)),)
    ),
    "pandas.Index": LibraryType((Handler(_index),)),
    "pandas.api.extensions.ExtensionDtype": LibraryType((constant(repr),)),
}
