"""Recording what a launch's runs start from: the project's commit, and the files of their data."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..manifest.paths import on_host
from ..results.folder import ResultsFolder
from ..results.listings import Listing, listing_path, write_listing
from ..results.records import checksum
from ..results.trial import Trial
from ..source.data import scan_data
from ..source.git import GitState, read_git_state
from .batch import Batch


class Versions:
    def __init__(self, batch: Batch, results: ResultsFolder) -> None:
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
        for path, scan in planned.data.items():
            if self._is_new(scan.stamp):
                files: list[tuple[str, bytes]] = []
                if scan_data(on_host(planned.root, path), files=files).stamp == scan.stamp:
                    write_listing(results, scan.stamp, Listing.of(files))
        for taken in trial.inputs:
            # Where all of a job's trials are taken, the name of the one that differs says enough.
            if not taken.place.endswith(taken.trial_id) and self._is_new(taken.digest):
                listing = Listing.of(_by_content(results.trials / taken.folder))
                write_listing(results, taken.digest, listing)

    def _is_new(self, version: str) -> bool:
        is_new = version not in self._listed and not listing_path(self._results, version).exists()
        self._listed.add(version)
        return is_new


def _by_content(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each run writes its files anew, so their times say nothing."""
    files: list[tuple[str, bytes]] = []
    scan_data(folder, files=files)
    for name, _ in files:
        with suppress(OSError):
            if (folder / name).is_file() and "__pycache__" not in name.split("/"):
                yield name, b"%s\0%d" % (os.fsencode(name), checksum(folder / name))
