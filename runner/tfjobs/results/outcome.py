"""The record of how an attempt ended, which is stored as its `outcome.json`."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, Field, GetPydanticSchema

from tfjobs_worker.protocol import ScriptEnding
from tfjobs_worker.protocol.events import WorkerFacts

from ..core.notes import Note
from .leaks import Leak
from .scores import Metrics, Training
from .states import AttemptStatus, Cause

# It holds values from the user's own loops, and an odd one must not make a result look damaged.
_UncheckedTraining = Annotated[Training | None, GetPydanticSchema(lambda _, schema: schema(Any))]


class Facts(BaseModel, WorkerFacts, frozen=True):
    """The worker's facts about an attempt, and the host's. Only what was set is stored."""

    unset_variables: list[str] = Field(default_factory=list)
    """The variables that the user's code read and found unset. `APP_*` stands for a prefix."""
    steps: int = 0
    """How many epochs or rounds the attempt completed."""
    ending: ScriptEnding | None = None
    """How the worker said that a failed attempt ended."""
    paths: list[str] = Field(default_factory=list)
    """The paths that a failed attempt's exception named."""
    frames: list[str] = Field(default_factory=list)
    """Its traceback's frames in the user's own code."""
    is_inevitable: bool = False
    """Whether no other values could have avoided that exception."""
    growth: str | None = None
    """How memory grew and at which line, in words, if the attempt ran out of it."""
    cut_off: bool = False
    """Whether a cluster's time limit ended it, rather than the job's own `timeout`."""
    was_disturbed: bool = False
    """Whether it was ended because tracking its reads may have made one of its calls fail."""
    disk_full: bool = False
    """Whether it ended because the results folder's disk was full."""
    damaged: bool = False
    """Whether its journal or its memory samples could not be read."""

    def updated(self, later: "Facts") -> "Facts":
        """Returns these facts, overridden by those that are set in `later`."""
        return self.model_copy(update=later.model_dump(exclude_unset=True))


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended, and what it had reached by then."""

    status: Annotated[AttemptStatus, Field(alias="verdict")]
    started_at: float
    finished_at: float
    cause: Cause | None = None
    error: str | None = None
    peak_memory_mib: float | None = None
    metrics: Metrics = field(default_factory=dict)
    """The last value of each metric."""
    training: _UncheckedTraining = None
    """The models that it trained. This is None in results of a release that did not record them."""
    metric_rows: int = 0
    facts: Facts = field(default_factory=Facts)
    notes: list[Note] = field(default_factory=list)
    leak: Leak | None = None
    checksums: dict[str, int] = field(default_factory=dict)
    """The CRC-32 of the attempt's data files, by file name."""
    reads_ids: list[str] = field(default_factory=list)
    """The records in `reads/` that together say what it used. It has none if that is not known."""
    externals_id: str | None = None
    """The record in `reads/` of what it used outside its copy of the project, if anything."""
    is_gathered: bool = False
    """Whether what it wrote is at the top of the run's `files`, wherever it ran."""
    teardown_s: float | None = None
    """The time from `finished_at` until this was stored, less any without a launcher."""

    @property
    def duration_s(self) -> float:
        return max(0.0, self.finished_at - self.started_at)
