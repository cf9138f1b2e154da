"""Recording what a trial and all its processes use of the project.

Whatever cannot be followed makes the record say so, and then every file of the project counts.
"""

from __future__ import annotations

import array  # noqa: F401  # `socket.send_fds` imports it, at a time when no file can be opened.
import os
import re
import signal
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast, get_args

from ..protocol import AttemptFiles, Reads, Request, write_record
from ..system import announcing, processes, seccomp
from ..system.announcing import Use
from ..system.installed import installed_folders
from .interruptions import Interruptions
from .project_paths import ProjectPaths, TooManyPaths


class _Path(NamedTuple):
    """One path among a call's arguments."""

    use: Use
    position: int
    folder_position: int | None = None  # The descriptor that a relative path starts from.


def _each(names: str, *paths: _Path) -> dict[str, tuple[_Path, ...]]:
    return dict.fromkeys(names.split(), paths)


# Any other call that the filter reports reaches files in a way that cannot be followed.
_PATHS = {
    **_each("open execve truncate rmdir", _Path("read", 0)),
    **_each("openat openat2 execveat unlinkat", _Path("read", 1, 0)),
    **_each("creat", _Path("replaced", 0)),
    **_each(
        "stat lstat access readlink statfs chdir mkdir mknod unlink chmod chown lchown utime "
        "utimes setxattr lsetxattr getxattr lgetxattr listxattr llistxattr removexattr "
        "lremovexattr",
        _Path("looked_at", 0),
    ),
    **_each(
        "newfstatat statx faccessat faccessat2 readlinkat mkdirat mknodat fchmodat fchmodat2 "
        "fchownat futimesat utimensat name_to_handle_at",
        _Path("looked_at", 1, 0),
    ),
    **_each("inotify_add_watch symlink", _Path("looked_at", 1)),
    **_each("symlinkat", _Path("looked_at", 2, 1)),
    **_each("bind", _Path("looked_at", 1)),
    **_each("rename link", _Path("trees", 0), _Path("trees", 1)),
    **_each("renameat renameat2 linkat", _Path("trees", 1, 0), _Path("trees", 3, 2)),
}
_CHANGES_LINKS = {name for name in _PATHS if re.match("(sym|un)?link|rename|rmdir", name)}
_CHANGES_FILES = _CHANGES_LINKS | {
    name
    for name in _PATHS
    if re.search("bind|creat|trunc|mk|chmod|chown|utime|(set|remove)x", name)
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_OPEN_FLAGS = {"open": 1, "openat": 2}
_ANEW, _ANEW_OR_EXCLUSIVE = os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_TRUNC | os.O_EXCL
_UNIX = bytes([socket.AF_UNIX])
_ANNOUNCEMENT = os.fsencode(announcing.PREFIX)
_OWN_PROCESS = re.compile(rb"/+(?:proc/+(?:thread-)?self|dev(?=/+fd/))/")
_LEADS_OUT_OF_PROC = re.compile(rb"/(cwd|root)(/|$)|/fd/\d+/")
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH")
_INT = 0xFFFFFFFF  # The other half of a register that holds a descriptor may be anything.
_CURRENT = -100 & _INT  # This is AT_FDCWD.
_SWITCH_INTERVAL_S = 0.0005


def _top_level_names() -> Iterator[str]:
    """Yields what Python has looked for. That is slow in a fork, and rarely needed."""
    yield from {"sitecustomize", "usercustomize", *(n.partition(".")[0] for n in sys.modules)}


class ReadTracker:
    """Is made before the trial is forked. The trial calls `submit`, and its supervisor the rest."""

    def __init__(self, files: AttemptFiles, request: Request) -> None:
        self._files, self._unknown_because = files, request.reads_unknown_because
        self._paths = ProjectPaths(request.work_dir, request.project_root)
        self._supervisors_end, self._trials_end = socket.socketpair()
        self._unrecorded: Counter[int] = Counter()  # By thread: how deep it is in `unrecorded`.
        self._trial_pid = 0
        self.has_disturbed = False  # Whether it killed the trial, which it may have misled.
        installed = installed_folders(request.work_dir, request.project_root)
        self._installed = tuple(map(os.fsencode, installed))
        self._add_what_is_loaded()

    def _add_what_is_loaded(self) -> None:
        """The job's `env` may have led into the user's own folder as this process started."""
        for folder in filter(os.path.isabs, sys.path):
            self._paths.add_modules(folder, _top_level_names())
        for variable in _LOADER_VARIABLES:
            for path in filter(os.path.isabs, re.split("[ :]", os.environ.get(variable, ""))):
                self._paths.add("trees", os.fsencode(path))

    def submit(self) -> None:
        """Puts the calling process, and all that it will start, under the supervisor's watch."""
        self._supervisors_end.close()
        with self._trials_end as end:
            if self._unknown_because:
                return
            try:
                listener = seccomp.install_filter()
            except OSError as error:
                end.sendall(str(error.strerror).encode())
            else:
                socket.send_fds(end, [b"."], [listener])
                os.close(listener)

    def start(self, trial_pid: int) -> None:
        self._trial_pid = trial_pid
        self._trials_end.close()
        with self._supervisors_end as end:
            problem, listeners, _, _ = socket.recv_fds(end, 1024, 1)
        if listeners:
            sys.setswitchinterval(_SWITCH_INTERVAL_S)  # The trial waits whenever that thread does.
            threading.Thread(target=self._serve, args=listeners, daemon=True).start()
        elif not self._unknown_because:
            why = problem.decode() or "it ended at once"
            self._unknown_because = f"its reads could not be tracked ({why})"

    def write(self, replaced: Iterable[Path]) -> None:
        """Writes the record, with the files that the supervisor `replaced`. The trial has ended."""
        try:
            for path in replaced:
                self._paths.add("replaced", os.fsencode(path))
        except TooManyPaths as error:
            self._unknown_because = str(error)
        reason = self._unknown_because
        with suppress(OSError):  # Without a record, every file counts.
            write_record(
                self._files.reads, Reads(unknown_because=reason) if reason else self._paths.reads()
            )

    @property
    def note(self) -> str | None:
        """A warning if the trial has reached past its copy, which only a container prevents."""
        name = self._paths.changed_original
        return name and (
            f"it writes to your own {name}, not to its copy, so trials may overwrite one another "
            'there. Use a relative path, or list a folder in "outputs".'
        )

    def _serve(self, listener: int) -> None:
        try:
            self._take_all(seccomp.calls(listener))
        except OSError as error:
            self._unknown_because = f"its reads could not be tracked ({error})"
            print(f"tfjobs: the trial cannot go on, since seccomp failed: {error}", file=sys.stderr)
            processes.signal_descendants(signal.SIGKILL)  # Its next call on a path would hang.

    def _take_all(self, calls: Iterable[seccomp.Call]) -> None:
        memory, interruptions = seccomp.PathReader(), Interruptions()
        for call in calls:
            try:
                if self.has_disturbed or interruptions.may_have_failed_before(call):
                    # Nothing that follows from the failed call may reach a file or a checkpoint.
                    self.has_disturbed = True
                    processes.signal_descendants(signal.SIGKILL)
                elif call.name == seccomp.SET_HANDLER:
                    interruptions.note_handler(call)
                elif not self._unknown_because:
                    self._take(call, memory)
            except TooManyPaths as error:
                self._unknown_because = str(error)
            except Exception as error:  # The trial would hang if this thread ended.
                self._unknown_because = f"its reads could not be tracked ({error})"

    def _take(self, call: seccomp.Call, memory: seccomp.PathReader) -> None:
        thread, name, arguments, _ = call
        if name not in _PATHS:
            self._unknown_because = f"it used {name}, which hides what it reads"
            return
        if name in _CHANGES_LINKS:
            self._paths.forget_links()
        for use, position, folder_position in _PATHS[name]:
            path = memory.path_at(thread, arguments[position])
            if name == "bind":  # Only a Unix socket's address has a path, after its family.
                path = memory.path_at(thread, arguments[position] + 2) if path == _UNIX else b""
            if path.startswith(self._installed) and (
                b"/.." not in path or os.path.normpath(path).startswith(self._installed)
            ):
                continue
            if path.startswith(_ANNOUNCEMENT):
                self._hear(thread, path[len(_ANNOUNCEMENT) :])
                continue
            flags = arguments[_OPEN_FLAGS[name]] if name in _OPEN_FLAGS else 0
            # The host trusts that all else is unchanged, so even the worker's own writes count.
            is_a_change = name in _CHANGES_FILES or flags & _WRITING
            if path and (is_a_change or thread not in self._unrecorded):
                use = "replaced" if flags & _ANEW_OR_EXCLUSIVE == _ANEW else use
                if use == "looked_at" and path.endswith(b".py") and self._is_a_child(thread):
                    use = "read"  # No code of the project shows whether it wanted the file's size.
                folder = _CURRENT if folder_position is None else arguments[folder_position] & _INT
                self._add(use, thread, path, folder, bool(is_a_change) and "mkdir" not in name)
        if name in ("execve", "execveat"):
            memory.forget()

    def _is_a_child(self, thread: int) -> bool:
        pid = self._trial_pid
        return thread != pid and not os.path.exists(f"/proc/{pid}/task/{thread}")

    def _hear(self, thread: int, message: bytes) -> None:
        word, _, path = os.fsdecode(message).partition("/")
        if word == announcing.BEGIN:
            self._unrecorded[thread] += 1
        elif word == announcing.END:
            self._unrecorded -= Counter([thread])
        elif word in get_args(Use):
            self._add(cast(Use, word), thread, os.fsencode(path), _CURRENT)

    def _add(
        self, use: Use, thread: int, path: bytes, folder: int, is_a_change: bool = False
    ) -> None:
        if not path.startswith(b"/"):
            start = "cwd" if folder == _CURRENT else f"fd/{folder}"
            try:
                path = os.readlink(f"/proc/{thread}/{start}".encode()) + b"/" + path
            except (FileNotFoundError, ProcessLookupError):
                return  # The descriptor is not open, or the caller has been killed.
        if own := _OWN_PROCESS.match(path):
            path = b"/proc/%d/%s" % (thread, path[own.end() :])
        if not path.startswith(b"/proc/") or _LEADS_OUT_OF_PROC.search(path):
            self._paths.add(use, path)
            if is_a_change:
                self._paths.add_change(path)
