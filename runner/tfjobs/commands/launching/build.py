"""`tfjobs build`: build a manifest's images or environments ahead of time."""

from pathlib import Path

from ... import executors
from ...core.errors import UsageError
from ...launching.batch import read_batch, results_for
from ...manifest import load_manifest
from ..output import say


def run(
    manifest: Path, executor: str, only: list[str], export: Path | None, platform: str | None
) -> None:
    if platform and not export:
        raise UsageError("--platform is for the images of another machine; add --export DIR")
    loaded = load_manifest(manifest)
    results = results_for(loaded, None)
    jobs = [planned.job for planned in read_batch(loaded, results, only).jobs.values()]
    if export:
        from ...executors.images import open_image_store

        images = open_image_store()
        architecture = platform and platform.removeprefix("linux/")
        for job in jobs:
            say(f"{job.name}: {images.export(job, export, say, architecture)}")
        if not platform and images.info.architecture != "amd64":
            built_for = images.info.architecture
            say(f"These are for {built_for}. For an x86 cluster, add --platform linux/amd64.")
        return
    engine = executors.open_executor(executors.resolve(executor, results), results, loaded)
    for job in jobs:  # Resources are not checked, since an image may be built for a larger machine.
        for place, problem in engine.refusals(job):
            loaded.report(job, place, problem)
    loaded.document.raise_problems()
    for job in jobs:
        runtime = engine.prepare(job, say)
        say(f"{job.name}: {runtime.image or runtime.python}")
