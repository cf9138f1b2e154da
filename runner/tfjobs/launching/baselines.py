"""Describing the project and a job as they are now, for later launches to compare with."""

import re
from functools import cache

from tfjobs_worker.protocol.cells import script_of

from ..results.baselines import Baseline, Contents, Route
from ..results.folder import ResultsFolder
from ..results.read_store import ReadStore
from ..source.project import Project
from ..source.python_text import why_tracking_would_disturb
from ..source.routing import Routes
from .batch import Batch

_SWITCH = "TFJOBS_TRACK_READS"
_LINE = re.compile(r"(:|, cell \d+, line )\d+$")


def contents_of(project: Project) -> Contents:
    return Contents(project.every_digest, project.modes, project.folders)


def baseline_of(batch: Batch, job: str, provenance_id: str, contents_id: str) -> Baseline:
    routes, layout = batch.jobs[job].routes, batch.layout
    renamed = [f"{package}={folder}" for package, folder in layout.renamed.items()]
    search_path = layout.folders + renamed
    folders = {path: scan.folders for path, scan in batch.jobs[job].data.items()}
    return Baseline(
        provenance_id, contents_id, _routes(routes), search_path, routes.imports, folders
    )


def _routes(routes: Routes) -> dict[str, Route]:
    targets = {name: constant.binding.name for name, constant in routes.constants.items()}
    places = {
        name: constant.places + [binding.place for binding in constant.overrides]
        for name, constant in routes.constants.items()
    }
    for name, destination in routes.destinations.items():
        targets[name], places[name] = destination.target, places.get(name, []) + destination.places
    return {
        name: Route(target, sorted(script_of(_LINE.sub("", place)) for place in places[name]))
        for name, target in targets.items()
    }


class Tracking:
    """Says what the requests of one launch need for their reads to be tracked."""

    def __init__(self, batch: Batch, results: ResultsFolder) -> None:
        self._batch, self._store = batch, ReadStore(results)
        self._stored = cache(self._store_baseline)
        self.why_not = cache(self._find_why_not)

    def baseline_id(self, job: str) -> str:
        """Returns the id of the job's present baseline, which is stored by then."""
        return self._stored(job, self._batch.jobs[job].version.provenance_id)

    def _store_baseline(self, job: str, provenance_id: str) -> str:
        contents_id = self._store.put(contents_of(self._batch.project))
        return self._store.put(baseline_of(self._batch, job, provenance_id, contents_id))

    def _find_why_not(self, job: str) -> str | None:
        planned = self._batch.jobs[job]
        if planned.job.env.get(_SWITCH) == "0":
            return f"its `env` sets {_SWITCH} to 0"
        return why_tracking_would_disturb(self._batch.project.sources, planned.routes.imports)
