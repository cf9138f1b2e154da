"""Keeping a trial's symbolic links working once its files leave the folder that it ran in."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def links_in(folder: str | Path) -> Iterator[Path]:
    """Yields each link in the folder, broken ones too, and follows none."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink():
                yield Path(entry.path)
            elif entry.is_dir():
                yield from links_in(entry.path)


def repoint(link: Path, target: Path) -> None:
    fresh = link.with_name(f".tfjobs-{os.urandom(6).hex()}")
    fresh.symlink_to(target)
    fresh.replace(link)


def keep_links_working(folder: Path, placed: Collection[str], links: Iterable[Path]) -> set[str]:
    """Sees to it that none of the trial's own `links` leads through what was `placed` for it.

    One into its data or inputs is pointed straight there. Returns the placed files and folders
    that the others lead to, which have to stay.
    """
    top, kept = os.path.realpath(folder), set()
    for link in (Path(top, link.relative_to(folder)) for link in links):
        if os.path.relpath(link, top) in placed:
            continue
        leads_to = Path(os.path.relpath(link.parent / os.readlink(link), top))
        way = (str(step) for step in (*reversed(leads_to.parents), leads_to))
        ours = next((s for s in way if s in placed and os.path.islink(f"{top}/{s}")), None)
        if ours is None:
            kept.add(leads_to)
            continue
        with suppress(OSError):  # The trial may have made the link's folder read-only.
            target = (
                Path(top, ours).parent / os.readlink(f"{top}/{ours}") / leads_to.relative_to(ours)
            )
            repoint(link, target := Path(os.path.normpath(target)))
            kept.add(Path(os.path.relpath(target, top)))
    tops = tuple(f"{path}/" for path in kept)
    return {name for name in placed if f"{name}/".startswith(tops)} if kept else set()
