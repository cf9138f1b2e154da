"""The files in the manifest's folder that trials get a copy of."""

import hashlib
import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from tfjobs_worker.protocol.cells import NOTEBOOK_SUFFIX, script_of

from ..core.errors import UsageError
from ..core.files import STAMP, remove_tree
from ..core.units import MIB, format_size
from ..manifest import text
from .config_formats import LARGEST, SUFFIXES
from .notebooks import Notebook, read_notebook

MOST_BYTES = 200 * MIB
MOST_FILES = 10_000
_NEVER_COPIED = frozenset(
    [
        ".git",
        ".hg",
        ".svn",
        ".DS_Store",
        "__pycache__",
        ".ipynb_checkpoints",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        "node_modules",
        "tfjobs-results",
        "nohup.out",
    ]
)
_MARKS_OF_A_FOLDER_TO_SKIP = ("pyvenv.cfg", "conda-meta", STAMP)
_NO_PART_OF_IDENTITY = (".md", ".ipynb", ".log")

Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class Project:
    root: Path
    files: dict[str, int] = field(default_factory=dict)  # path within the project, to size
    folders: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # of the files that decide a result
    every_digest: dict[str, str] = field(default_factory=dict)  # Of all that a trial could read.
    modes: dict[str, int] = field(default_factory=dict)  # The owner's permissions.
    sources: dict[str, bytes] = field(default_factory=dict)  # Python and config files.
    notebooks: dict[str, Notebook] = field(default_factory=dict)  # Only those that jobs run.

    @classmethod
    def read(cls, root: Path, left_out: Iterable[Path] = (), runs: Iterable[str] = ()) -> "Project":
        project = cls(root)
        try:
            for name in dict.fromkeys(run for run in runs if run.endswith(NOTEBOOK_SUFFIX)):
                project.notebooks[name] = read_notebook(root, name)
            project._add_scripts_of_notebooks()
            project._scan(root, _inherited_rules(root), frozenset(left_out), (root,))
            project._refuse_if_too_big()
            for name in list(project.files):
                try:
                    project._read(root, name)
                except FileNotFoundError:  # an editor's temporary file, say
                    del project.files[name]
        except OSError as error:
            raise UsageError(
                f"{error.filename} cannot be copied for the trials: {error.strerror}. "
                "Make it readable, or list it in .tfjobsignore."
            ) from error
        return project

    def digests_for(self, run: str) -> dict[str, str]:
        """Returns the digests that decide a job's results. A notebook counts only if it is run."""
        return self.digests | {n: each.digest for n, each in self.notebooks.items() if n == run}

    def _add_scripts_of_notebooks(self) -> None:
        for name, notebook in self.notebooks.items():
            self.sources[script_of(name)] = notebook.script
            self.every_digest[script_of(name)] = content_digest(notebook.script)

    def _scan(
        self, folder: Path, rules: Rules, left_out: frozenset[Path], above: tuple[Path, ...]
    ) -> None:
        rules = rules + list(_rules_in(folder))
        for path in sorted(folder.iterdir()):
            if path.name in _NEVER_COPIED or path in left_out or not os.path.exists(path):
                continue
            if self.notebooks and path.suffix == NOTEBOOK_SUFFIX:
                continue  # Trials get the scripts, and so none of the outputs, which can be large.
            with suppress(FileNotFoundError):  # it has gone since the folder was listed
                name, status = str(path.relative_to(self.root)), path.stat()
                if stat.S_ISREG(status.st_mode) and not _is_ignored(rules, path, ""):
                    self.files[name] = status.st_size
                    if len(self.files) > 10 * MOST_FILES:  # no need to see the rest
                        self._refuse_if_too_big()
                elif stat.S_ISDIR(status.st_mode) and (real := path.resolve()) not in above:
                    if any(os.path.exists(path / mark) for mark in _MARKS_OF_A_FOLDER_TO_SKIP):
                        continue
                    self.folders.append(name)
                    if not _is_ignored(rules, path, "/"):
                        self._scan(path, rules, left_out, (*above, real))

    def _refuse_if_too_big(self) -> None:
        total = sum(self.files.values())
        if total <= MOST_BYTES and len(self.files) <= MOST_FILES:
            return
        sizes: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for name, size in self.files.items():
            top = name.partition(os.sep)[0]
            sizes[top] += size
            counts[top] += 1
        largest = (sizes if total > MOST_BYTES else counts).most_common(5)
        lines = [
            f"  {top}: {format_size(sizes[top])} in {counts[top]:,} files" for top, _ in largest
        ]
        raise UsageError(
            f"{self.root} is too big to copy for each trial (the limit is "
            f"{format_size(MOST_BYTES)} and {MOST_FILES:,} files). The largest paths:\n"
            + "\n".join(lines)
            + '\nList what trials read in the job\'s "data", and the rest in .tfjobsignore.'
        )

    def _read(self, folder: Path, name: str) -> None:
        mode, content = (folder / name).stat().st_mode, (folder / name).read_bytes()
        self.every_digest[name], self.modes[name] = content_digest(content), mode & stat.S_IRWXU
        if name.endswith(_NO_PART_OF_IDENTITY):
            return
        if name.endswith(".py") or (name.endswith(SUFFIXES) and len(content) <= LARGEST):
            self.sources[name] = content
        if not (name.endswith((".json", ".jsonc")) and _is_a_manifest(content)):
            self.digests[name] = self.every_digest[name]

    def snapshot(self, into: Path) -> "Project":
        """Copies the project, so that edits during a launch do not reach its trials.

        Returns the project as it was copied, which differs where a file has changed meanwhile.
        """
        remove_tree(into)
        into.mkdir(parents=True)
        for name in self.folders:
            (into / name).mkdir(exist_ok=True)
        copied = replace(self, files={}, digests={}, every_digest={}, modes={}, sources={})
        copied._add_scripts_of_notebooks()
        for name, script in copied.sources.items():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            (into / name).write_bytes(script)
        for name in self.files:
            try:
                shutil.copy2(self.root / name, into / name)
            except (FileNotFoundError, IsADirectoryError):
                (into / name).unlink(missing_ok=True)
                continue
            copied.files[name] = (into / name).stat().st_size
            copied._read(into, name)
        return copied


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_a_manifest(content: bytes) -> bool:
    with suppress(UsageError, UnicodeDecodeError):
        if '"jobs"' in text.decode(content):
            found = text.parse(Path(), content).content
            if isinstance(found, dict) and isinstance(found.get("jobs"), list):
                holders = [found.get("defaults"), *found["jobs"]]
                return any(isinstance(keys, dict) and "run" in keys for keys in holders)
    return False


def _rules_in(folder: Path) -> Iterator[tuple[Path, GitIgnoreSpec]]:
    for name in (".gitignore", ".tfjobsignore"):
        if (folder / name).is_file():
            lines = (folder / name).read_text("utf-8-sig", errors="replace").splitlines()
            yield folder, GitIgnoreSpec.from_lines(filter(_is_a_pattern, lines))


def _is_a_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:  # git passes over these too
        return False
    return True


def _inherited_rules(root: Path) -> Rules:
    """From the folders above, up to the top of the repository."""
    folders = [root, *root.parents]
    top = next((i for i, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    rules = [rule for folder in reversed(folders[1 : top + 1]) for rule in _rules_in(folder)]
    return [] if _is_ignored(rules, root, "/") else rules


def _is_ignored(rules: Rules, path: Path, suffix: str) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(f"{path.relative_to(folder)}{suffix}").include
        if verdict is not None:
            return verdict
    return False
