"""Applying the patterns of `.gitignore` and `.tfjobsignore`."""

import os
import re
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from tfjobs_worker.protocol.text import decode


class IgnoreFile:
    def __init__(self, folder: Path, lines: list[str], *, hides: bool = False) -> None:
        self.hides = hides  # Otherwise what it matches is only not copied ahead.
        self._folder = os.path.join(folder, "")
        self._start = len(self._folder)
        self._patterns = [(line, _plain_part(line)) for line in lines if _is_a_pattern(line)]

    def verdict(self, path: str) -> bool | None:
        """Returns whether the path is ignored, or None if no pattern speaks of it."""
        # Trying the 150 patterns of a usual file on each path would take longer than hashing it.
        name = path[self._start :]
        lines = tuple([line for line, plain in self._patterns if plain in name])
        return _spec_of(lines).check_file(name).include if lines else None

    @property
    def expressions(self) -> list[tuple[str, str, bool]]:
        """Its patterns as the worker takes them, since that has no library for them."""
        patterns = (its for line, _ in self._patterns for its in _spec_of((line,)).patterns)
        return [
            (self._folder, its.regex.pattern, bool(its.include)) for its in patterns if its.regex
        ]


Rules = list[IgnoreFile]  # The outermost comes first.


@cache
def _spec_of(lines: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(lines)


def _is_a_pattern(line: str) -> bool:
    try:
        return any(pattern.include is not None for pattern in _spec_of((line,)).patterns)
    except (ValueError, re.error):  # Git passes over these too.
        return False


def _plain_part(line: str) -> str:
    """Returns some text that is in every path which the pattern matches."""
    return max(re.split(r"\[.*|[*?/!\\\s]", line), key=len)


def rules_in(folder: Path) -> Rules:
    # Git accepts any bytes in these files, so a comment in another encoding must not stop a launch.
    return [
        IgnoreFile(folder, decode(path.read_bytes(), "replace").splitlines(), hides=hides)
        for path, hides in ((folder / ".gitignore", False), (folder / ".tfjobsignore", True))
        if path.is_file()
    ]


def inherited_rules(root: Path) -> Rules:
    """Returns the rules of the folders above, up to the top of the repository."""
    folders = [root, *root.parents]
    top = next((i for i, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    rules = [rule for folder in reversed(folders[1 : top + 1]) for rule in rules_in(folder)]
    return [] if is_ignored(rules, f"{root}/") else rules


def is_ignored(rules: Rules, path: str) -> bool:
    """Takes an absolute path. That of a folder must end in a slash."""
    for rule in reversed(rules):
        if (verdict := rule.verdict(path)) is not None:
            return verdict
    return False
