"""Recording what a launch's runs start from: the project's commit, and the files of their data."""

from functools import cached_property

from ...files.git import GitState, read_git_state
from ...files.snapshot import Snapshot
from ...files.tree import walk
from ...manifest.paths import on_host
from ...records.listings import Listing
from ...records.trial import Trial
from ...store.folder import ResultsFolder
from ...store.objects import Kind
from ...store.products import contents_of
from ..batch import JobBatch


class Versions:
    def __init__(self, batch: JobBatch, results: ResultsFolder) -> None:
        self._batch, self._results = batch, results
        self._listed: set[str] = set()

    @cached_property
    def git(self) -> GitState:
        batch, root = self._batch, self._batch.manifest.root
        copied = {name for planned in batch.jobs.values() for name in planned.provenance.files}
        shared = (path for job in batch.manifest.jobs for path in (*job.data, *job.outputs))
        not_code = [*(on_host(root, path) for path in shared), self._results.path]
        return read_git_state(root, copied, not_code + [root / n for n in batch.output_files])

    def list_data_of(self, trial: Trial) -> None:
        """Stores a listing for each version of its data and inputs that has none yet."""
        planned, results = self._batch.jobs[trial.job], self._results
        for scan in planned.data.values():
            if self._is_new(scan.version):
                results.store.put(Kind.LISTING, Listing.of(scan.snapshot), scan.version)
        for taken in trial.inputs:
            # Where all of a job's trials are taken, the name of the one that differs says enough.
            if not taken.place.endswith(taken.trial_id) and self._is_new(taken.digest):
                contents = contents_of(walk(results.trials / taken.folder))
                snapshot = Snapshot({name: digest for name, digest in contents.items() if digest})
                results.store.put(Kind.LISTING, Listing.of(snapshot), taken.digest)

    def _is_new(self, version: str) -> bool:
        is_new = version not in self._listed and not self._results.store.has(Kind.LISTING, version)
        self._listed.add(version)
        return is_new
