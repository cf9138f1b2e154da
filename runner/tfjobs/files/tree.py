"""Walking a file or a folder as a trial would see it, through any links."""

import hashlib
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfjobs_worker.protocol.databases import SIDECARS, database_of
from tfjobs_worker.protocol.ignored import WRITERS_FOLDER
from tfjobs_worker.protocol.stamps import MISSING, stamp_at, stamp_of

from .digests import Digests, cache_name, log_stamp


@dataclass
class Tree:
    """Names are relative to the top, which is itself named `.` if it is a file."""

    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The path and the stamp of each, from the top downwards. A broken link has no stamp."""
    folders: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    """The real place of each link within, those behind other links included."""
    fingerprint: str = ""
    """A digest of the stamps, which shows even a change that was undone."""

    def digests(
        self, known: Digests | None = None, announce: Callable[[int], None] = lambda _: None
    ) -> dict[str, str | None]:
        """Returns each file's. The log of a SQLite database counts as a part of that."""
        names = {
            name: cache_name(name, path, None if name == "." else self.files)
            for name, (path, _) in self.files.items()
            if not (name.endswith(SIDECARS) and database_of(path))
        }
        files = {its: self.files[name] for name, its in names.items()}
        found = (known or Digests()).of_all(files, announce)
        return {name: found[its] for name, its in names.items()}


def walk(top: Path, unwatched: Collection[Path] = ()) -> Tree:
    """The fingerprint and the list of folders leave out the `unwatched` trees."""
    tree, visited, marks = Tree(), set(), hashlib.sha256()
    skipped = tuple(f"{os.path.realpath(path)}/" for path in unwatched)
    queue = [(".", str(top), os.path.islink(top))]
    for name, path, is_link in queue:
        try:
            status = os.stat(path)
        except OSError:  # Trials cannot read it either.
            tree.files |= {name: (path, MISSING)} if is_link and name != "." else {}
            continue
        if is_link and name != ".":
            tree.links.append(path)
        is_folder, stamp = stat.S_ISDIR(status.st_mode), stamp_of(status)
        real = os.path.realpath(path) if name == "." or (is_link and is_folder) else path
        is_watched = not f"{real}/".startswith(skipped)
        mark = stamp_at(path, follow_symlinks=False) if is_link else ""
        if not is_folder:
            tree.files[name] = path, stamp
            if name.endswith(SIDECARS) and (database := database_of(path)):
                mark += log_stamp(database) * name.endswith("-wal")  # Readers change the rest.
            elif stat.S_ISREG(status.st_mode):
                mark += stamp + (log_stamp(path) if name == "." else "")
        elif (status.st_dev, status.st_ino) not in visited:
            visited.add((status.st_dev, status.st_ino))
            tree.folders += [name] * (is_watched and name != ".")
            prefix = "" if name == "." else f"{name}/"
            with suppress(OSError):
                entries = (e for e in os.scandir(real) if e.name != WRITERS_FOLDER)
                queue += sorted((prefix + e.name, e.path, e.is_symlink()) for e in entries)
        if is_watched and mark:
            marks.update(os.fsencode(f"{name}\0{mark}\0"))
    tree.fingerprint = marks.hexdigest()[:16]
    return tree
