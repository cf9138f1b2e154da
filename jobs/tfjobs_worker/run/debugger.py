"""pdb for `tfjobs debug`: it opens at the user's own line, and leaves the worker's frames out."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from types import FrameType, TracebackType
from typing import Any

from .. import user_code
from ..protocol.cells import is_from_a_notebook
from ..protocol.hook_calls import as_written
from ..resume import user_source
from ..system.shutdown import leave

# pdb is imported before the project is on the path, which may have a `code` or a `cmd` of its own.
# Python's are then forgotten again, so that they do not hide the project's either.
_not_yet_loaded = {"code", "cmd"} - sys.modules.keys()
import pdb  # noqa: E402

for _name in _not_yet_loaded:
    sys.modules.pop(_name, None)


class Debugger(pdb.Pdb):
    def __init__(self) -> None:
        super().__init__(skip=["tfjobs_worker", "tfjobs_worker.*"])
        self.is_users = user_code.current().has_frame

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        whole, current = super().get_stack(f, t)
        first = next((i for i, (frame, _) in enumerate(whole) if self.is_users(frame)), None)
        stack = [at for at in whole[first:] if not user_code.is_workers(at[0].f_code.co_filename)]
        if f is None:  # After an exception, the library that raised it is `down` from here.
            ours = [i for i, (frame, _) in enumerate(stack) if self.is_users(frame)]
            return (stack, ours[-1]) if ours else (whole, current)
        if whole[current] in stack:
            return stack, stack.index(whole[current])
        return whole, current

    def format_stack_entry(self, frame_lineno: tuple[FrameType, int], lprefix: str = ": ") -> str:
        path, line = frame_lineno[0].f_code.co_filename, frame_lineno[1]
        entry = super().format_stack_entry(frame_lineno, lprefix)
        if line and is_from_a_notebook(path, linecache.getlines(path)):
            entry = entry.replace(lprefix, f" [{user_source.place(path, line)}]{lprefix}", 1)
        return entry.replace(path, user_code.current().name_of(path), 1)

    def message(self, msg: str, *args: Any, **kwargs: Any) -> None:
        super().message(as_written(str(msg)), *args, **kwargs)

    def set_quit(self) -> None:
        """Ends the trial. pdb would raise an exception, which the script could catch."""
        leave(1)


def catch_breakpoints() -> None:
    """Makes `breakpoint()` open this debugger, unless the job has chosen another."""
    debugger: Debugger | None = None

    def stop_here(*_arguments: Any, header: str | None = None, **_options: Any) -> None:
        nonlocal debugger
        debugger = debugger or Debugger()
        if header:
            debugger.message(header)
        debugger.set_trace(sys._getframe(1))

    vars(stop_here)["autograph_info__"] = None  # AutoGraph calls such a function as it is.
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = stop_here


def post_mortem(error: BaseException) -> None:
    """Opens the debugger at the user's line from which the exception came."""
    sys.settrace(None)
    debugger = Debugger()
    if not any(debugger.is_users(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
        print(
            "tfjobs: no line of the project was running, so pdb has none to show.", file=sys.stderr
        )
        return
    debugger.reset()
    debugger.interaction(None, error.__traceback__)
