"""Listing the files in the manifest's folder that trials get a copy of."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import STAMP
from ..core.units import MIB, counted, format_size
from .ignoring import Rules, inherited_rules, is_ignored, rules_in

MOST_BYTES = 1024 * MIB
MOST_FILES = 100_000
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


class Scan:
    """Paths are relative to the project. Raises UsageError if that is too big.

    Files that end in `skipped_suffix` are left out.
    """

    def __init__(self, root: Path, left_out: Iterable[Path], skipped_suffix: str | None) -> None:
        self.files: dict[str, os.stat_result] = {}
        self.folders: list[str] = []
        self._root, self._left_out, self._suffix = root, set(map(str, left_out)), skipped_suffix
        self._scan(root, "", inherited_rules(root), (root,))
        self._refuse_if_too_big()

    def _scan(self, folder: Path, prefix: str, rules: Rules, above: tuple[Path, ...]) -> None:
        rules = rules + rules_in(folder)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name in _NEVER_COPIED or entry.path in self._left_out:
                continue
            if self._suffix and entry.name.endswith(self._suffix):
                continue
            if entry.is_symlink() and not os.path.exists(entry):
                continue
            with suppress(FileNotFoundError):  # It has gone since the folder was listed.
                name = prefix + entry.name
                if entry.is_file() and not is_ignored(rules, entry.path):
                    self.files[name] = entry.stat()
                    if len(self.files) > 2 * MOST_FILES:  # There is no need to see the rest.
                        self._refuse_if_too_big()
                elif entry.is_dir() and (real := (path := Path(entry)).resolve()) not in above:
                    if any(os.path.exists(path / mark) for mark in _MARKS_OF_A_FOLDER_TO_SKIP):
                        continue
                    self.folders.append(name)
                    if not is_ignored(rules, f"{path}/"):
                        self._scan(path, f"{name}/", rules, (*above, real))

    def _refuse_if_too_big(self) -> None:
        total = sum(status.st_size for status in self.files.values())
        if total <= MOST_BYTES and len(self.files) <= MOST_FILES:
            return
        sizes: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for name, status in self.files.items():
            top = name.partition(os.sep)[0]
            sizes[top] += status.st_size
            counts[top] += 1
        largest = (sizes if total > MOST_BYTES else counts).most_common(5)
        lines = [
            f"  {top}: {format_size(sizes[top])} in {counted(counts[top], 'file')}"
            for top, _ in largest
        ]
        raise UsageError(
            f"{self._root} is too big to copy for trials (the limit is "
            f"{format_size(MOST_BYTES)} and {MOST_FILES:,} files). The largest paths:\n"
            + "\n".join(lines)
            + '\nList what trials read in the job\'s "data", and the rest in .tfjobsignore.'
        )
