"""Hooking `os.environ`, through which Python reads every variable."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from .. import user_code
from ..patching import is_patched, patch
from ..protocol import AttemptFiles, Request, ScriptEnding, events, read_record
from ..protocol.variables import WITHHELD, matches, why_refused
from ..system.announcing import unrecorded
from . import readers

_TRIAL = "TFJOBS_TRIAL"  # It tells a child the id of the trial's main process, and its folder.
# The worker's own reads go to the methods as they were before they were patched.
_get, _iterate = os._Environ.__getitem__, os._Environ.__iter__


def watch(files: AttemptFiles) -> None:
    """Starts watching. The trial's main process calls it."""
    os.environ[_TRIAL] = f"{os.getpid()} {files.folder}"
    _EnvironWatcher(files, os.getpid()).install()


def watch_child_processes() -> None:
    """Has each Python that the trial starts run our `sitecustomize`."""
    if _TRIAL in os.environ:
        path = os.environ["PYTHONPATH"]
        worker_root = path.rpartition(os.pathsep)[2]  # The supervisor has put it last.
        startup = os.path.join(worker_root, *__name__.split(".")[:-1], "startup")
        os.environ["PYTHONPATH"] = f"{startup}{os.pathsep}{path}"


def join_the_trial() -> None:
    """Starts watching in a new Python process, unless that has been done."""
    if _TRIAL in os.environ and not is_patched(os._Environ, "__getitem__"):
        pid, _, folder = os.environ[_TRIAL].partition(" ")
        files = AttemptFiles(Path(folder))
        with suppress(OSError), unrecorded():  # It may run in a sandbox, or as another user.
            user_code.install(read_record(files.request, Request))
            _EnvironWatcher(files, int(pid)).install()


class _EnvironWatcher:
    def __init__(self, files: AttemptFiles, main_pid: int) -> None:
        self._files, self._main_pid = files, main_pid
        self._settled: set[str] = set()

    def install(self) -> None:
        @patch(os._Environ, "__getitem__")
        def get(environ: Any, key: Any) -> Any:
            try:
                return get.original(environ, key)
            except KeyError:
                self._missed(os.fsdecode(key), sys._getframe(1))
                raise

        @patch(os._Environ, "__delitem__")
        def delete(environ: Any, key: Any) -> None:
            delete.original(environ, key)
            self._removed(os.fsdecode(key))

        @patch(os._Environ, "__iter__")
        def iterate(environ: Any) -> Iterator[Any]:
            for frame, name, ignore_case in readers.looked_up_in_a_copy(sys._getframe(1)):
                if name not in _iterate(os.environ):
                    self._found_unset(name, frame, ignore_case=ignore_case)
            keys: Iterator[Any] = iterate.original(environ)
            return keys

        @patch(os, "system")
        def system(command: Any) -> Any:
            self._given_to_a_shell(command, sys._getframe(1))
            return system.original(command)

        @patch(subprocess.Popen, "__init__")
        def start(process: Any, args: Any, *more: Any, **options: Any) -> None:
            if options.get("shell") and options.get("env") is None:
                self._given_to_a_shell(args, sys._getframe(1))
            start.original(process, args, *more, **options)

    def _given_to_a_shell(self, command: object, caller: FrameType) -> None:
        if isinstance(command, str) and (frame := readers.users_frame_behind_a_shell(caller)):
            for name in readers.expanded_by_a_shell(command):
                if name not in _iterate(os.environ):
                    self._found_unset(name, frame)

    def _missed(self, name: str, caller: FrameType) -> None:
        if name not in self._settled and (frame := readers.users_frame_behind(caller)):
            if readers.only_removes(caller):
                self._removed(name)
            else:
                self._found_unset(name, frame)

    def _removed(self, name: str) -> None:
        """From here on the variable is unset under plain Python too, also for child processes."""
        if (withheld := _withheld()) is not None and f"-{name}" not in withheld:
            others = (other for other in withheld if other != name)
            os.environ[WITHHELD] = " ".join([*others, f"-{name}"])

    def _found_unset(self, read: str, frame: FrameType, *, ignore_case: bool = False) -> None:
        withheld = _withheld()
        if read in self._settled or withheld is None or f"-{read}" in withheld:
            return
        for name in withheld:
            is_read = matches(read, name.upper() if ignore_case else name)
            if is_read and name not in _iterate(os.environ):
                self._refuse(name, frame)
        self._settled.add(read)
        self._record(events.VariableUnset(read))

    def _refuse(self, name: str, frame: FrameType) -> NoReturn:
        """Ends the trial with no exception, since the script could catch one."""
        try:
            path = frame.f_globals.get("__file__") or frame.f_code.co_filename
            place = user_code.current().name_of(path)
            if user_code.is_workers(path):
                place = "the script"
            elif path == frame.f_code.co_filename:
                place = user_code.current().place(path, frame.f_lineno)
            problem = why_refused(name, place)
            self._record(events.End(ScriptEnding.REFUSED, problem))
            sys.stdout.flush()
            os.write(2, f"tfjobs: {problem}\n".encode(errors="replace"))
        finally:
            if os.getpid() != self._main_pid:
                with suppress(OSError):
                    os.kill(self._main_pid, signal.SIGKILL)
            os._exit(1)

    def _record(self, event: events.Event) -> None:
        with suppress(OSError), unrecorded(), self._files.journal.open("ab", buffering=0) as file:
            file.write(event.as_line())  # On a full disk the trial fails anyway.


def _withheld() -> list[str] | None:
    """Returns the withheld names, and with a `-` before them those that the script has removed.

    They are kept in the environment, so a script that clears or restores that does so with them.
    """
    try:
        return list(_get(os.environ, WITHHELD).split())
    except KeyError:
        return None
