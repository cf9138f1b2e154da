"""Reading what `planning` needs to know from a results folder."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache

from ..core.errors import UsageError
from ..manifest import Job
from ..planning.capacity import Size
from ..planning.history import History, Observation, ObservationKey, PastAttempt, Run
from ..planning.ids import AttemptId
from ..planning.plan import JobVersion, Plan
from ..planning.reuse import Judge
from ..planning.trials import expand
from ..records.states import TrialStatus
from ..records.trial import Trial
from ..reuse.baselines import Baseline
from ..reuse.judge import Present, RunJudge
from ..store.executions import Execution, next_execution_number, read_plan
from ..store.folder import ResultsFolder
from ..tables.rows import Row
from .batch import JobBatch
from .environment import withheld_among, withheld_variables
from .upstream_results import StoredUpstreamResults

Executions = dict[str, list[Execution]]  # By trial id, oldest first.
_log = logging.getLogger(__name__)


def log_decisions(decisions: Iterable[str]) -> None:
    for decision in decisions:
        _log.info(decision)


def last_attempt_id(execution: Execution) -> AttemptId:
    return AttemptId(execution.folder.parent.name, execution.number, execution.attempts[-1].number)


def judge_for(batch: JobBatch, results: ResultsFolder, executions: Executions) -> RunJudge:
    @cache
    def jobs_by_setting() -> dict[str, list[str]]:
        found = defaultdict(list)
        kept = (t for t in read_plan(results) if t.search or batch.manifest.adds_to_results)
        for trial in (*kept, *(t for job in batch.manifest.jobs for t in expand(job, ""))):
            found[trial.setting].append(trial.job)
        return found

    def find(trial: Trial) -> JobVersion | bool:
        jobs = jobs_by_setting().get(trial.setting, [])
        # A job that the manifest no longer has may have been renamed.
        name = trial.job if trial.job in batch.manifest.indices else next(iter(jobs), "")
        return name in jobs and (batch.jobs[name].version if name in batch.jobs else True)

    def baseline_of(version: JobVersion, contents_id: str) -> Baseline:
        return batch.baseline(version.job.name, version.provenance_id, contents_id)

    withheld = cache(lambda job: withheld_variables(batch.jobs[job].job))

    def now_set(names: Collection[str], job: Job) -> list[str]:
        return withheld_among(names, withheld(job.name))

    present = Present(batch.project, batch.output_files, baseline_of, now_set, find)
    return RunJudge(present, results, executions)


def make_plan(
    batch: JobBatch,
    results: ResultsFolder,
    executions: Executions,
    *,
    fresh: bool,
    budget: int,
    has_the_lock: bool = False,
    keep_results: bool = False,
    judge: RunJudge | None = None,
) -> Plan:
    """Returns the plan for the batch. Its history has no observations yet."""
    if fresh and keep_results:
        raise UsageError("--fresh runs every trial again, so it cannot go with --keep-results")
    trial_ids = os.listdir(results.trials) if results.trials.is_dir() else []
    history = History(
        runs={trial_id: list(map(_as_run, past)) for trial_id, past in executions.items()},
        planned=read_plan(results),
        next_run_numbers={name: next_execution_number(results, name) for name in trial_ids},
    )
    return Plan(
        [planned.version for planned in batch.jobs.values()],
        batch.manifest.indices,
        history,
        is_partial=batch.is_partial,
        fresh=fresh,
        now=time.time(),
        budget=budget,
        judge=judge or judge_for(batch, results, executions),
        keep_results=keep_results,
        evidence=StoredUpstreamResults(batch.manifest, results, executions, may_write=has_the_lock),
        drawn_in=batch.drawn_in,
        adds=batch.manifest.adds_to_results,
        left_out_below=batch.left_out_below,
    )


def _as_run(execution: Execution) -> Run:
    attempts = []
    for attempt in execution.attempts:
        request = attempt.request
        size = Size(request.cpus, request.memory_limit, request.gpus, tuple(request.gpu_ids))
        attempts.append(PastAttempt(attempt.number, size, attempt.outcome))
    trial, trial_id = execution.trial, execution.folder.parts[-2]
    return Run(
        trial=trial if trial.id == trial_id else replace(trial, id=trial_id),
        number=execution.number,
        attempts=attempts,
        damage=execution.damage,
        cleaned=execution.cleaned,
        filled_the_disk=execution.found_the_disk_full,
    )


def observe(
    batch: JobBatch, versions: Iterable[JobVersion], executions: Iterable[Execution], judge: Judge
) -> dict[ObservationKey, Observation]:
    """Returns what the searches of these jobs can learn from those executions that are done."""
    searching = [version for version in versions if version.job.search]
    found = {}
    for execution in executions if searching else ():
        if not execution.status.is_done or execution.cleaned:
            continue
        attempt = last_attempt_id(execution)
        first_name = attempt.trial_id.rpartition("-")[0]  # Its job may have been renamed since.
        for version in searching:
            job = version.job
            may_be_its_job = first_name == job.name or first_name not in batch.manifest.indices
            if may_be_its_job and not judge.changes(_as_run(execution), version):
                key = ObservationKey(job.name, attempt.trial_id, attempt.run)
                found[key] = _observation(job, execution)
    return found


def _observation(job: Job, execution: Execution) -> Observation:
    assert job.search is not None
    # The job's present score rule applies, which may not be the one that the trial ran under.
    metrics = Row(replace(execution.trial, score=job.score), execution).reached
    if not job.search.prune and execution.status != TrialStatus.PRUNED:
        return Observation(metrics)
    import pyarrow.parquet as pq

    with pq.ParquetFile(execution.attempts[-1].files.metrics) as file:
        columns = file.read(["phase", "name", "epoch", "value"]).to_pydict().values()
    curve = [
        value
        for phase, name, epoch, value in zip(*columns, strict=True)
        if epoch is not None
        and (f"val_{name}" if phase == "val" else name) == job.search.epoch_metric
    ]
    return Observation(metrics, curve)
