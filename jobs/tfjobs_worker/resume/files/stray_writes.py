"""Noticing which files the script opens for writing, wherever they are."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from typing import Any

from ... import user_code
from .. import user_source


class WrittenPaths(dict[str, str]):
    """Paths, each with the line that opened it."""


_watching: weakref.WeakValueDictionary[int, WrittenPaths] = weakref.WeakValueDictionary()
# These write what they are told to. Other libraries write caches and logs of their own.
_WRITE_FOR_THEIR_CALLER = sys.stdlib_module_names - {"importlib", "logging"}
_WRITE_FOR_THEIR_CALLER |= {"numpy", "pandas", "joblib", "keras", "tf_keras"}


def start_watching() -> WrittenPaths:
    """Returns a live view of the paths opened from now on."""
    _install()
    written = WrittenPaths()
    _watching[id(written)] = written
    return written


@functools.cache
def _install() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return
    for frame in user_code.frames(sys._getframe().f_back):
        if user_code.current().defines(frame) and not isinstance(arguments[0], int):
            place = user_source.place(frame.f_code.co_filename, frame.f_lineno)
            for written in list(_watching.values()):
                written[os.path.abspath(os.fsdecode(arguments[0]))] = place
        if user_code.package_of_frame(frame) not in _WRITE_FOR_THEIR_CALLER:
            return
