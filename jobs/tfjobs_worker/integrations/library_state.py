"""How to read and restore the objects of pandas, h5py, tqdm and matplotlib."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..resume.errors import NotUnderstood
from ..resume.handler import Handler, LibraryType, constant
from ..resume.session import Session
from ..resume.state.spelling import array_summary


def _values(column: Any) -> Any:
    categories = getattr(column.dtype, "categories", None)
    return str(column.dtype), array_summary(np.asarray(column)), categories


def _index(index: Any) -> Any:
    return tuple(index.names), str(index.dtype), array_summary(np.asarray(index))


def _table(table: Any) -> Any:
    columns = [table] if table.ndim == 1 else (column for _, column in table.items())
    name = table.name if table.ndim == 1 else None
    return name, table.attrs, tuple(map(_index, table.axes)), tuple(map(_values, columns))


def _restore_table(table: Any, saved: Any) -> None:
    table._update_inplace(saved)  # pandas's own way to make `inplace=True` work.
    if table.ndim == 1:
        table.name = saved.name


def _hdf5_source(node: Any) -> Any:
    if node and node.file.mode != "r":
        raise NotUnderstood(node, "whose file is open for writing")
    return bool(node) and (node.file.filename, node.name)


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


def _drawings(artist: Any) -> int:
    """Counts what has been drawn. Axes are left out, since they make their ticks when shown."""
    inner = [*getattr(artist, "_localaxes", ()), *getattr(artist, "_children", ())]
    return 1 + len(getattr(artist, "_xorig", ())) + sum(map(_drawings, inner))


def open_drawings() -> int:
    """Counts what has been drawn on the figure that `plt.plot` would draw on."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    return _drawings(pyplot.gcf()) if pyplot and pyplot.get_fignums() else 0


def all_open_drawings() -> int:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else ()
    return sum(_drawings(manager.canvas.figure) for manager in managers)


def note_lost_drawings(*_: Any) -> None:
    assert Session.current is not None
    Session.current.recorder.note(
        "figure-incomplete",
        "after a restart, a figure that was still open lacks what training had drawn on it. "
        "Draw each figure whole, from numbers that the script keeps.",
    )


LIBRARY_TYPES = {
    "pandas.core.generic.NDFrame": LibraryType(
        (Handler(_table, _restore_table, lambda table: table.copy(deep=False)),)
    ),
    "pandas.Index": LibraryType((Handler(_index),)),
    "pandas.api.extensions.ExtensionDtype": LibraryType((constant(repr),)),
    "h5py.HLObject": LibraryType((constant(_hdf5_source),)),
    "tqdm.std.tqdm": LibraryType(
        (
            constant(_bar_source),
            Handler(lambda bar: bar.n, lambda bar, n: setattr(bar, "n", n), may_differ=True),
        ),
        recreate=_recreate_bar,
    ),
    "matplotlib.artist.Artist": LibraryType((Handler(_drawings, note_lost_drawings),)),
}
