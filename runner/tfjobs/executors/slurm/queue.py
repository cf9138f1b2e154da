"""The traffic with the controller: little of it, and patient."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tfjobs_worker.protocol import AttemptFiles

from ..base import Task
from ..container import container_name
from . import commands
from .commands import Listed, NoAnswerError, QueueFullError, RefusedError

_SOONEST_S, _LATEST_S = 2.0, 60.0  # between two listings


class Queue:
    def __init__(self, submit: Callable[[Task], None]) -> None:
        self._submit = submit
        self._one_at_a_time = threading.Lock()
        self.unsent: dict[AttemptFiles, Task] = {}  # while the controller takes none
        self.refused: dict[AttemptFiles, str] = {}
        self.trouble: str | None = None
        self.silent_since: float | None = None
        self._listed_at = -math.inf
        self._busy_at = time.monotonic()

    def send(self, task: Task) -> None:
        with self._one_at_a_time:
            is_held_up = bool(self.unsent)
            self.unsent[task.files] = task
            if not is_held_up:
                self._try_to_send(task)

    def _try_to_send(self, task: Task) -> bool:
        try:
            self._submit(task)
        except (NoAnswerError, QueueFullError) as error:
            self.trouble = str(error)
            return False
        except RefusedError as error:
            self.refused[task.files] = str(error)
        del self.unsent[task.files]
        self._busy_at = time.monotonic()
        return True

    def listing_is_due(self, *, news_expected: bool) -> bool:
        """Most endings show as files, so the longer nothing is sent, the more rarely it is."""
        now = time.monotonic()
        pause = 0 if news_expected else min((now - self._busy_at) / 4, _LATEST_S)
        return now - self._listed_at >= max(pause, _SOONEST_S)

    def listing(self) -> dict[str, list[Listed]] | None:
        """One query for all jobs. None while the controller does not answer."""
        try:
            jobs = commands.list_jobs()
        except (NoAnswerError, RefusedError) as error:
            self.trouble, self.silent_since = str(error), self.silent_since or time.monotonic()
            return None
        finally:
            self._listed_at = time.monotonic()
        self.trouble = self.silent_since = None
        return jobs

    def send_the_rest(self, jobs: dict[str, list[Listed]]) -> None:
        for task in list(self.unsent.values()):
            if container_name(task.files) in jobs:  # only the answer was lost
                del self.unsent[task.files]
            elif not self._try_to_send(task):
                return

    def cancel(self, jobs: list[Listed]) -> None:
        with suppress(NoAnswerError, RefusedError):  # the next listing shows whether it worked
            commands.cancel([job.id for job in jobs])
