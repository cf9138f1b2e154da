"""Which folders hold installed software, and so nothing of the project.

Nearly all of a trial's calls on paths go there, so passing over them keeps tracking cheap.
"""

from __future__ import annotations

import functools
import os
import site
import sys
from contextlib import suppress


@functools.cache
def installed_folders(work_dir: str, project_root: str) -> tuple[str, ...]:
    """Returns those of Python's own library and of its packages, each with a slash at its end."""
    tops = tuple(as_folder(top) for top in (work_dir, project_root) if top)
    library = os.path.dirname(os.__file__)
    packages = (*site.getsitepackages(), site.getusersitepackages())
    folders = [library, *(folder for folder in packages if folder in sys.path)]
    for folder in folders:
        if any(top.startswith(as_folder(folder)) for top in tops):
            return ()
        with suppress(OSError), os.scandir(folder) as entries:
            # Some tools install a package in editable mode as a link.
            if any(e.is_symlink() and as_folder(e.path).startswith(tops) for e in entries):
                return ()
    return tuple(os.path.join(folder, "") for folder in folders)


def as_folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")
