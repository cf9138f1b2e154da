"""What follows from a run's outcomes, for planning and for the stored records alike."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from .outcome import Outcome
from .states import Cause, TrialStatus
from .trial import Trial


class FailureReason(NamedTuple):
    """Why a trial failed. Both parts are None if it did not."""

    cause: Cause | None
    error: str | None


class _HasOutcome(Protocol):
    outcome: Outcome | None


A = TypeVar("A", bound=_HasOutcome)


class BaseRun(Generic[A]):
    """One run of a trial, over as many attempts as it takes. Nothing here does I/O."""

    trial: Trial
    number: int
    attempts: list[A]
    damage: str | None
    cleaned: bool

    @property
    def is_open(self) -> bool:
        """Whether its last attempt is running or queued."""
        return self.status == TrialStatus.RUNNING

    @property
    def outcomes(self) -> list[Outcome]:
        return [attempt.outcome for attempt in self.attempts if attempt.outcome]

    @property
    def open_attempt(self) -> A | None:
        """The last attempt, if it has no outcome yet."""
        return self.attempts[-1] if self.attempts and not self.attempts[-1].outcome else None

    @property
    def status(self) -> TrialStatus:
        if self.damage:
            return TrialStatus.FAILED
        if not self.attempts:
            return TrialStatus.PENDING
        outcome = self.attempts[-1].outcome
        return TrialStatus.after(outcome.status if outcome else None)

    @property
    def failure(self) -> FailureReason:
        if self.damage:
            return FailureReason(
                Cause.LOST, f"{self.damage} is damaged; launch again to rerun this trial"
            )
        if self.status != TrialStatus.FAILED:
            return FailureReason(None, None)
        last = self.outcomes[-1]
        mismatch = next((o for o in self.outcomes if o.cause == Cause.REPLAY_MISMATCH), None)
        if mismatch and last.cause == Cause.OUT_OF_MEMORY:
            return FailureReason(
                Cause.REPLAY_MISMATCH,
                f"it does not fit in memory, and cannot be recycled: {mismatch.error}. Make the "
                "script repeat itself (seed every generator, sort file lists, keep the time out "
                f"of file names), or give it more memory. {last.facts.growth or ''}".rstrip(),
            )
        return FailureReason(last.cause, last.error)


R = TypeVar("R", bound=BaseRun[Any])


def current_run(trial: Trial, runs: Sequence[R]) -> R | None:
    """Returns the latest run that counts for the trial, so undoing an edit restores results."""
    usable = (run for run in reversed(runs) if trial.accepts(run.number, run.trial))
    return next((run for run in usable if not run.cleaned), None)
