"""The parent for fork isolation: imports TensorFlow once, then forks a supervisor per attempt.

It must never run a TensorFlow operation, since a child of an initialised runtime hangs. Work
arrives as files in its folder, which crosses any kind of mount and outlives the launcher.
"""

from __future__ import annotations

import gc
import os
import signal
import time
import traceback
from contextlib import suppress
from pathlib import Path

from ..integrations.preloading import preload
from ..protocol import QUEUE_SUFFIX, AttemptFiles, write_atomically
from ..system import processes
from ..system.memory import use_huge_pages
from ..system.modules import set_preloaded_aside
from .watch import supervise

_POLL_S = 0.005
_IDLE_EXIT_S = 30.0  # With no work for this long, the launcher is taken to be gone.


def serve(files: AttemptFiles) -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # PID 1 would ignore it.
    preload()
    set_preloaded_aside()
    gc.freeze()  # Otherwise each child's collections would copy every page of ours.
    with suppress(OSError):
        use_huge_pages()
    processes.adopt_orphans()
    running: dict[int, AttemptFiles] = {}
    last_busy = time.monotonic()
    while time.monotonic() - last_busy < _IDLE_EXIT_S:
        for name in sorted(n for n in os.listdir(files.folder) if n.endswith(QUEUE_SUFFIX)):
            ticket = files.folder / name
            attempt = AttemptFiles(Path(os.fsdecode(ticket.read_bytes())))
            ticket.unlink()
            running[_fork_supervisor(attempt)] = attempt
        if running:
            last_busy = time.monotonic()
            _reap(running)
        time.sleep(_POLL_S)


def _fork_supervisor(attempt: AttemptFiles) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.setpgid(0, 0)
            processes.die_with_parent()
            supervise(attempt)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return pid


def _reap(running: dict[int, AttemptFiles]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            # A supervisor that ends well has cleared up, and said so.
            if (attempt := running.pop(pid, None)) and status:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)  # A killed supervisor leaves children.
                with suppress(FileNotFoundError):
                    write_atomically(attempt.reaped, str(os.waitstatus_to_exitcode(status)))
