"""Working out which of the project's paths a trial has reached, whatever it called them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from ..protocol import Reads
from ..system.announcing import Use
from ..system.installed import as_folder

_MOST_LINKS = 40  # The kernel gives up there too.
_MOST_REMEMBERED = 20_000
_MOST_PATHS = 50_000


class ProjectPaths:
    """Collects the uses of paths within the working folder, which must be as it was staged.

    A trial can also reach the user's own folder, whose paths count just the same. `prepare` gets
    each path on the way before that is looked at. Links within the `data` are not followed, and one
    entry stands for all that is within an `ignored` folder.
    """

    def __init__(
        self,
        work_dir: str,
        project_root: str,
        prepare: Callable[[str], None] = lambda _: None,
        data: Iterable[str] = (),
        ignored: Collection[str] = (),
    ) -> None:
        # The first may lie within the second.
        self._tops = tuple(map(as_folder, filter(None, (work_dir, project_root))))
        self._prepare, self._data = prepare, tuple(map(as_folder, data))
        self._was_a_folder = {"": True} | dict.fromkeys(ignored, False)
        self._uses: dict[Use, set[str]] = defaultdict(set)
        self._real_folders: dict[str, str] = {}
        self._links_left = _MOST_LINKS
        self.is_complete = True  # It is false once a record would take too much memory.
        self.changed_original: str | None = None  # The first path changed in the user's own folder.

    def resolve(self, path: str, *, follows_links: bool = True) -> str:
        """Returns the real path for an absolute one, and records the links on the way."""
        if len(self._real_folders) > _MOST_REMEMBERED:
            self.forget_links()
        self._links_left = _MOST_LINKS
        return self._resolved(path, follows_links=follows_links) or "/"

    def note_change(self, real: str) -> None:
        """Takes a real path that is about to be written, moved or removed."""
        name = None if real.startswith(self._tops[0]) else self.name_of(real)
        if name and self._is_the_projects(name.rpartition("/")[0]):
            is_writable = os.access(os.path.dirname(real), os.W_OK)  # In a container it is not.
            if is_writable and not os.path.isdir(real):
                self.changed_original = self.changed_original or name

    def add_modules(self, folder: str, names: Iterable[str]) -> None:
        """Records that these names were looked for, if the folder is one of the project's."""
        real = os.path.realpath(folder)
        if (place := self.name_of(real)) is not None and self._is_the_projects(place):
            for name in names:
                self.record("modules", f"{real}/{name}")

    def forget_links(self) -> None:
        """Must be called whenever a path may come to lead elsewhere."""
        self._real_folders.clear()

    def reads(self) -> Reads:
        uses = {use: sorted(its.copy()) for use, its in list(self._uses.items())}
        return Reads(**uses)  # type: ignore[arg-type]

    def _resolved(self, path: str, *, follows_links: bool = True) -> str:
        """Returns the real path, of which the root is empty."""
        if not path:
            return path
        written, _, name = path.rpartition("/")
        if (folder := self._real_folders.get(written)) is None:
            folder = self._resolved(written)
            if os.path.isdir(folder) and not written.startswith("/proc/"):
                self._real_folders[written] = folder
        if name in ("", "."):
            return folder
        if name == "..":
            folder = os.path.realpath(folder) if folder.startswith(self._data) else folder
            self.record("looked_at", folder)
            return folder.rpartition("/")[0]
        if (path := f"{folder}/{name}").startswith(self._data):
            return path
        self._prepare(path)
        try:
            target = os.readlink(path)
        except OSError:
            return path
        if not follows_links:
            return path
        self.record("trees", path)  # The trial's copy may have files where this is a link.
        target = target if target.startswith("/") else f"{folder}/{target}"
        self._links_left -= 1
        return self._resolved(target) if self._links_left >= 0 else path

    def name_of(self, real: str) -> str | None:
        """Returns the path within the project, in the trial's copy or in the user's own folder."""
        inside = f"{real}/"
        return next((real[len(top) :] for top in self._tops if inside.startswith(top)), None)

    def _is_the_projects(self, folder: str) -> bool:
        """Returns whether a folder was staged. Nothing changes a path before its first use."""
        if folder not in self._was_a_folder:
            if not self._is_the_projects(folder.rpartition("/")[0]):
                return False
            path = self._tops[0] + folder
            self._was_a_folder[folder] = os.path.isdir(path) and not os.path.islink(path)
        return self._was_a_folder[folder]

    def record(self, use: Use, real: str) -> None:
        if (name := self.name_of(real)) is None:
            return
        # One entry stands for all that is in a folder which the project lacks, such as `data`.
        while not self._is_the_projects(parent := name.rpartition("/")[0]):
            name, use = parent, "trees"
        if use != "modules":
            self._is_the_projects(name)  # This call may be about to make or remove it.
        if len(self._uses[use]) < _MOST_PATHS:
            self._uses[use].add(name)
        elif name not in self._uses[use]:
            self.is_complete = False
