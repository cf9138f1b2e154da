"""Telling one version of `data` from another, by its content."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path

import platformdirs

from tfjobs_worker.protocol.stamps import Stamp

from ..core.digest import digest
from ..core.units import MIB, format_size
from ..manifest.paths import on_host
from .digests import Digests
from .snapshot import DIGITS, Snapshot
from .tree import Tree, walk

_WORTH_REMEMBERING, _MANY_FILES = 4 * MIB, 100
_WORTH_ANNOUNCING = 1024 * MIB
VERSION_DIGITS = 20


class DataScan:
    """One `data` path at one moment. Its files are read only once their content is asked for."""

    def __init__(self, top: Path, tree: Tree, scanner: "DataScanner") -> None:
        self.top, self.tree, self._scanner = top, tree, scanner

    @cached_property
    def snapshot(self) -> Snapshot:
        def announce(size: int) -> None:
            if size > _WORTH_ANNOUNCING:
                self._scanner.say(
                    f"Reading {format_size(size)} of new or changed data in {self.top}"
                )

        known = Digests(self._cache())
        try:
            digests = self.tree.digests(known, announce)
        finally:
            known.store()  # After Ctrl-C, the next launch goes on from here.
        return Snapshot({name: (its or "")[:DIGITS] for name, its in digests.items()})

    def _cache(self) -> Path | None:
        """It is the user's, so that `plan` and every manifest with this data share it."""
        stamps = (stamp for _, stamp in self.tree.files.values() if stamp)
        if len(self.tree.files) < _MANY_FILES and (
            sum(Stamp.parse(stamp).size for stamp in stamps) < _WORTH_REMEMBERING
        ):
            return None
        return (
            platformdirs.user_cache_path("tfjobs") / "digests" / digest(os.path.realpath(self.top))
        )

    @cached_property
    def version(self) -> str:
        """A digest of the files' names and content."""
        return self._scanner.known_as(self, digest(self.snapshot.digests, VERSION_DIGITS))

    @cached_property
    def folders(self) -> str:
        """A digest of the folders' names, since an empty one leaves no trace in the version."""
        names = (os.fsencode(name) + b"\0" for name in self.tree.folders)
        return hashlib.sha256(b"".join(names)).hexdigest()[:16]


class DataScanner:
    """Looks at jobs' data.

    `known_as` may give a version the id that earlier results have for it. `frozen` has the copy
    that stands in for a path during this launch.
    """

    def __init__(
        self,
        root: Path,
        results: Path,
        say: Callable[[str], None] = lambda _: None,
        known_as: Callable[[DataScan, str], str] = lambda _, version: version,
    ) -> None:
        self._root, self._results, self.say, self.known_as = root, results, say, known_as
        self.frozen: Mapping[Path, Path] = {}
        self._scans: dict[tuple[Path, ...], DataScan] = {}

    def forget(self) -> None:
        """Until this is called, it looks only once at what several jobs share."""
        self._scans.clear()

    def scan(self, data: Collection[str], outputs: Collection[str]) -> dict[str, DataScan]:
        """Returns a scan of each path. What the job itself writes there is no change to watch."""
        written_to = [on_host(self._root, path) for path in outputs]
        found = {}
        for written in data:
            top = on_host(self._root, written)
            unwatched = [path for path in written_to if path.is_relative_to(top)]
            if (key := (top, *unwatched)) not in self._scans:
                copy = self.frozen.get(top)
                tree = walk(copy) if copy else walk(top, [self._results, *unwatched])
                self._scans[key] = DataScan(copy or top, tree, self)
            found[written] = self._scans[key]
        return found
