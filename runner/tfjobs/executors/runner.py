"""Running the worker on a folder. This is the part of a back end that knows only processes."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfjobs_worker.protocol import AttemptFiles

from ..manifest.model import Network
from .base import Runtime, Termination


@dataclass(frozen=True)
class Task:
    """One run of the worker: an attempt, or the parent that forks attempts."""

    files: AttemptFiles
    trial_id: str
    runtime: Runtime
    env: Mapping[str, str]  # It may hold secrets, so a task is never stored.
    worker_root: Path  # The folder to start in, which is how Python finds the worker.
    writable: tuple[Path, ...]
    read_only: tuple[Path, ...]
    cpus: float
    memory: int
    gpu_ids: tuple[str, ...]
    network: Network
    gpus: float = 0
    timeout_s: float | None = None
    forked: bool = False
    subcommand: str = "run"
    link_mounts: Mapping[Path, Path] = field(default_factory=dict)  # As in `AttemptSpec`.
    # For `debug`: a path that the trial writes to, and the folder that a container shows there.
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, str]:
        """The environment that the worker needs, apart from the machine's own, such as PATH."""
        return {**self.runtime.env, **self.env, "CUDA_VISIBLE_DEVICES": ",".join(self.gpu_ids)}

    @property
    def command(self) -> list[str]:
        return [self.runtime.python, "-m", "tfjobs_worker", self.subcommand, str(self.files.folder)]


class Runner(ABC):
    """Starts tasks and sees them end. It knows a task by its folder, and moves no files."""

    def __init__(self) -> None:
        self.wake_up = threading.Event()  # Set it when a task ends, to be polled sooner.

    @abstractmethod
    def start(self, task: Task) -> None:
        """Runs `task.command` in `task.worker_root` with `task.variables`, or queues it.

        The process must outlive the launcher, and not get its Ctrl-C. Append its output to
        `task.files.log`, since that is the only trace of a worker that cannot start.
        """

    @abstractmethod
    def poll(self, tasks: Collection[AttemptFiles]) -> dict[AttemptFiles, Termination]:
        """Returns the tasks that have ended. They need not have been started by this process.

        A task that cannot be found, as after a reboot, must be returned with `lost` set. It is
        then run again, where otherwise it would count as killed and fail.
        """

    @abstractmethod
    def kill(self, task: AttemptFiles) -> None:
        """Ends the task by force, and returns once nothing of it runs."""

    @abstractmethod
    def remove(self, task: AttemptFiles) -> None:
        """Frees what an ended task still holds."""

    @abstractmethod
    def close(self, still_open: Collection[AttemptFiles]) -> None:
        """Removes all that is left of the results folder's tasks, except for these."""

    def wait(self, timeout_s: float) -> bool:
        """Returns True as soon as a task may have ended, or False after the timeout."""
        woken = self.wake_up.wait(timeout_s)
        if woken:
            self.wake_up.clear()
        return woken
