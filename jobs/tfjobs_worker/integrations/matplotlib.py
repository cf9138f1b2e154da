"""Keeping the figures that `plt.show()` would show, and noticing drawings lost in a restart."""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..patching import patch
from ..protocol import FIGURE_PREFIX, MIB
from ..recording.counters import counters
from ..recording.recorder import Recorder
from ..resume.handler import Handler, LibraryType
from ..resume.session import Session
from .imports import after_import

# Until the trial ends they are hidden, since the script may make or empty `figures` itself.
_UNTIL_THE_END = ".tfjobs-figures"
_KEPT_AT_EACH_END = 20
_LONGEST_SIDE = 1600  # pixels
_LARGEST_FILE = MIB


def install(session: Session) -> None:
    folder = Path(session.request.work_dir, _UNTIL_THE_END)
    after_import("matplotlib.pyplot", _FigureSaver(session.recorder, folder).replace_show)


def publish(work_dir: Path) -> list[Path]:
    """Moves the figures of a trial that has ended into `figures/`, and returns their paths."""
    hidden, folder = work_dir / _UNTIL_THE_END, work_dir / "figures"
    if folder.is_symlink() or folder.is_file():  # A link leads to a folder that trials share.
        folder = work_dir / "figures-shown"
    published = []
    with suppress(OSError):
        for name in os.listdir(hidden):
            folder.mkdir(exist_ok=True)
            published.append((hidden / name).replace(folder / name))
        hidden.rmdir()
    return published


class _FigureSaver:
    def __init__(self, recorder: Recorder, folder: Path) -> None:
        self._recorder, self._folder = recorder, folder
        self._last_closed: Any = None

    def replace_show(self, pyplot: Any) -> None:
        @patch(pyplot, "show")
        def show(*args: Any, block: bool | None = None, **kwargs: Any) -> None:
            if sys._getframe(1).f_globals is vars(pyplot):
                return  # `plt.pause` shows the frames of an animation.
            managers = pyplot._pylab_helpers.Gcf.get_all_fig_managers()
            for manager in sorted(managers, key=lambda manager: manager.num):
                self._keep(manager.canvas.figure)
            # A window would be closed now, so that the next plot begins on a new figure.
            if pyplot.get_fignums() and (block or (block is None and not pyplot.isinteractive())):
                self._last_closed = pyplot.gcf()
                pyplot.close("all")

        @patch(pyplot, "savefig")
        def save_even_after_show(*args: Any, **kwargs: Any) -> Any:
            if self._last_closed is None or pyplot.get_fignums():
                return save_even_after_show.original(*args, **kwargs)
            return self._last_closed.savefig(*args, **kwargs)

    def _keep(self, figure: Any) -> None:
        counters["figures"] += 1
        number = counters["figures"]
        try:
            self._folder.mkdir(exist_ok=True)
            self._path(number).write_bytes(_as_png(figure))
        except Exception as error:  # A figure that cannot be drawn must not end the trial.
            self._recorder.note(
                "figure-failed", f"a figure could not be drawn ({type(error).__name__})."
            )
        if number > 2 * _KEPT_AT_EACH_END:
            self._path(number - _KEPT_AT_EACH_END).unlink(missing_ok=True)
        if number == 2 * _KEPT_AT_EACH_END + 1:
            self._recorder.note(
                "figures-dropped",
                f"of the figures shown, only the first and last {_KEPT_AT_EACH_END} are kept.",
            )

    def _path(self, number: int) -> Path:
        process = "" if self._recorder.in_main_process else f"-{os.getpid()}"
        return self._folder / f"{FIGURE_PREFIX}{number:04}{process}.png"


def _as_png(figure: Any) -> bytes:
    dpi = min(figure.dpi, _LONGEST_SIDE / max(figure.get_size_inches()))
    while True:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=dpi, bbox_inches="tight")
        if image.tell() <= _LARGEST_FILE:
            return image.getvalue()
        dpi *= 0.7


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


TYPES = {"matplotlib.artist.Artist": LibraryType((Handler(_drawings, note_lost_drawings),))}
