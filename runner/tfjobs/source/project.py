"""What the project's files hold, and the snapshot of them that a launch's trials get."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfjobs_worker.protocol.cells import NOTEBOOK_SUFFIX, script_of

from ..core.errors import UsageError
from ..core.files import copy_file, copy_times, remove_tree
from ..manifest import text
from .config_formats import LARGEST, SUFFIXES
from .known_files import Content, KnownFiles
from .notebooks import Notebook, read_notebook
from .scan import Scan

_NO_PART_OF_IDENTITY = (".md", ".ipynb", ".log")
_DIGITS = 16  # Records hold this much of a digest.


@dataclass
class Project:
    """Paths are relative to `root`."""

    root: Path
    known: KnownFiles = field(default_factory=KnownFiles)
    notebooks: dict[str, Notebook] = field(default_factory=dict)  # Only those that jobs run.
    folders: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)  # The size of each.
    long_digests: dict[str, str] = field(default_factory=dict)  # Of all that a trial could read.
    digests: dict[str, str] = field(default_factory=dict)  # Of the files that decide a result.
    modes: dict[str, int] = field(default_factory=dict)  # The owner's permissions.
    sources: dict[str, bytes] = field(default_factory=dict)  # Python and config files.

    def __post_init__(self) -> None:
        for name, notebook in self.notebooks.items():
            self.sources[script_of(name)] = notebook.script
            self.long_digests[script_of(name)] = long_digest(notebook.script)

    @classmethod
    def read(
        cls,
        root: Path,
        left_out: Iterable[Path] = (),
        runs: Iterable[str] = (),
        known: KnownFiles | None = None,
    ) -> "Project":
        try:
            names = dict.fromkeys(run for run in runs if run.endswith(NOTEBOOK_SUFFIX))
            notebooks = {name: read_notebook(root, name) for name in names}
            # Trials get the notebooks' scripts, and so none of the outputs, which can be large.
            scan = Scan(root, left_out, NOTEBOOK_SUFFIX if notebooks else None)
            project = cls(root, known or KnownFiles(), notebooks, scan.folders)
            for name, status in scan.files.items():
                with suppress(FileNotFoundError):  # It was an editor's temporary file, say.
                    project._add(name, status)
        except OSError as error:
            raise UsageError(
                f"{error.filename} cannot be copied for the trials: {error.strerror}. "
                "Make it readable, or list it in .tfjobsignore."
            ) from error
        return project

    @property
    def every_digest(self) -> dict[str, str]:
        return {name: digest[:_DIGITS] for name, digest in self.long_digests.items()}

    def digests_for(self, run: str) -> dict[str, str]:
        """Returns the digests that decide a job's results. A notebook counts only if it is run."""
        return self.digests | {n: each.digest for n, each in self.notebooks.items() if n == run}

    def _add(self, name: str, status: os.stat_result, copy: str | None = None) -> None:
        """Reads the file, or a `copy` made before its `status` was taken, only where it must."""
        content = self.known.content_of(name, status)
        if content is None or _is_a_source(name, status.st_size):
            with open(copy or f"{self.root}/{name}", "rb", buffering=0) as file:
                held, status = file.read(), status if copy else os.fstat(file.fileno())
            if (content := self.known.content_of(name, status)) is None:
                content = Content(long_digest(held), _is_a_manifest(name, held))
                if not copy:
                    self.known.remember(name, status, content)
            if _is_a_source(name, len(held)):
                self.sources[name] = held
        self.files[name], self.modes[name] = status.st_size, status.st_mode & stat.S_IRWXU
        self.long_digests[name] = content.digest
        if not (name.endswith(_NO_PART_OF_IDENTITY) or content.is_a_manifest):
            self.digests[name] = content.digest[:_DIGITS]

    def snapshot(self, into: Path) -> "Project":
        """Copies the project, so that edits during a launch do not reach its trials.

        Returns the project as it was copied, which differs where a file has changed meanwhile.
        """
        remove_tree(into)
        into.mkdir(parents=True)
        for name in self.folders:
            (into / name).mkdir(exist_ok=True)
        copied = Project(self.root, self.known, self.notebooks, self.folders)
        for name, script in copied.sources.items():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_bytes(script)
        for name in self.files:
            original, copy = f"{self.root}/{name}", f"{into}/{name}"
            try:
                copy_file(original, copy)
                copied._add(name, os.stat(original), copy)
            except (FileNotFoundError, IsADirectoryError):
                Path(copy).unlink(missing_ok=True)
        for name in self.folders:  # A script may look for the newest of them.
            with suppress(FileNotFoundError):
                copy_times(f"{self.root}/{name}", f"{into}/{name}")
        return copied


def long_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def content_digest(content: bytes) -> str:
    return long_digest(content)[:_DIGITS]


def _is_a_source(name: str, size: int) -> bool:
    return name.endswith(".py") or (name.endswith(SUFFIXES) and size <= LARGEST)


def _is_a_manifest(name: str, content: bytes) -> bool:
    with suppress(UsageError, UnicodeDecodeError):
        if name.endswith((".json", ".jsonc")) and '"jobs"' in text.decode(content):
            found = text.parse(Path(), content).content
            if isinstance(found, dict) and isinstance(found.get("jobs"), list):
                holders = [found.get("defaults"), *found["jobs"]]
                return any(isinstance(keys, dict) and "run" in keys for keys in holders)
    return False
