"""Reading what format 2 stored in another way."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tfjobs_worker.protocol.stamps import Stamp

from ..files.data import VERSION_DIGITS, DataScan
from ..files.snapshot import Snapshot
from ..store.objects import Kind, Store
from ..store.serialization import load, save
from .folder import ResultsFolder
from .provenance import read_provenance
from .records import read_plan

_ALIASES = "data-versions.json"


@dataclass(frozen=True)
class _Tree:
    files: dict[str, str]
    folders: list[str]
    executable: list[str]


def snapshot_of_tree(store: Store, tree_id: str) -> Snapshot | None:
    if (tree := store.get(Kind.TREE, tree_id, _Tree)) is None:
        return None
    modes = dict.fromkeys(tree.files, 0o600) | dict.fromkeys(tree.executable, 0o700)
    return Snapshot(tree.files, modes, tree.folders)


class DataAliases:
    """Earlier formats knew a version of `data` by its files' sizes and times.

    The content that such a version has when it is first seen keeps its id, so its trials stay
    finished. Any other content is a new version, whatever its sizes and times.
    """

    def __init__(self, results: ResultsFolder) -> None:
        self._results, self._is_stored = results, True
        self._aliases: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self._aliases = load(results.path / _ALIASES, dict[str, str])

    @cached_property
    def _unclaimed(self) -> set[str]:
        if not (self._results.exists and self._results.read_metadata().has_old_data_ids):
            return set()
        trials = read_plan(self._results)
        ids = {its for trial in trials for its in (trial.provenance_id, trial.also_counts) if its}
        used = {v for its in ids for v in read_provenance(self._results, its).data.values()}
        return {version for version in used if len(version) != VERSION_DIGITS}

    def known_as(self, scan: DataScan, version: str) -> str:
        ids = set() if version in self._aliases else self._unclaimed - set(self._aliases.values())
        if ids and (old := _by_sizes_and_times(scan)) in ids:
            self._aliases[version], self._is_stored = old, False
        return self._aliases.get(version, version)

    def store(self) -> None:
        if not self._is_stored:
            save(self._results.path / _ALIASES, self._aliases, durable=True)
            self._is_stored = True


def _by_sizes_and_times(scan: DataScan) -> str:
    found = hashlib.sha256()
    for name, (_, stamp) in scan.tree.files.items():
        if stamp:
            its = Stamp.parse(stamp)
            found.update(b"%s\0%d\0%d\0" % (os.fsencode(name), its.size, its.mtime_ns))
    return found.hexdigest()[:16]
