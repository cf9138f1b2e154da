"""Being told of each system call that names a path or a server, by a seccomp filter.

The filter holds for a process and all its descendants, whatever they are written in, and needs no
privilege. The kernel pauses each such call until a listener answers it or lets it go on. A signal
can end the pause early, so the filter also reports the calls that set a handler for one.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import select
import signal
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

# A `stat` is let through at once if it gives this as its folder, which an absolute path ignores.
UNWATCHED = 0x7FF0B5ED
FOREIGN = "a program for another kind of processor"  # This stands for the name of any of its calls.
SET_HANDLER = "rt_sigaction"
# Unlike SIGINT or SIGTERM, these come in the ordinary course of a program.
_RECURRING_SIGNALS = ("SIGALRM", "SIGVTALRM", "SIGPROF", "SIGCHLD", "SIGIO", "SIGUSR1", "SIGUSR2")

_NUMBERS = {  # Each call's number on x86-64 and on 64-bit Arm, which lacks the older calls.
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "statfs": (137, 43),
    "chdir": (80, 49),
    "execve": (59, 221),
    "execveat": (322, 281),
    "truncate": (76, 45),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "bind": (49, 200),
    "connect": (42, 203),
    "inotify_add_watch": (254, 27),
    "name_to_handle_at": (303, 264),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "getxattr": (191, 8),
    "lgetxattr": (192, 9),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "mount": (165, 40),
    "move_mount": (429, 429),
    "open_tree": (428, 428),
    "setns": (308, 268),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
    "io_uring_setup": (425, 425),
    "open_by_handle_at": (304, 265),
    SET_HANDLER: (13, 134),
}


class _Architecture(NamedTuple):
    column: int  # In `_NUMBERS`.
    audit_arch: int
    seccomp: int


_MACHINES = {
    "x86_64": _Architecture(0, 0xC000003E, 317),
    "aarch64": _Architecture(1, 0xC00000B7, 277),
}
_OLDEST_LINUX = (5, 5)  # An earlier one cannot let a call go on.
_X32 = 0x40000000  # The calls of x86-64's 32-bit interface have this bit.
_AT_EMPTY_PATH, _AT_SYMLINK_NOFOLLOW = 0x1000, 0x100
_STAT_SIZES, _STATX_SIZE = (144, 128), 256
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER = 4, 8  # Without the first, some kernels slow a filtered process down.
_WAIT_KILLABLE = 32  # From Linux 5.19, only a kill ends a pause that the listener has heard of.
_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_SYNC_WAKE_UP = _CONTINUE = 1
_AND_ANSWER = 2
_NOTIFICATION, _RESPONSE = struct.Struct("QI4xII8x6Q"), struct.Struct("QqiI")
_NEW_DESCRIPTOR = struct.Struct("QIIII")
_USUAL_PATH, _LONGEST_PATH = 256, 4096


class Syscall(NamedTuple):
    thread: int
    name: str
    arguments: list[int]
    follows_an_abandoned_one: bool  # Whether a signal has ended a pause since the call before.


class SyscallAnswer(NamedTuple):
    """What a call is to return, in place of being made."""

    value: int = 0
    error: int = 0
    descriptor: int | None = None  # The caller gets a copy of it, and ours is closed.
    close_on_exec: bool = False
    status_of: str = ""  # The call is a `stat`, and is to get the answer for this path.


def spares_links(call: Syscall) -> bool:
    """Tells whether it is a `stat` that asks about a link rather than what that leads to."""
    flags = {"newfstatat": call.arguments[3], "statx": call.arguments[2]}.get(call.name, 0)
    return call.name == "lstat" or bool(flags & _AT_SYMLINK_NOFOLLOW)


def _answer_stat(call: Syscall, path: str) -> SyscallAnswer:
    """Makes the same call on another path, and writes its result to the caller's memory."""
    is_extended, column = call.name == "statx", _machine().column
    result = ctypes.create_string_buffer(_STATX_SIZE if is_extended else _STAT_SIZES[column])
    number = _NUMBERS["statx" if is_extended else "newfstatat"][column]
    rest = (0, call.arguments[3], result) if is_extended else (result, 0)
    arguments = (number, UNWATCHED, os.fsencode(path), *rest)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)):
        return SyscallAnswer(error=ctypes.get_errno())
    address = call.arguments[{"lstat": 1, "newfstatat": 2, "statx": 4}[call.name]]
    try:
        with open(f"/proc/{call.thread}/mem", "r+b", 0) as memory:
            os.pwrite(memory.fileno(), result.raw, address)
    except OSError:
        return SyscallAnswer(error=errno.EFAULT)
    return SyscallAnswer()


