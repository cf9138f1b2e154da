"""A manifest together with the project it points at: checked, and expanded into trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..digest import digest
from ..errors import UsageError
from ..executors.base import Executor
from ..manifest import Job, Manifest
from ..manifest.paths import on_host
from ..results.folder import ResultsFolder
from ..source.project import Project
from ..source.routing import Routes, route_job
from ..trials import Trial, basis_of, expand, stamp_data
from ..units import format_size
from .packing import SMALLEST_GPU_CAP_MIB, gpu_memory_cap_mib


@dataclass(frozen=True)
class PlannedJob:
    job: Job
    routes: Routes
    basis: dict[str, Any]
    trials: list[Trial]


@dataclass(frozen=True)
class Batch:
    manifest: Manifest
    project: Project
    jobs: dict[str, PlannedJob]  # only the chosen ones
    is_partial: bool

    @property
    def warnings(self) -> list[str]:
        return [f"{name}: {text}" for name, j in self.jobs.items() for text in j.routes.warnings]


def read_batch(manifest: Manifest, results: ResultsFolder, only: Sequence[str] = ()) -> Batch:
    root = manifest.root
    shared = {on_host(root, path) for job in manifest.jobs for path in (*job.data, *job.outputs)}
    try:
        project = Project.read(root, {*shared, results.path}) if manifest.jobs else Project(root)
    except UsageError:
        manifest.document.raise_problems()  # a misspelt `data` may be why it is too big
        raise
    routes = {job.name: route_job(project.sources, job) for job in manifest.jobs}
    for job in manifest.jobs:
        if problem := routes[job.name].entry_problem:
            manifest.report(job, ("run",), problem)
        for name, problem in routes[job.name].problems.items():
            manifest.report_value(job, name, problem)
        for path in job.data:
            if results.path.is_relative_to(on_host(root, path).resolve()):
                manifest.report(job, ("data",), f"{path!r} holds the results; give another --out")
    manifest.document.raise_problems()

    for name in set(only) - routes.keys():
        near = get_close_matches(name, routes, n=1)
        advice = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(routes)}"
        raise UsageError(f"{manifest.path} has no job {name!r}; {advice}")
    chosen = [job for job in manifest.jobs if not only or job.name in only]
    stamps = {path: stamp_data(root, path) for path in {p for job in chosen for p in job.data}}
    jobs = {}
    for job in chosen:
        basis = basis_of(job, project.digests, stamps)
        jobs[job.name] = PlannedJob(job, routes[job.name], basis, list(expand(job, digest(basis))))
    return Batch(manifest, project, jobs, is_partial=bool(only))


def require_runnable(batch: Batch, executor: Executor) -> None:
    """Refuses up front whatever could never run here."""
    capacity, report = executor.capacity(), batch.manifest.report
    cards, where = capacity.cards, "the largest node" if capacity.is_cluster else "this machine"
    for job in (planned.job for planned in batch.jobs.values()):
        for place, problem in executor.refusals(job):
            report(job, place, problem)
        for name in job.missing_variables():
            report(job, ("pass_env",), f"{name} is not set; set it, or remove it from the list")
        wanted = job.resources
        for key, amount, most, shown in (
            ("cpus", wanted.cpus, capacity.cpus, capacity.cpus),
            ("memory", wanted.memory, capacity.memory, format_size(capacity.memory)),
            ("gpus", 0 if capacity.is_cluster else wanted.gpus, len(cards), len(cards)),
        ):
            if amount and amount > most:
                advice = "ask for less" if most else "`tfjobs doctor` says why"
                problem = f"can never fit: {where} has {shown} for trials; {advice}"
                report(job, ("resources", key), problem)
        caps = [gpu_memory_cap_mib(card, wanted.gpus) for card in cards if 0 < wanted.gpus < 1]
        if caps and min(caps) < SMALLEST_GPU_CAP_MIB:
            problem = "leaves no memory once CUDA has started; ask for a larger share"
            report(job, ("resources", "gpus"), problem)
    batch.manifest.document.raise_problems()


def results_for(manifest: Manifest, out: Path | None) -> ResultsFolder:
    results = ResultsFolder(out or manifest.default_results)
    if not manifest.document.problems:
        results.require_usable()
    return results
