"""A launch from beginning to end: locking the results, planning, the loop, and the summary."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .. import executors
from ..analysis.checks import run_checks
from ..analysis.notes import notes_on
from ..analysis.renames import Renames
from ..analysis.report import cached_findings, write_page, write_report
from ..analysis.summary import counts_of, failures_of
from ..core.deadline import Deadline
from ..core.errors import (
    EXIT_DEADLINE,
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    MachineError,
    UsageError,
    os_errors_as_machine_errors,
)
from ..core.files import remove_large_tree, remove_tree
from ..core.units import counted, format_duration
from ..executors.base import Executor
from ..executors.registry import fallback_reason, record_choice
from ..files.digests import Digests
from ..files.own_output import remember_output_files
from ..manifest import Manifest
from ..planning.ids import next_launch_id
from ..planning.plan import Plan
from ..results.cache import Cache
from ..results.dataset import write_dataset
from ..results.folder import ResultsFolder
from ..results.index import read_executions, read_trials
from ..results.owner import other_owner, record_owner, require_own_folder
from ..results.rows import Row, current_rows
from ..results.space import explaining_a_full_disk
from ..results.state_key import state_key
from ..results.summary import LaunchSummary
from ..reuse.data_watch import DataWatch
from ..store.serialization import save
from .attempts import OpenAttempts
from .batch import Batch, read_batch, require_runnable, results_for, take_snapshot
from .history import Executions, every_execution, judge_for, make_plan
from .idle import IdleLaunch
from .interrupts import Interrupts, Stopped
from .loop import Loop
from .progress import Progress
from .shortfall import shortfall
from .staging import Stager

# A launch that ran fewer of the trials than this leaves it to the next one to index them.
_MOST_UNINDEXED_SHARE = 0.1
_MANY_FILES = 2000  # Removing the copies of a larger project is a wait worth announcing.


@dataclass(frozen=True)
class Options:
    """The flags of `tfjobs launch`. `step_limit` cuts each trial short, for `diagnose`."""

    out: Path | None = None
    executor: str = executors.AUTO
    parallel: int | None = None
    only: Sequence[str] = ()
    fresh: bool = False
    step_limit: int | None = None
    deadline: Deadline | None = None
    keep_results: bool = False
    keep_going: bool = False


def run_launch(
    manifest: Manifest, options: Options, progress: Progress, interrupts: Interrupts | None = None
) -> LaunchSummary:
    """Runs a launch and returns its summary, which has an `error` if the report is missing."""
    began, interrupts = time.monotonic(), interrupts or Interrupts()
    interrupts.deadline = options.deadline
    if options.executor not in (choices := [executors.AUTO, *executors.names()]):
        raise UsageError(f"the executor is one of {', '.join(choices)}")
    if options.parallel is not None and options.parallel < 1:
        raise UsageError("parallel is at least 1")
    with os_errors_as_machine_errors(), interrupts.raised():
        results = results_for(manifest, options.out)
        batch = read_batch(manifest, results, options.only, progress.say)
        name = executors.resolve(options.executor, results)
        executor = executors.open_executor(name, results, manifest)
        require_runnable(batch, executor)
        reason = fallback_reason(options.executor, name)
        progress.say(f"Using {executor.describe()}" + (f": {reason}" if reason else ""))
        if deadline := options.deadline:
            left = format_duration(max(deadline.left_s, 0))
            progress.say(f"Deadline: {deadline.local:%a %H:%M:%S %Z}, in {left}")
        with explaining_a_full_disk(results), results.locked():
            if options.out is None:
                require_own_folder(results, manifest.path)
            with interrupts.listening(results.stop_request):
                results.create()
                return _Launch(batch, results, executor, options, progress, interrupts, began).run()


@contextmanager
def holding(
    results: ResultsFolder,
    executor: Executor,
    root: Path | None,
    executions: Executions | None = None,
    known: Digests | None = None,
) -> Iterator[tuple[Executions, OpenAttempts]]:
    """Takes over the folder's attempts, and afterwards removes what ended attempts left."""
    executions = read_executions(results) if executions is None else executions
    attempts = OpenAttempts(results, executor, root, known)
    attempts.adopt(executions)
    try:
        yield executions, attempts
    finally:
        executor.close(attempts.running)
        if not attempts.running:
            remove_tree(results.scratch)


