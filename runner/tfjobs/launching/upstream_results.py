"""Reading from the results what `planning.needs` asks about the runs that other trials need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from ..core.digest import digest
from ..core.goals import Objective
from ..files.data import DataScanner
from ..manifest import Job, Manifest
from ..manifest.paths import on_host
from ..planning.history import Run
from ..planning.needs import Product
from ..records.summary import CheckResult
from ..records.trial import Trial
from ..reporting.comparing.winners import NoWinner, choose_winner
from ..reporting.history.checks import Checker
from ..reporting.history.renames import Renames
from ..reporting.text import values_text
from ..store import products
from ..store.executions import Execution, execution_of
from ..store.folder import ResultsFolder
from ..tables.rows import Row, current_rows


def _failure(results: Iterable[CheckResult]) -> str | None:
    for result in results:
        if not result.passed:
            setting = f" for {values_text(result.values)}" if result.values else ""
            return f"{result.metric}{setting} {result.problem}"
    return None


class StoredUpstreamResults:
    """Reads a results folder. Only the launch that has its lock `may_write` there."""

    def __init__(
        self,
        manifest: Manifest,
        results: ResultsFolder,
        executions: Mapping[str, list[Execution]],
        *,
        may_write: bool,
    ) -> None:
        self._root, self._results, self._executions = manifest.root, results, executions
        self._jobs = {job.name: job for job in manifest.jobs}
        self._may_write = may_write
        self._checker = Checker(results.summaries(), Renames(results, manifest.jobs, executions))
        self._records: dict[tuple[str, int], products.FilesRecord | None] = {}

    def product_of(self, job: Job, run: Run) -> Product | None:
        execution = execution_of(run, self._executions)
        folder = str(execution.work_dir.relative_to(self._results.trials))
        if not execution.attempts[-1].files.outcome.exists():
            return Product(folder, "")  # `plan` sees this, before a launch has fetched the files.
        if not self._is_intact(run):
            return None
        key = run.trial.id, run.number
        record = self._records.get(key)
        if record is None:
            record = products.read_files(execution.work_dir, self._outputs_version(job))
            self._records[key] = record
            if self._may_write:
                products.save_record(execution.folder, record)
        return Product(folder, record.digest, record.outputs)

    def _outputs_version(self, job: Job) -> str | None:
        scans = DataScanner(self._root, self._results.path).scan(job.outputs, ())
        return digest([scan.version for scan in scans.values()]) if scans else None

    def what_is_gone(self, job: Job, run: Run) -> str | None:
        dependents = [self._jobs[name] for name in job.dependents if name in self._jobs]
        written = [on_host(self._root, path) for path in job.outputs]
        for reader in dependents if written else ():
            for path in reader.data:
                place = on_host(self._root, path)
                if any(map(place.is_relative_to, written)) and not place.exists():
                    return f"{path} is missing"
        is_taken = any(need.job == job.name for other in dependents for need in other.needs)
        is_settled = execution_of(run, self._executions).attempts[-1].files.outcome.exists()
        if is_taken and is_settled and not self._is_intact(run):
            return "its files were changed or removed"
        return None

    def missing_data(self, job: Job) -> str | None:
        return next((path for path in job.data if not on_host(self._root, path).exists()), None)

    def why_unfit(self, writer: str, trials: Sequence[Trial]) -> str | None:
        rows = [
            Row(replace(runs[-1].trial, score=trial.score), runs[-1])
            for trial in trials
            if (runs := [run for run in self._executions.get(trial.id, ()) if run.attempts])
        ]
        if unfinished := next((row for row in rows if not row.status.is_done), None):
            return f"and the last run of {unfinished.trial.id} did not succeed"
        job, checker = self._jobs[writer], self._checker
        failure = _failure(
            chain(checker.of_each_setting(job, rows), checker.of_the_best(job, rows))
        )
        return failure and f"whose check failed: {failure}"

    def best_of(
        self, job: Job, trials: Sequence[Trial], objective: Objective | None
    ) -> Trial | str:
        rows = current_rows(trials, self._executions)
        try:
            return choose_winner(job, rows, objective).best_repeat.trial
        except NoWinner as why:
            return str(why)

    def failed_check(self, job: Job, trials: Sequence[Trial], *, on_best: bool) -> str | None:
        rows = current_rows(trials, self._executions)
        results = self._checker.of_the_best if on_best else self._checker.of_each_setting
        return _failure(results(job, rows))

    def _is_intact(self, run: Run) -> bool:
        """Returns whether its files are as when first taken. It looks once in a launch."""
        key, execution = (run.trial.id, run.number), execution_of(run, self._executions)
        if key not in self._records:
            stored = products.load_record(execution.folder)
            if stored is None:
                return execution.work_dir.is_dir()
            record = self._records[key] = products.if_unchanged(stored, execution.work_dir)
            if record and record != stored and self._may_write:
                products.save_record(execution.folder, record)
        return self._records[key] is not None
