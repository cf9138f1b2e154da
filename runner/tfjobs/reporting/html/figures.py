"""The figures that trials showed or saved, in the form in which the report holds them."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tfjobs_worker.protocol import FIGURE_PREFIX, MIB

_MOST_FOR_A_TRIAL = 8
_MOST_ENTRIES_LOOKED_AT = 500  # A trial may write a whole data set.
_LARGEST = 2 * MIB
_KINDS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg"}
_SUFFIXES = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True)
class InlineImage:
    name: str
    address: str
    """This is a `data:` address."""


@dataclass(frozen=True)
class TrialFigures:
    images: list[InlineImage]
    total: int
    """How many were found, including those that do not fit in the report."""


class FigureBudget:
    """Gives each trial's last figures, until the report's size limit for them is reached."""

    def __init__(self, size: int = 6 * MIB) -> None:
        self._left = size

    def figures_in(self, work_dir: Path, *, with_saved: bool) -> TrialFigures:
        """Returns those of `plt.show()`, and with `with_saved` any other pictures in the folder."""
        shown = sorted(work_dir.glob(f"figures*/{FIGURE_PREFIX}*.png"))
        shown = [path for path in shown if not (path.is_symlink() or path.parent.is_symlink())]
        files = islice(_entries(work_dir), _MOST_ENTRIES_LOOKED_AT if with_saved else 0)
        saved = sorted({path for path in files if path.suffix.lower() in _SUFFIXES} - {*shown})
        room = max(_MOST_FOR_A_TRIAL // 2, _MOST_FOR_A_TRIAL - len(shown))
        chosen = [*shown, *saved[-room:]][-_MOST_FOR_A_TRIAL:]
        images = [self._image(path, work_dir) for path in reversed(chosen)]
        return TrialFigures([image for image in reversed(images) if image], len(shown) + len(saved))

    def _image(self, path: Path, work_dir: Path) -> InlineImage | None:
        with suppress(OSError):
            fits = path.is_file() and path.stat().st_size <= min(self._left, _LARGEST)
            content = path.read_bytes() if fits else b""
            for start, kind in _KINDS.items():
                if content.startswith(start):
                    self._left -= len(content)
                    address = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
                    return InlineImage(str(path.relative_to(work_dir)), address)
        return None


def _entries(work_dir: Path) -> Iterator[Path]:
    """Yields what the folder holds, nearest first. A link may lead to the user's data."""
    folders = [work_dir]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not (entry.is_symlink() or entry.name.startswith(".")):
                    folders += [Path(entry.path)] * entry.is_dir()
                    yield Path(entry.path)
