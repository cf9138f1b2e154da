"""Telling Python's own dealings with the project from the script's.

To the supervisor, an import looks like listing a folder and reading a file. Were it recorded so,
any new file beside the script and any new comment in it would rerun the trial. What is not caught
here is recorded as just that, which wastes a run and no more.
"""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import sys
from collections.abc import Callable
from importlib.machinery import FileFinder, SourceFileLoader
from pathlib import Path
from types import FrameType
from typing import Any

from ..integrations.imports import FRAMEWORKS, after_import
from ..protocol import Request
from ..system.announcing import Hint, Use, announce, unrecorded
from ..system.installed import installed_folders
from ..system.seccomp import UNWATCHED

# These read source only to show it or to compile it, so its comments decide no result.
_READ_SOURCE_AS_CODE = {
    *FRAMEWORKS,
    *("tfjobs_worker", "traceback", "warnings", "_py_warnings", "logging", "absl", "tracemalloc"),
}
# The worker's copy is in the results, which may be in the project's folder.
_WORKER_ROOT = os.path.join(Path(__file__).parents[2], "")
_READ_SOURCE_FOR_OTHERS = ("linecache", "inspect")


def install(request: Request) -> None:
    """Must come after anything else that wraps the loading of modules."""
    installed = installed_folders(request.work_dir, request.project_root)

    def is_watched(path: object) -> bool:
        """The supervisor decides what a path is. Only installed software is not worth its time."""
        return isinstance(path, str) and not f"{path}/".startswith((*installed, _WORKER_ROOT, "<"))

    tell_once = functools.cache(announce)

    def announce_once(use: Use, path: str) -> None:
        tell_once(use, os.path.abspath(path))

    def wrap(owner: Any, name: str, path_of: Callable[[Any], Any], *words: Use | Hint) -> None:
        """Makes a function's calls on the project count as one use of its first argument's path."""
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not args or not is_watched(path := path_of(args[0])):
                return original(*args, **kwargs)
            for word in words:
                announce(word, os.path.abspath(path))
            with unrecorded():
                return original(*args, **kwargs)

        setattr(owner, name, wrapper)

    find_spec, getlines = FileFinder.find_spec, linecache.getlines

    def find_spec_aloud(finder: FileFinder, fullname: str, target: Any = None) -> Any:
        if is_watched(finder.path):
            announce_once("modules", os.path.join(finder.path, fullname.rpartition(".")[2]))
        return find_spec(finder, fullname, target)

    def getlines_aloud(filename: str, module_globals: Any = None) -> list[str]:
        if is_watched(filename) and _reader(sys._getframe(1)) not in _READ_SOURCE_AS_CODE:
            announce_once("read", filename)
        return getlines(filename, module_globals)

    FileFinder.find_spec = find_spec_aloud  # type: ignore[method-assign, assignment]
    linecache.getlines = getlines_aloud
    wrap(FileFinder, "_fill_cache", lambda finder: finder.path, "looked_at", "imports_from")
    wrap(SourceFileLoader, "get_code", lambda loader: loader.path, "looked_at")
    wrap(linecache, "updatecache", lambda path: path, "looked_at")

    def wrap_metadata(module: Any) -> None:
        searcher = getattr(module, "FastPath", None)
        wrap(searcher, "children", lambda its: its.root, "distributions")

    after_import("importlib.metadata", wrap_metadata)
    after_import("importlib_metadata", wrap_metadata)
    _spare_imports_the_pauses(installed)


def _spare_imports_the_pauses(installed: tuple[str, ...]) -> None:
    """Most of a trial's calls on paths are the `stat` calls of importing installed packages."""
    stat, checkcache = os.stat, linecache.checkcache

    def check_unless_installed(filename: Any = None) -> None:
        """TensorFlow takes a stack trace for each gradient that it registers."""
        if not (isinstance(filename, str) and filename.startswith(installed)):
            checkcache(filename)

    def path_stat(path: Any) -> os.stat_result:
        is_installed = isinstance(path, str) and f"{path}/".startswith(installed)
        return stat(path, dir_fd=UNWATCHED if is_installed and "/.." not in path else None)

    if sys.platform == "linux":
        vars(importlib)["_bootstrap_external"]._path_stat = path_stat
        linecache.checkcache = check_unless_installed


def _reader(frame: FrameType | None) -> str:
    """Returns the name of the package that wants the lines of a file."""
    while frame and frame.f_globals.get("__name__") in _READ_SOURCE_FOR_OTHERS:
        frame = frame.f_back
    return str(frame and frame.f_globals.get("__name__")).partition(".")[0]
