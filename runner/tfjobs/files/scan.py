"""Sorting the files in the manifest's folder into those that are copied, ignored and hidden."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from tfjobs_worker.protocol.databases import SIDECARS, database_of, is_a_live_database
from tfjobs_worker.protocol.ignored import ALWAYS_HIDDEN, IGNORED_LIST, Ignored

from ..core.errors import UsageError
from ..core.files import STAMP
from ..core.units import MIB, counted, format_size
from .ignoring import Rules, inherited_rules, is_ignored, rules_in

MOST_BYTES = 1024 * MIB
MOST_FILES = 100_000
_NEVER_COPIED = ("node_modules", ".ipynb_checkpoints")
MARKS_OF_A_FOLDER_TO_SKIP = {"pyvenv.cfg", "conda-meta", STAMP}


class Scan:
    """Paths are relative to the project. Raises UsageError if that is too big.

    `data` and `outputs` are those of all jobs, and no trial sees what is `left_out`. Files that
    end in `skipped_suffix` count as ignored.
    """

    def __init__(
        self,
        root: Path,
        left_out: Iterable[Path] = (),
        data: Collection[Path] = (),
        outputs: Collection[Path] = (),
        skipped_suffix: str | None = None,
    ) -> None:
        def names(paths: Iterable[Path]) -> list[str]:
            return sorted(str(p.relative_to(root)) for p in paths if root in p.parents)

        self.files: dict[str, os.stat_result] = {}
        self.folders: list[str] = []
        self.links: dict[str, str] = {}  # Where each leads, if that is within the project.
        self.databases: set[str] = set()
        self.ignored = Ignored(
            shared=names({*data, *outputs}), outputs=names(outputs), left_out=names(left_out)
        )
        self._root, self._suffix = root, skipped_suffix
        self._passed_over = {*self.ignored.shared, *self.ignored.left_out, IGNORED_LIST}
        self._scan(root, "", [], inherited_rules(root), (root,))
        self._refuse_if_too_big()

    def _scan(
        self, folder: Path, prefix: str, rules: Rules, new_rules: Rules, above: tuple[Path, ...]
    ) -> None:
        new_rules = new_rules + rules_in(folder)
        self.ignored.hiding.extend(
            its for rule in new_rules if rule.hides for its in rule.expressions
        )
        rules = rules + new_rules
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name
            if entry.name in ALWAYS_HIDDEN or name in self._passed_over:
                continue
            if entry.is_symlink() and not os.path.exists(entry):
                self._pass_over(entry.path, name, rules)
                continue
            if entry.is_symlink() and (real := Path(entry).resolve()).is_relative_to(self._root):
                self.links[name] = str(real.relative_to(self._root))
            with suppress(FileNotFoundError):  # It has gone since the folder was listed.
                if entry.is_dir():
                    self._add_folder(entry, name, rules, above)
                elif entry.is_file():
                    self._add_file(entry, name, rules)

    def _pass_over(self, path: str, name: str, rules: Rules) -> None:
        if not _is_hidden(rules, path):
            self.ignored.names.append(name)

    def _add_file(self, entry: os.DirEntry[str], name: str, rules: Rules) -> None:
        if name.endswith(SIDECARS) and database_of(entry.path):
            self.databases.add(name.rpartition("-")[0])
            return  # The copy of its database has all that it holds.
        if (self._suffix and name.endswith(self._suffix)) or is_ignored(rules, entry.path):
            self._pass_over(entry.path, name, rules)
            return
        self.files[name] = entry.stat()
        if entry.is_symlink() and is_a_live_database(entry.path):  # Its log is beside its target.
            self.databases.add(name)
        if len(self.files) > 2 * MOST_FILES:  # There is no need to see the rest.
            self._refuse_if_too_big()

    def _add_folder(
        self, entry: os.DirEntry[str], name: str, rules: Rules, above: tuple[Path, ...]
    ) -> None:
        real = (path := Path(entry)).resolve()
        if real in above:  # A copy of it would never end.
            self._pass_over(entry.path, name, rules)
            return
        if any(os.path.exists(path / mark) for mark in MARKS_OF_A_FOLDER_TO_SKIP):
            return
        if entry.name not in _NEVER_COPIED and not is_ignored(rules, f"{path}/"):
            self.folders.append(name)
            self._scan(path, f"{name}/", rules, [], (*above, real))
        elif _is_hidden(rules, f"{path}/"):
            self.folders.append(name)  # A script may count on it to write to.
        else:
            self.ignored.names.append(name)
            # A link is lent as one, since a container has nothing at the place that it leads to.
            self.folders += [] if entry.is_symlink() or entry.name in _NEVER_COPIED else [name]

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
            + '\nList what trials read in the job\'s "data", and the rest in .gitignore or '
            ".tfjobsignore."
        )


def _is_hidden(rules: Rules, path: str) -> bool:
    return is_ignored([rule for rule in rules if rule.hides], path)