def can_hand_over_descriptors() -> bool:
    return _release() >= (5, 14)


def _release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def _machine() -> _Architecture:
    system, release = os.uname(), _release()
    is_supported = sys.platform == "linux" and release >= _OLDEST_LINUX and sys.maxsize > 2**32
    if not is_supported or system.machine not in _MACHINES:
        raise OSError(errno.ENOSYS, "that takes Linux 5.5 or later, on x86-64 or 64-bit Arm")
    return _MACHINES[system.machine]


def _names(machine: _Architecture) -> dict[int, str]:
    numbers = ((row[machine.column], name) for name, row in _NUMBERS.items())
    return {number: name for number, name in numbers if number is not None}


def _program(machine: _Architecture, names: Mapping[int, str]) -> bytes:
    """Returns the filter in classic BPF. A jump names its target, or is None for the next step."""
    numbers = {name: number for number, name in names.items()}
    fstatat, set_handler = numbers.pop("newfstatat"), numbers.pop(SET_HANDLER)
    handler_steps: list[tuple[int, int, str | None, str | None]] = [
        (_LOAD, 16, None, None),  # Its signal.
        *((_IF_EQUAL, signal.Signals[name], "notify", None) for name in _RECURRING_SIGNALS),
    ]
    steps: list[tuple[int, int, str | None, str | None]] = [
        (_LOAD, 4, None, None),  # The architecture.
        (_IF_EQUAL, machine.audit_arch, None, "notify"),
        (_LOAD, 0, None, None),  # The call's number.
        (_IF_AT_LEAST, _X32, "notify", None),
        *((_IF_EQUAL, number, "notify", None) for number in numbers.values()),
        (_IF_EQUAL, set_handler, "handler", None),
        (_IF_EQUAL, fstatat, None, "allow"),
        (_LOAD, 16, None, None),  # Its folder.
        (_IF_EQUAL, UNWATCHED, "allow", None),
        (_LOAD, 40, None, None),  # Its flags. Some releases of glibc make `fstat` this call.
        (_IF_EQUAL, _AT_EMPTY_PATH, "allow", "notify"),
        *handler_steps,
        (_RETURN, _ALLOW, None, None),
        (_RETURN, _NOTIFY, None, None),
    ]
    places = {"allow": len(steps) - 2, "notify": len(steps) - 1}
    places["handler"] = places["allow"] - len(handler_steps)
    return b"".join(
        struct.pack("HBBI", code, *(places[to] - at - 1 if to else 0 for to in jumps), operand)
        for at, (code, operand, *jumps) in enumerate(steps)
    )


def install_filter() -> int:
    """Returns the listener's descriptor, or raises OSError.

    From now on, this process can name no path until another one serves that descriptor.
    """
    machine, libc = _machine(), ctypes.CDLL(None, use_errno=True)
    if os.readlink("/proc/self") != str(os.getpid()):  # The listener could not find its callers.
        raise OSError(errno.ESRCH, "/proc shows the processes of another namespace")
    code = _program(machine, _names(machine))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    flags = _NEW_LISTENER | _SPEC_ALLOW | (_WAIT_KILLABLE if _release() >= (5, 19) else 0)
    arguments = (machine.seccomp, _SET_MODE_FILTER, flags)
    listener: int = libc.syscall(*map(ctypes.c_long, arguments), program)
    if listener < 0 and ctypes.get_errno() == errno.EACCES:  # Only root may do without this.
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        listener = libc.syscall(*map(ctypes.c_long, arguments), program)
    if listener < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return listener


