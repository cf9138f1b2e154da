"""A search as a source of trials. All that it knows comes from the plan and the history."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from tfjobs_worker.protocol import Pruning

from ..core.averages import mean
from ..core.digest import canonical, digest
from ..manifest import Job
from ..manifest.search import Search
from ..results.states import TrialStatus
from ..results.trial import Trial, Values
from .history import History, Observation, ObservationKey, Run
from .sampling import Sample, pruning_thresholds
from .trials import repeats_of

Sampler = Callable[[Search, int, Sequence[Sample]], Values | None]  # As `sampling.propose`.
_FEWEST_AT_ONCE = 4


class RunningSearch:
    """The search for one combination of a job's `grid` and `cases`, whose values are `fixed`.

    `given` has the `given` of each repeat. Other inputs begin another search, as other data does.
    """

    def __init__(
        self,
        job: Job,
        fixed: Values,
        provenance_id: str,
        history: History,
        sampler: Sampler,
        given: Sequence[str] = (),
    ) -> None:
        assert job.search is not None
        self.job, self._search, self._fixed = job, job.search, fixed
        self._provenance_id, self._history, self._sampler = provenance_id, history, sampler
        # Asking for more samples, or turning pruning on, continues the same search.
        settings = job.search.model_dump(exclude={"samples", "prune"})
        self.key_under: Callable[[str], str] = cache(
            lambda its_id: digest([job.name, job.seed, its_id, fixed, settings, *given])
        )  # Its key under any provenance.
        self.key = self.key_under(provenance_id)
        self.ended_early: str | None = None  # The reason, as the summary gives it.
        self.has_failed = False
        self._samples: dict[str, list[Trial]] = {}  # The repeats of each setting, by its values.

    @property
    def samples_left(self) -> int:
        return 0 if self.ended_early else self._search.samples - len(self._samples)

    @property
    def should_wait(self) -> bool:
        """Whether to wait for results. Samples that all start at once learn nothing from others."""
        if self._search.sampler == "random" and not self._search.prune:
            return False
        in_flight = {canonical(run.trial.values) for run in self._all_runs() if run.is_open}
        return len(in_flight) >= max(_FEWEST_AT_ONCE, self._search.samples // 4)

    def add(self, values: Values) -> list[Trial]:
        """Returns the trials for these values, or none if it has them already or has enough."""
        if canonical(values) in self._samples or not self.samples_left:
            return []
        trials = list(repeats_of(self.job, values, self._provenance_id, search=self.key))
        self._samples[canonical(values)] = trials
        return trials

    def track(self, trial: Trial) -> None:
        """Replaces one of its trials by the plan's version, which may have an older id."""
        self._samples[canonical(trial.own_values)][trial.repeat] = trial

    def next_trials(self) -> list[Trial]:
        """Chooses new values and returns their trials. It returns none once the search is over."""
        self.fail_if_the_metric_is_missing()
        if not self.samples_left:
            return []
        earlier = [self._sample(repeats) for repeats in self._samples.values()]
        chosen = self._sampler(self._search, self.job.seed, earlier)
        if chosen is None:
            self.ended_early = f"its search has tried all {len(self._samples)} settings there are."
        return self.add(self._fixed | chosen) if chosen else []

    def fail(self, reason: str) -> None:
        self.ended_early, self.has_failed = reason, True

    def fail_if_the_metric_is_missing(self) -> None:
        succeeded = (run for run in self._all_runs() if run.status == TrialStatus.SUCCEEDED)
        recorded = [self._observation(run).metrics for run in succeeded]
        if recorded and not any(self._search.metric in metrics for metrics in recorded):
            self.fail(
                f"its search stopped, because no trial records {self._search.metric!r}. "
                f"They record: {', '.join(recorded[0]) or 'nothing'}."
            )

    def pruning(self) -> Pruning | None:
        """Returns the thresholds for a trial that starts now, or None if pruning is off."""
        if not self._search.prune:
            return None
        curves = [self._observation(run).curve for run in self._all_runs() if run.status.is_done]
        goal = self._search.direction
        return Pruning(self._search.epoch_metric, goal, pruning_thresholds(curves, goal))

    def _runs_of(self, trials: Iterable[Trial]) -> list[Run]:
        return list(filter(None, map(self._history.current_run, trials)))

    def _all_runs(self) -> list[Run]:
        return self._runs_of(trial for repeats in self._samples.values() for trial in repeats)

    def _observation(self, run: Run) -> Observation:
        key = ObservationKey(self.job.name, run.trial.id, run.number)
        return self._history.observations[key]

    def _sample(self, repeats: list[Trial]) -> Sample:
        values, runs = repeats[0].own_values, self._runs_of(repeats)
        if pruned := [self._observation(r).curve for r in runs if r.status == TrialStatus.PRUNED]:
            return Sample(values, curve=[v for v in min(pruned, key=len) if math.isfinite(v)])
        ended = (TrialStatus.SUCCEEDED, TrialStatus.FAILED)
        if len(runs) < len(repeats) or any(run.status not in ended for run in runs):
            return Sample(values, running=True)
        metric = self._search.metric
        scores = [self._observation(run).metrics.get(metric) for run in runs if run.status.is_done]
        numbers = [s for s in scores if isinstance(s, int | float) and math.isfinite(s)]
        return Sample(values, score=mean(numbers) if len(numbers) == len(repeats) else None)
