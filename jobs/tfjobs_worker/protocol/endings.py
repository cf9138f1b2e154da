"""How an attempt ended, as the trial's own process and its supervisor each saw it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class TextEnum(str, Enum):
    """As `enum.StrEnum`, which the worker's oldest Python lacks."""

    def __str__(self) -> str:
        return str(self.value)


class ScriptEnding(TextEnum):
    """What the trial's process says last. One that is killed says nothing."""

    FINISHED = "finished"
    """The user's code came to its end."""
    RECYCLED = "recycled"
    """It took a checkpoint, and wants a fresh process."""
    CUT_SHORT = "cut_short"
    """It was pruned, or had trained as long as `diagnose` asked."""
    ERROR = "error"
    """The user's code raised an exception."""
    UNUSED_VALUE = "unused_value"
    """One of the trial's values had no effect, so it would have none in the other trials."""
    REFUSED = "refused"
    """It did what tfjobs cannot give the right result for, as another attempt would too."""
    OUT_OF_MEMORY = "out_of_memory"
    """An allocation failed."""
    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
    """An allocation on a GPU failed."""
    REPLAY_MISMATCH = "replay_mismatch"
    """The restarted script could not go on from its checkpoint."""


class StopReason(TextEnum):
    """Why a supervisor ended its trial."""

    TIMEOUT = "timeout"
    """Its time was up."""
    OUT_OF_MEMORY = "out_of_memory"
    """It passed its limit, or the kernel killed one of its processes for memory."""
    CANCELLED = "cancelled"
    """The host made the attempt's `stop` file, or the launch's deadline came."""
    TERMINATED = "terminated"
    """Something other than tfjobs sent SIGTERM."""
    DISTURBED = "disturbed"
    """A signal may have made one of its calls fail, because tracking its reads had paused it."""


@dataclass(frozen=True)
class ProcessExit:
    """How the trial's process ended, as its supervisor saw it."""

    code: int
    """The exit status, or minus the number of the signal that ended it."""
    stopped_for: StopReason | None
    started_at: float
    finished_at: float
    """The start plus the time that passed, even if the clock was set meanwhile."""
    peak_memory_mib: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "stopped_for", self.stopped_for and StopReason(self.stopped_for))
