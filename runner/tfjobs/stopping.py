"""`tfjobs stop`: ending a launch, or the trials that a dead one left running."""

import os
import signal
import socket
import time
from contextlib import suppress

from tfjobs_worker.protocol import GRACE_S

from .errors import BusyError
from .executors import open_executor
from .launching.run import holding
from .results.dataset import collect
from .results.folder import ResultsFolder
from .results.records import read_executions

_LAUNCHER_PATIENCE_S = GRACE_S + 110


def stop(results: ResultsFolder) -> bool:
    """Returns whether anything was running."""
    had_a_launcher = results.is_locked()
    if had_a_launcher:
        _end_the_launcher(results)
    with results.locked():
        executions = (e for of_a_trial in read_executions(results).values() for e in of_a_trial)
        names = {e.open_attempt.request.executor for e in executions if e.open_attempt}
        # With no trial running, a fork parent may still be waiting for one.
        made_with = results.stamp().get("executor") if results.parents.exists() else None
        for name in names or filter(None, [made_with]):
            with holding(results, open_executor(name, results), None) as (_, attempts):
                attempts.cancel_all()
    if names or results.stale.exists():
        collect(results)
    return had_a_launcher or bool(names)


def _end_the_launcher(results: ResultsFolder) -> None:
    host, pid = results.holder() or ("", 0)
    if host != socket.gethostname():
        raise BusyError(f"the launch runs on {host or 'another host'}. Run `tfjobs stop` there.")
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _LAUNCHER_PATIENCE_S
    while results.is_locked() and time.monotonic() < deadline:
        time.sleep(0.1)
