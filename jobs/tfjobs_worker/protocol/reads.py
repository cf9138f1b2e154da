"""What an attempt used of the project, as its supervisor saw it."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reads:
    """Paths are relative to the project, whose top is the empty path. They need not exist."""

    read: list[str] = field(default_factory=list)
    """The files that it opened, and the folders that it listed."""
    looked_at: list[str] = field(default_factory=list)
    """The paths that it asked about, and the Python files that it ran as code."""
    replaced: list[str] = field(default_factory=list)
    """The files that it began anew, so that what they held is of no account."""
    trees: list[str] = field(default_factory=list)
    """What it moved or reached by a link, and so may have read under any other name."""
    modules: list[str] = field(default_factory=list)
    """Each name that an import looked for, as a path without a suffix."""
    distributions: list[str] = field(default_factory=list)
    """The folders that were searched for the metadata of installed packages."""
    unknown_because: str | None = None
    """If this is set, the lists are incomplete. It ends the sentence "Any file counts, since"."""
