"""Which folders hold installed software, and so nothing of the project.

Nearly all of a trial's calls on paths go there, so passing over them keeps tracking cheap.
"""

from __future__ import annotations

import functools
import os
import sys
from contextlib import suppress


@functools.cache
def installed_folders(work_dir: str, project_root: str) -> tuple[str, ...]:
    """Returns those of Python's own library and of its packages, each with a slash at its end."""
    tops = tuple(_as_folder(top) for top in (work_dir, project_root) if top)
    library = os.path.dirname(os.__file__)
    folders = [library, *(path for path in sys.path if path.endswith("-packages"))]
    folders = [folder for folder in folders if os.path.isabs(folder)]
    for folder in folders:
        if any(top.startswith(_as_folder(folder)) for top in tops):
            return ()
        with suppress(OSError), os.scandir(folder) as entries:
            # Some tools install a package in editable mode as a link.
            if any(e.is_symlink() and _as_folder(e.path).startswith(tops) for e in entries):
                return ()

    def is_copied(folder: str) -> bool:
        """A virtual environment within the project is not, but a folder of its own modules is."""
        places = (_as_folder(folder)[len(t) :] for t in tops if _as_folder(folder).startswith(t))
        return any(os.path.isdir(os.path.join(work_dir, place)) for place in places)

    return tuple(os.path.join(folder, "") for folder in folders if not is_copied(folder))


def _as_folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")
