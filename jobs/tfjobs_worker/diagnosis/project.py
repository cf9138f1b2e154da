"""Naming the lines of the user's code as messages do."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import NamedTuple

from ..protocol import Request
from ..protocol.measurements.sightings import SourceLine, Stack
from ..system import secrets
from ..system.modules import modules_of
from ..user_code import UserCode, is_workers

_LONGEST_TEXT = 80


class FrameLocation(NamedTuple):
    """One frame of a stack."""

    path: str
    line: int
    function: str

    @classmethod
    def of(cls, frame: FrameType, line: int | None = None) -> FrameLocation:
        return cls(frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name)


class ProjectSource(UserCode):
    """The user's code, with what a message needs to show it."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.work_dir, request.project_root)

    def modules(self) -> list[ModuleType]:
        return [module for module in modules_of(self) if type(module) is ModuleType]

    def source_line(self, path: str, line: int) -> SourceLine:
        text = secrets.current().hide(linecache.getline(path, line).strip())
        if len(text) > _LONGEST_TEXT:
            text = f"{text[: _LONGEST_TEXT - 3]}..."
        return SourceLine(self.place(path, line), text, self.name_of(path), line)

    def stack(self, thread: str, calls: Iterable[FrameLocation]) -> Stack:
        """Returns what a message needs of these calls, which come innermost first."""
        calls = [call for call in calls if not is_workers(call.path)]
        lines = [self.source_line(call.path, call.line) for call in calls if self.has(call.path)]
        inside = ""
        if calls and not self.has(calls[0].path):
            path, _, function = calls[0]
            library = self.package_of(path) or os.path.basename(path).removesuffix(".py")
            inside = f"{function} of {library}"
        return Stack(secrets.current().hide(thread), lines, inside)