def _launch_ids(results: ResultsFolder, executions: Executions) -> set[str]:
    """Returns the ids of earlier launches. One that was killed left attempts, but no summary."""
    attempts = (attempt for e in every_execution(executions) for attempt in e.attempts)
    summarised = {path.stem for path in results.launches.glob("*.json")}
    return summarised | {attempt.request.launch_id for attempt in attempts}


class _Launch:
    def __init__(
        self,
        batch: Batch,
        results: ResultsFolder,
        executor: Executor,
        options: Options,
        progress: Progress,
        interrupts: Interrupts,
        began: float,
    ) -> None:
        self._batch, self._results, self._executor = batch, results, executor
        self._options, self._progress = options, progress
        self._started = began
        self._started_at = datetime.now(UTC) - timedelta(seconds=time.monotonic() - began)
        self._interrupts = interrupts
        self._earlier_owner = other_owner(results, batch.manifest.path)
        flags = options.fresh, options.keep_results, bool(options.deadline)
        settings = flags, executor.name, executor.capabilities, self._earlier_owner
        self._idle = IdleLaunch(batch, results, settings)

    def run(self) -> LaunchSummary:
        batch, results = self._batch, self._results
        if summary := self._repeat_an_idle_launch():
            return summary
        executions, self._trials_stamp = read_trials(results, update_index=True)
        root, known = batch.manifest.root, batch.project.known
        with holding(results, self._executor, root, executions, known) as (_, attempts):
            self._id = next_launch_id(self._started_at, _launch_ids(results, executions))
            remember_output_files(results.path, batch.output_files)
            data_watch = DataWatch(results, batch.scanner)
            data_watch.adopt(every_execution(executions), batch.jobs)
            plan = self._plan(executions)
            if plan.jobs_with_work:
                self._batch = take_snapshot(batch, results, self._executor)
                plan = plan if self._batch is batch else self._plan(executions)
            batch.aliases.store()
            loop = Loop(
                plan,
                self._prepare(plan),
                attempts,
                executions,
                self._progress,
                self._options.parallel,
                data_watch,
                self._judge,
                keep_going=self._options.keep_going,
            )
            with self._interrupts.counted():
                results.stale.touch()
                loop.save_plan(plan.trials)
                record_owner(results, batch.manifest.path)
                try:
                    self._run_loop(loop, attempts)
                except (MachineError, OSError):
                    with suppress(MachineError, OSError):
                        self._cancel_or_kill(attempts)
                        write_dataset(results, current_rows(plan.trials, executions), executions)
                    raise
                except Exception:  # This is a bug in tfjobs, so trials run on for the next launch.
                    with suppress(Exception):
                        write_dataset(results, current_rows(plan.trials, executions), executions)
                    raise
                return self._conclude(plan, executions, loop, attempts)

    def _repeat_an_idle_launch(self) -> LaunchSummary | None:
        """Ends as the last launch did, if that had nothing to do and nothing has changed since."""
        batch, results = self._batch, self._results
        summary = next(results.summaries(), None)
        answer = self._idle.recall(summary) if summary else None
        findings = answer and cached_findings(results, answer.state_key)
        if not (summary and answer and findings) or self._interrupts.count:
            return None
        self._id = next_launch_id(self._started_at, _launch_ids(results, {}))
        with holding(results, self._executor, batch.manifest.root, {}), self._interrupts.counted():
            remember_output_files(results.path, batch.output_files)
            batch.project.known.store()
            record_owner(results, batch.manifest.path)
            self._progress.say(answer.outlook)
            summary.launch_id, summary.started_at = self._id, self._started_at.isoformat()
            summary.duration_s = time.monotonic() - self._started
            if deadline := self._options.deadline:
                summary.deadline = deadline.local.isoformat()
            self._publish(summary, lambda: write_page(results, findings))
            self._idle.remember(answer, summary)
        return summary

    def _plan(self, executions: Executions) -> Plan:
        fresh, budget = self._options.fresh, self._executor.capacity().memory
        self._judge = judge_for(self._batch, self._results, executions)
        return make_plan(
            self._batch,
            self._results,
            executions,
            fresh=fresh,
            now=time.time(),
            budget=budget,
            has_the_lock=True,
            keep_results=self._options.keep_results,
            judge=self._judge,
        )

    def _prepare(self, plan: Plan) -> Stager:
        """Builds what the jobs with work run in. `tfjobs stop` or the deadline breaks that off."""
        results, say = self._results, self._progress.say
        stager = Stager(
            self._batch,
            results,
            self._executor,
            self._id,
            self._options.step_limit,
            self._options.deadline,
        )
        self._stager = stager
        for path in plan.damaged_files:
            say(f"{path} is damaged, so its trial runs again")
        with suppress(Stopped), self._interrupts.broken_off_by_stop():
            if plan.jobs_with_work:
                stager.set_up()
                for name in plan.jobs_with_work:
                    self._interrupts.raise_if_stopped()
                    stager.prepare(name, say)
                record_choice(results, self._executor.name)
        return stager

    def _run_loop(self, loop: Loop, attempts: OpenAttempts) -> None:
        try:
            loop.run(self._interrupts)
        finally:
            self._progress.end()
            attempts.note_which_are_queued()

    def _cancel_or_kill(self, attempts: OpenAttempts) -> None:
        try:
            attempts.cancel_all()
        finally:
            attempts.abandon()

    def _remove_the_copies(self) -> None:
        """Does the slow part of tidying up early, so that the summary's time includes it."""
        results = self._results
        if results.snapshot.exists() and len(self._batch.project.every_digest) > _MANY_FILES:
            self._progress.say("Removing the copies of the project")
        with suppress(OSError):
            remove_large_tree(results.spare_copies)
            remove_tree(results.snapshot)

    def _conclude(
        self, plan: Plan, executions: Executions, loop: Loop, attempts: OpenAttempts
    ) -> LaunchSummary:
        batch, results = self._batch, self._results
        every_row = current_rows(plan.trials, executions)
        key = state_key(results, every_row, executions)
        write_dataset(results, every_row, executions, key)
        batch.project.known.store()
        if len(plan.work) > _MOST_UNINDEXED_SHARE * len(executions):
            with suppress(OSError, MachineError):  # This only makes the next command quicker.
                read_trials(results, update_index=True)
        rows = [row for row in every_row if plan.is_asked_for(row.trial)]
        for search in plan.searches:
            search.fail_if_the_metric_is_missing()
        unfinished = [name for name in batch.jobs if not plan.dependencies.has_ended(name)]
        jobs = [planned.job for planned in batch.jobs.values()]
        renames, blocked = Renames(results, batch.manifest.jobs, executions), plan.blocked
        checks = run_checks(jobs, rows, results.summaries(), unfinished, renames)
        healthy = all(row.status.is_done for row in rows) and all(c.passed for c in checks)
        healthy &= not blocked and not any(search.has_failed for search in plan.searches)
        interrupted, has_passed = self._interrupts.by_the_user, self._interrupts.out_of_time
        undone = shortfall(plan, loop.scheduler, has_passed=has_passed, fresh=self._options.fresh)
        status = EXIT_DEADLINE if undone.trials else 0 if healthy else EXIT_FAILED
        notes = [f"{path} was damaged, so its trial was run again." for path in plan.damaged_files]
        notes += [
            f"{job}: its other trials were not started, since they would fail in the same way."
            + " --keep-going runs them all the same." * (job in loop.scheduler.futile_jobs)
            for job in sorted(loop.scheduler.abandoned_jobs)
        ]
        notes += sorted({f"{s.job.name}: {s.ended_early}" for s in plan.searches if s.ended_early})
        notes += self._judge.notes + plan.notes + undone.notes + self._stager.notes
        notes += self._notes_on_servers(rows)
        if self._earlier_owner:
            notes.append(
                f"this folder held the results of {self._earlier_owner}, now in its history."
            )
        if running := sum(row.is_open for row in rows):
            notes.append(
                f"{counted(running, 'trial')} will run on without a launcher. "
                "`tfjobs launch` takes over, and `tfjobs stop` ends them."
            )
        if not attempts.running:
            self._remove_the_copies()
        summary = LaunchSummary(
            name=batch.manifest.name,
            launch_id=self._id,
            manifest=str(batch.manifest.path),
            results=str(results.path),
            report=str(results.report),
            executor=self._executor.name,
            exit_status=EXIT_INTERRUPTED if interrupted else status,
            interrupted=interrupted,
            started_at=self._started_at.isoformat(),
            duration_s=time.monotonic() - self._started,
            counts=counts_of(rows),
            reused=plan.done_already,
            failures=failures_of(results, rows),
            blocked=blocked,
            checks=checks,
            notes=notes + batch.warnings + self._job_notes(rows, key),
        )
        if deadline := self._options.deadline:
            summary.deadline, summary.unfinished = deadline.local.isoformat(), undone.trials
        self._publish(summary, lambda: write_report(results, every_row, executions, state_key=key))
        answer = self._idle.answer_of(plan, every_row, key, self._trials_stamp, self._judge)
        if answer and not self._judge.notes:
            self._idle.remember(answer, summary)
        return summary

    def _notes_on_servers(self, rows: Sequence[Row]) -> list[str]:
        servers: dict[str, str] = {}
        for row in rows:
            if row.execution and self._batch.jobs[row.trial.job].job.max_age is None:
                for server in (
                    self._judge.surroundings.servers_of(row.execution) * row.status.is_done
                ):
                    servers.setdefault(row.trial.job, server)
        return [
            f"{job}: it reads from the network ({server}), so each launch runs it again. "
            '"max_age" says how long its results hold.'
            for job, server in servers.items()
        ]

    def _job_notes(self, rows: Sequence[Row], state_key: str | None) -> list[str]:
        jobs = {name: planned.job for name, planned in self._batch.jobs.items()}
        cache, can_fork = Cache(self._results), self._executor.capabilities.can_fork
        key = f"{state_key} {can_fork} {self._batch.jobs_text}"
        if state_key and (notes := cache.load("notes", list[str], key)) is not None:
            return notes
        by_job: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            by_job[row.trial.job].append(row)
        notes = [
            f"{name}: {note}"
            for name, job in jobs.items()
            for note in notes_on(job, by_job[name], can_fork=can_fork)
        ]
        cache.save("notes", notes, key)
        return notes

    def _publish(self, summary: LaunchSummary, make_report: Callable[[], object]) -> None:
        """Writes the summary and the report. A failure goes into the summary, which is not lost."""
        results = self._results

        def save_summary() -> None:
            results.launches.mkdir(exist_ok=True)
            save(results.summary(self._id), summary)

        try:
            with explaining_a_full_disk(results):
                save_summary()  # The report reads it.
                make_report()
        except Exception as error:
            why = str(error) if isinstance(error, MachineError) else repr(error)
            summary.error = f"the dataset is complete, but the report was not written: {why}"
            summary.report, summary.exit_status = None, MachineError.exit_status
            with suppress(OSError):
                save_summary()
