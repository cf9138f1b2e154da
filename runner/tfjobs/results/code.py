"""The code that each launch ran, kept in `code/` so that `debug` can run a trial again later.

`files/` has each content once, under its digest. A tree in `trees/` lists one version of the
project. A record in `launches/` names the tree that a launch used.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfjobs_worker.protocol import replacing

from ..core.digest import digest
from ..manifest.model import Network
from ..source.project import long_digest
from .folder import ResultsFolder
from .serialization import load, save, to_plain


class DamagedCodeError(Exception):
    """A part of the stored code is missing or has changed. The text names that part."""


@dataclass(frozen=True)
class Tree:
    """One version of the project. Paths are relative to it."""

    files: dict[str, str]
    """The digest of each file's content."""
    folders: list[str]
    executable: list[str]


@dataclass(frozen=True)
class JobAccess:
    """What a job's trials could reach, as its keys of these names said."""

    outputs: list[str]
    network: Network


@dataclass(frozen=True)
class LaunchedCode:
    """What a launch knew of its code and its jobs that no request or provenance says."""

    tree: str
    import_folders: list[str]
    renamed_packages: dict[str, str]
    jobs: dict[str, JobAccess]


class CodeStore:
    """Only the holder of the folder's lock may add to it or remove from it."""

    def __init__(self, results: ResultsFolder) -> None:
        top = results.path / "code"
        self._files, self._trees, self._launches = top / "files", top / "trees", top / "launches"

    def add_tree(self, snapshot: Path, digests: Mapping[str, str]) -> str:
        """Stores a folder that nothing will write to, given its files' digests. Returns its id."""
        for folder in (self._files, self._trees):
            folder.mkdir(parents=True, exist_ok=True)
        tree = Tree({}, [], [])
        for top, folders, files in os.walk(snapshot):
            folders.sort()
            prefix = f"{top}/"[len(str(snapshot)) + 1 :]
            tree.folders.extend(prefix + name for name in folders)
            for name in sorted(files):
                path = f"{top}/{name}"
                content = tree.files[prefix + name] = digests[prefix + name]
                status = os.stat(path)
                if status.st_mode & stat.S_IXUSR:
                    tree.executable.append(prefix + name)
                self._add_file(path, status.st_size, f"{self._files}/{content}")
        tree_id = digest(to_plain(tree))
        save(self._trees / f"{tree_id}.json", tree)
        return tree_id

    @staticmethod
    def _add_file(source: str, size: int, target: str) -> None:
        with suppress(FileNotFoundError):
            if os.stat(target).st_size == size:
                return
            os.unlink(target)  # A power cut has left it short.
        try:
            os.link(source, target)  # The snapshot is a copy already, so this needs no second one.
        except OSError:  # Some file systems have no hard links.
            with open(source, "rb") as original, replacing(Path(target)) as copy:
                shutil.copyfileobj(original, copy)

    def record(self, launch_id: str, code: LaunchedCode) -> None:
        self._launches.mkdir(exist_ok=True)
        save(self._launches / f"{launch_id}.json", code)

    def of_launch(self, launch_id: str) -> LaunchedCode | None:
        """Returns the launch's record, or None if it kept none or that is damaged."""
        with suppress(FileNotFoundError, ValueError):
            return load(self._launches / f"{launch_id}.json", LaunchedCode)
        return None

    def restore(self, tree_id: str, into: Path) -> None:
        """Writes a tree into a new folder, and checks each file against its digest."""
        try:
            tree = self._tree(tree_id)
        except (FileNotFoundError, ValueError):
            raise DamagedCodeError("the list of its files") from None
        for name in (".", *tree.folders):
            (into / name).mkdir(parents=True)
        for name, content in tree.files.items():
            with suppress(FileNotFoundError):
                shutil.copyfile(self._files / content, into / name)
            if not (into / name).exists() or long_digest((into / name).read_bytes()) != content:
                raise DamagedCodeError(name)
        for name in tree.executable:
            (into / name).chmod(0o755)

    def unneeded(self, launch_ids: Collection[str]) -> list[Path]:
        """Returns the files that none of these launches needs, each before those that it names."""
        trees = {code.tree for name in launch_ids if (code := self.of_launch(name))}
        contents: set[str] = set()
        for tree_id in trees:
            with suppress(FileNotFoundError, ValueError):
                contents.update(self._tree(tree_id).files.values())
        return [
            *_others(self._launches, {f"{name}.json" for name in launch_ids}),
            *_others(self._trees, {f"{name}.json" for name in trees}),
            *_others(self._files, contents),
        ]

    def _tree(self, tree_id: str) -> Tree:
        tree = load(self._trees / f"{tree_id}.json", Tree)
        if digest(to_plain(tree)) != tree_id:
            raise ValueError("the tree has changed")
        return tree


def _others(folder: Path, kept: Collection[str]) -> Iterator[Path]:
    return (path for path in folder.glob("*") if path.name not in kept)
