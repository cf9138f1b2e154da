"""Working out which of the project's paths a trial has reached, whatever it called them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable

from ..protocol import Reads
from ..system.announcing import Use

_MOST_LINKS = 40  # The kernel gives up there too.
_MOST_REMEMBERED = 20_000
_MOST_PATHS = 50_000


class TooManyPaths(Exception):
    """A record of them all would take too much of the trial's memory."""


class ProjectPaths:
    """Collects the uses of paths within the working folder, which must be as it was staged.

    A local process can also reach the user's own folder, whose paths count just the same.
    """

    def __init__(self, work_dir: str, project_root: str) -> None:
        tops = filter(None, (work_dir, project_root))  # The first may lie within the second.
        self._tops = tuple(os.path.join(os.fsencode(os.path.realpath(top)), b"") for top in tops)
        self._was_a_folder = {b"": True}
        self._uses: dict[Use, set[bytes]] = defaultdict(set)
        self._seen: set[tuple[Use, bytes]] = set()
        self._real_folders: dict[bytes, bytes] = {}
        self._links_left = _MOST_LINKS
        self.changed_original: str | None = None  # The first path changed in the user's own folder.

    def add(self, use: Use, path: bytes) -> None:
        """Records a use of an absolute path."""
        if (use, path) in self._seen:
            return
        if len(self._seen) > _MOST_REMEMBERED:
            self.forget_links()
        if not path.startswith(b"/proc/"):  # What is there changes by itself.
            self._seen.add((use, path))
        self._links_left = _MOST_LINKS
        if use == "modules":  # A link of that name does not stop the search for `name.py`.
            folder, _, name = path.rpartition(b"/")
            self._record(use, self._resolved(folder) + b"/" + name)
        else:
            self._record(use, self._resolved(path))

    def add_change(self, path: bytes) -> None:
        """Takes an absolute path that is about to be written, moved or removed."""
        self._links_left = _MOST_LINKS
        real = self._resolved(path)
        name = None if real.startswith(self._tops[0]) else self._within_project(real)
        if name and self._is_the_projects(name.rpartition(b"/")[0]):
            is_writable = os.access(os.path.dirname(real), os.W_OK)  # In a container it is not.
            if is_writable and not os.path.isdir(real):
                self.changed_original = self.changed_original or os.fsdecode(name)

    def add_modules(self, folder: str, names: Iterable[str]) -> None:
        """Records that these names were looked for, if the folder is one of the project's."""
        real = os.fsencode(os.path.realpath(folder))
        if (place := self._within_project(real)) is not None and self._is_the_projects(place):
            for name in names:
                self._record("modules", real + b"/" + os.fsencode(name))

    def forget_links(self) -> None:
        """Must be called whenever a path may come to lead elsewhere."""
        self._seen.clear()
        self._real_folders.clear()

    def reads(self) -> Reads:
        uses = {use: sorted(map(os.fsdecode, set(its))) for use, its in list(self._uses.items())}
        return Reads(**uses)  # type: ignore[arg-type]

    def _resolved(self, path: bytes) -> bytes:
        """Returns the real path, of which the root is empty. Records what lay on the way."""
        if not path:
            return path
        written, _, name = path.rpartition(b"/")
        if (folder := self._real_folders.get(written)) is None:
            folder = self._resolved(written)
            if os.path.isdir(folder) and not written.startswith(b"/proc/"):
                self._real_folders[written] = folder
        if name in (b"", b"."):
            return folder
        if name == b"..":
            self._record("looked_at", folder)
            return folder.rpartition(b"/")[0]
        path = folder + b"/" + name
        try:
            target = os.readlink(path)
        except OSError:
            return path
        self._record("trees", path)  # The trial's copy may have files where this is a link.
        target = target if target.startswith(b"/") else folder + b"/" + target
        self._links_left -= 1
        return self._resolved(target) if self._links_left >= 0 else path

    def _within_project(self, real: bytes) -> bytes | None:
        inside = real + b"/"
        return next((real[len(top) :] for top in self._tops if inside.startswith(top)), None)

    def _is_the_projects(self, folder: bytes) -> bool:
        """Returns whether a folder was staged. Nothing changes a path before its first use."""
        if folder not in self._was_a_folder:
            if not self._is_the_projects(folder.rpartition(b"/")[0]):
                return False
            path = self._tops[0] + folder
            self._was_a_folder[folder] = os.path.isdir(path) and not os.path.islink(path)
        return self._was_a_folder[folder]

    def _record(self, use: Use, real: bytes) -> None:
        if not (real + b"/").startswith(self._tops):
            return
        name = self._within_project(real) or b""
        # One entry stands for all that is in a folder which the project lacks, such as `data`.
        while not self._is_the_projects(parent := name.rpartition(b"/")[0]):
            name, use = parent, "trees"
        if use != "modules":
            self._is_the_projects(name)  # This call may be about to make or remove it.
        if len(self._uses[use]) >= _MOST_PATHS:
            raise TooManyPaths("it used too many paths to record")
        self._uses[use].add(name)
