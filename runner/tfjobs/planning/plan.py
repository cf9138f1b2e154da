"""Decides which trials a launch has, which of them need to run, and why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ..core.units import format_duration
from ..manifest import Job
from ..results.provenance import Provenance
from ..results.states import Cause, TrialStatus
from ..results.trial import Trial
from .history import History, Run
from .retry import next_attempt
from .sampling import propose
from .search import RunningSearch, Sampler
from .trials import differences, expand, value_sets

# After these failures a run's checkpoints are still good, so the next run takes them over.
_RESUMABLE = (Cause.OUT_OF_MEMORY, Cause.GPU_OUT_OF_MEMORY, Cause.TIMEOUT, Cause.KILLED, Cause.LOST)
_CLOCK_SKEW_S = 300.0  # How far a node's clock may be ahead of the launcher's.


@dataclass(frozen=True)
class JobVersion:
    """A job, with the version of the code and the data that it runs on."""

    job: Job
    provenance: Provenance


@dataclass
class Work:
    """A trial that needs to run."""

    trial: Trial
    reason: str  # As `tfjobs plan` shows it.
    run: Run | None = None  # The run to continue. Without one, a new run begins.
    checkpoints_from: Run | None = None  # The run whose checkpoints a new one takes over.


def in_starting_order(needed: Iterable[Work]) -> list[Work]:
    """Puts all first repeats first, so that a launch that is cut short compares every setting.

    A trial that filled the disk goes last, or it might keep the rest from ever running.
    """
    return sorted(needed, key=lambda w: (bool(w.run and w.run.filled_the_disk), w.trial.repeat))


class Plan:
    """The trials of a launch. Searches add to it, and a change of data replaces a job's part.

    `jobs` are those chosen to run, and `job_order` has the position of every job in the manifest.
    `is_partial` says that `--only` chose them, so that other jobs keep their rows. `budget` is the
    most memory that a trial can get.
    """

    def __init__(
        self,
        jobs: Iterable[JobVersion],
        job_order: Mapping[str, int],
        history: History,
        *,
        is_partial: bool,
        fresh: bool,
        now: float,
        budget: int,
        sampler: Sampler = propose,
    ) -> None:
        self.jobs = {version.job.name: version for version in jobs}
        self.history = history
        self.trials: list[Trial] = []  # One for each row, also of the jobs that were not chosen.
        self.work: list[Work] = []
        self.damaged_files: list[str] = []
        self.searches: list[RunningSearch] = []
        self._job_order, self._now, self._budget, self._sampler = job_order, now, budget, sampler
        self._fresh_jobs = set(self.jobs if fresh else ())
        self._earlier = {trial.id: trial for trial in history.planned}
        self._orphans = _trials_of_removed_jobs(job_order, history)
        self._changes: dict[tuple[str, str], str] = {}

        for version in self.jobs.values():
            self._add_job(version)
        if is_partial:
            ours = {trial.id for trial in self.trials}
            others = (trial for trial in self._earlier.values() if trial.job not in self.jobs)
            self.trials += [trial for trial in others if trial.id not in ours]
            self._sort_trials()

    @property
    def trials_to_be_chosen(self) -> int:
        """How many trials the searches have yet to choose values for."""
        return sum(search.samples_left * search.job.repeats for search in self.searches)

    @property
    def jobs_with_work(self) -> list[str]:
        searching = (search.job.name for search in self.searches if search.samples_left)
        return list(dict.fromkeys([*(work.trial.job for work in self.work), *searching]))

    def add(self, trials: Iterable[Trial], search: RunningSearch | None = None) -> list[Work]:
        """Adds the trials, and returns the work that they need."""
        known = len(self.work)
        for trial in map(self._linked_to_history, trials):
            self.trials.append(trial)
            self.work += filter(None, [self._work_for(trial)])
            if search:
                search.track(trial)
        return self.work[known:]

    def replace_job(self, version: JobVersion, now: float) -> list[Work]:
        """Plans a job again for its changed data, and returns the work that it needs now."""
        name, self._now = version.job.name, now
        self.jobs[name] = version
        self._fresh_jobs.discard(name)
        self._earlier |= {trial.id: trial for trial in self.trials}
        self.trials = [trial for trial in self.trials if trial.job != name]
        self.searches = [search for search in self.searches if search.job.name != name]
        work_so_far, self.work = self.work, []
        self._add_job(version)
        self._sort_trials()
        needed = self.work
        untouched = {trial.id for trial in self.trials} - {work.trial.id for work in needed}
        self.work = [work for work in work_so_far if work.trial.id in untouched] + needed
        return needed

    def _sort_trials(self) -> None:
        self.trials.sort(key=lambda trial: self._job_order.get(trial.job, len(self._job_order)))

    def _add_job(self, version: JobVersion) -> None:
        job, provenance_id = version.job, version.provenance.id
        self.add(expand(job, provenance_id))
        if job.search is None:
            return
        sampled = defaultdict(list)  # The values that each search chose in earlier launches.
        for trial in () if job.name in self._fresh_jobs else self._earlier.values():
            sampled[trial.search].append(trial.values)
        for fixed in value_sets(job):
            search = RunningSearch(job, fixed, provenance_id, self.history, self._sampler)
            self.searches.append(search)
            for values in sampled[search.key]:
                self.add(search.add(values), search)

    def _linked_to_history(self, trial: Trial) -> Trial:
        """Returns the trial with the id that its results have, and the first run that counts."""
        if self._orphans and trial.id not in self.history.runs:
            same_trials = self._orphans.get(trial.identity)
            trial = replace(trial, id=same_trials.pop()) if same_trials else trial
        if trial.job in self._fresh_jobs:
            return replace(trial, first_run=self.history.next_run_number(trial.id))
        return replace(trial, first_run=self._earlier.get(trial.id, trial).first_run)

    def _work_for(self, trial: Trial) -> Work | None:
        if current := self.history.current_run(trial):
            self.damaged_files += filter(None, [current.damage])
            return self._work_after(trial, current)
        if not (runs := self.history.runs.get(trial.id)):
            return Work(trial, "new")
        before = runs[-1].trial.provenance_id
        if before == trial.provenance_id or trial.job in self._fresh_jobs:
            return Work(trial, "--fresh")
        return Work(trial, self._what_changed(trial.job, before))

    def _work_after(self, trial: Trial, current: Run) -> Work | None:
        job = self.jobs[trial.job].job
        if current.damage:
            return Work(trial, f"{current.damage} is damaged")
        if current.is_open:
            return Work(trial, "still running", current)
        last = current.outcomes[-1]
        if current.status == TrialStatus.PRUNED and not (job.search and job.search.prune):
            return Work(trial, "was pruned, and pruning is off")
        if current.status.is_done:
            age = self._now - last.finished_at
            if job.max_age is None or -min(_CLOCK_SKEW_S, job.max_age) <= age <= job.max_age:
                return None
            if age < 0:
                reason = "finished in the future by this clock, so max_age cannot be told"
                return Work(trial, reason)
            return Work(trial, f"older than max_age ({format_duration(job.max_age)})")
        has_failed = current.status == TrialStatus.FAILED
        reason = f"failed: {current.failure}" if has_failed else "interrupted"
        if next_attempt(job, current.attempts, self._budget):
            return Work(trial, reason, current)
        return Work(trial, reason, checkpoints_from=current if last.cause in _RESUMABLE else None)

    def _what_changed(self, job: str, provenance_id: str) -> str:
        if (job, provenance_id) not in self._changes:
            before = self.history.provenances.get(provenance_id, Provenance())
            changes = differences(before, self.jobs[job].provenance)
            more = f" and {len(changes) - 3} more" if changes[3:] else ""
            self._changes[job, provenance_id] = ", ".join(changes[:3]) + more
        return self._changes[job, provenance_id]


def _trials_of_removed_jobs(job_order: Mapping[str, int], history: History) -> dict[str, list[str]]:
    """Returns their ids by identity. A renamed job finds its results there, and reruns nothing."""
    found: dict[str, list[str]] = {}
    for trial_id, runs in history.runs.items():
        if trial_id.rpartition("-")[0] not in job_order:
            found.setdefault(runs[-1].trial.identity, []).append(trial_id)
    return found
