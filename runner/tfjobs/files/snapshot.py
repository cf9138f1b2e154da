"""One version of some files, and how two versions differ."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

DIGITS = 16  # A snapshot has this much of each digest.


def digest_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGITS]


class Edit(StrEnum):
    """What has happened to a path, in the words of `tfjobs plan`."""

    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"
    REPLACED = "replaced"  # As a file by a folder, or by one that git ignores.
    MODE = "has other permissions"


def diff(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, Edit]:
    """Returns each name that has come, gone or got another value, in order."""
    edits = dict.fromkeys(after.keys() - before.keys(), Edit.ADDED)
    for name, then in before.items():
        if name not in after:
            edits[name] = Edit.REMOVED
        elif then != after[name]:
            edits[name] = Edit.CHANGED
    return dict(sorted(edits.items()))


@dataclass(frozen=True)
class Snapshot:
    """Paths are relative to the folder that it is of."""

    digests: dict[str, str] = field(default_factory=dict)
    """For each file, a digest of its content."""
    modes: dict[str, int] = field(default_factory=dict)
    """For each file, its owner's permissions, where those matter."""
    folders: list[str] = field(default_factory=list)
    ignored: list[str] | None = None
    """The outermost paths that git ignores, whose content it leaves out. None if not recorded."""

    def edits_until(self, after: "Snapshot") -> dict[str, Edit]:
        after = replace(after, ignored=None) if self.ignored is None else after
        then, now = self._entries(), after._entries()
        edits = diff(then, now)
        for name in (name for name, edit in edits.items() if edit == Edit.CHANGED):
            if then[name][0] != now[name][0]:
                edits[name] = Edit.REPLACED
            elif then[name][1] == now[name][1]:
                edits[name] = Edit.MODE
        return edits

    def _entries(self) -> dict[str, tuple[str, str, int | None]]:
        """Returns the kind, the digest and the permissions of each path."""
        entries: dict[str, tuple[str, str, int | None]] = {
            name: ("file", digest, self.modes.get(name)) for name, digest in self.digests.items()
        }
        entries |= dict.fromkeys(self.folders, ("folder", "", None))
        for name in self.ignored or ():
            entries[name] = "ignored folder" if name in entries else "ignored", "", None
        return entries