def serve(listener: int, take: Callable[[Syscall], SyscallAnswer | None]) -> None:
    """Gives each call to `take` while it is paused, until no filtered process is left."""
    machine = _machine()
    names, blank = _names(machine), bytes(_NOTIFICATION.size)
    with suppress(OSError):  # From Linux 6.6, this makes each pause several times shorter.
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    hang_up = select.poll()
    hang_up.register(listener, select.POLLHUP)
    next_key, was_answered = None, True
    while True:
        try:
            notification = fcntl.ioctl(listener, _RECEIVE, blank)
        except (FileNotFoundError, InterruptedError):  # The caller may have been killed meanwhile.
            if hang_up.poll(0):
                return
            continue
        key, thread, number, arch, *arguments = _NOTIFICATION.unpack(notification)
        name = names.get(number, FOREIGN) if arch == machine.audit_arch else FOREIGN
        # The kernel numbers the calls, so one that was given up before it got here leaves a gap.
        call = Syscall(thread, name, arguments, not was_answered or next_key not in (None, key))
        if (answer := take(call)) and answer.status_of:
            answer = _answer_stat(call, answer.status_of)
        next_key, was_answered = (key + 1) % 2**64, _respond(listener, key, answer)


def _respond(listener: int, key: int, answer: SyscallAnswer | None) -> bool:
    """Returns whether the call was still waiting."""
    if answer is None:
        return _send(listener, _SEND, _RESPONSE.pack(key, 0, 0, _CONTINUE))
    if answer.descriptor is None:
        return _send(listener, _SEND, _RESPONSE.pack(key, answer.value, -answer.error, 0))
    flags = os.O_CLOEXEC if answer.close_on_exec else 0
    try:
        message = _NEW_DESCRIPTOR.pack(key, _AND_ANSWER, answer.descriptor, 0, flags)
        return _send(listener, _ADD_FD, message)
    except OSError as error:  # The caller may have too many files open.
        return _respond(listener, key, SyscallAnswer(error=error.errno or errno.EIO))
    finally:
        os.close(answer.descriptor)


def _send(listener: int, command: int, message: bytes) -> bool:
    while True:
        try:
            fcntl.ioctl(listener, command, message)
        except InterruptedError:
            continue
        except (FileNotFoundError, ProcessLookupError):
            return False
        return True


class PathReader:
    """Reads the paths that paused calls were given, from their callers' memory."""

    def __init__(self) -> None:
        self._thread = self._memory = -1  # Most calls come from the same thread as the last.

    def path_at(self, thread: int, address: int) -> bytes:
        """Returns the path, which is empty if there is none. Raises OSError if that is refused."""
        found = self.bytes_at(thread, address, _USUAL_PATH)
        if found and b"\0" not in found:
            found = self.bytes_at(thread, address, _LONGEST_PATH)
        return found.partition(b"\0")[0]

    def bytes_at(self, thread: int, address: int, count: int) -> bytes:
        try:
            if self._thread == thread and (found := os.pread(self._memory, count, address)):
                return found
            self.forget()  # The memory of a program that has ended reads as empty.
            self._memory, self._thread = os.open(f"/proc/{thread}/mem", os.O_RDONLY), thread
            return os.pread(self._memory, count, address)
        except (OverflowError, FileNotFoundError, ProcessLookupError):
            return b""  # The call is about to fail, or its caller has been killed.
        except OSError as error:
            if error.errno != errno.EIO:  # That stands for an address such as NULL.
                raise
            return b""

    def forget(self) -> None:
        """Must be called when a thread is about to run another program, in other memory."""
        if self._thread >= 0:
            os.close(self._memory)
            self._thread = -1
