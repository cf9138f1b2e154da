"""The mounts that a container needs to follow the links in its `inputs/`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tfjobs_worker.protocol.transport.links import links_in

from ...files.gathering import target_of
from ...files.tree import walk
from ...manifest.paths import on_host
from ...records.trial import Input
from ...store.folder import ResultsFolder
from ..batch import JobBatch


class LinkedInputs:
    """Shows only other runs and what the manifest shares, since a trial can link to any path."""

    def __init__(self, batch: JobBatch, results: ResultsFolder) -> None:
        self._batch, self._trials = batch, results.trials
        self._of_a_folder = cache(self._look_at)

    def mounts(self, inputs: Iterable[Input], own: Iterable[Path]) -> dict[Path, Path]:
        """Returns each path to show, with the host's. The `own` paths are mounted already."""
        found = {p: s for taken in inputs for p, s in self._of_a_folder(taken.folder).items()}
        shown = list(own)
        return {p: s for p, s in found.items() if not any(map(p.is_relative_to, shown))}

    def _look_at(self, folder: str) -> dict[Path, Path]:
        targets, places, ahead = set[Path](), set[Path](), [self._trials / folder]
        for top in ahead:  # A link may lead to another run's link.
            # A scan leaves out a link that is broken here, as one into a cluster's volume is.
            links = (*map(Path, walk(top).links), *links_in(top))
            found = map(target_of, links)
            for target in (t for t in found if not t.is_relative_to(top)):
                targets.add(target)
                if target.is_relative_to(self._trials):
                    trial_and_run = target.relative_to(self._trials).parts[:2]
                    if (run := self._trials.joinpath(*trial_and_run)) not in places:
                        places.add(run)
                        ahead.append(run)
        mounts: dict[Path, Path] = {}
        for planned in self._batch.jobs.values() if targets else ():
            for path in (*planned.job.data, *planned.job.outputs):
                place = on_host(planned.root, path)
                if any(target.is_relative_to(place) for target in targets):
                    places.add(place)
                    mounts |= planned.link_mounts
        return mounts | {place: place.resolve() for place in places}
