"""Moving what a trial wrote to the top of its run's `files`, so that its links go on working.

A trial runs at `files/<the project's absolute path>`, where `..` leads to folders of its own.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tfjobs_worker.protocol.transport.links import links_in, repoint

from ..core.files import remove_tree

PARENT = "_parent"  # What was at `../x` is kept at `_parent/x`.


def gather(files: Path, root: Path, trials: Path, ran_at: Path) -> None:
    """Takes a run's `files`, the project's folder, the folder of all trials, and the path by
    which the trial knew `files`.

    It is safe to call this again after a crash.
    """
    work_dir, aside = files.joinpath(*root.parts[1:]), files.with_name(".files")
    if work_dir.is_dir() and not aside.exists():
        _change_links(files, lambda link, target: None if _stays(link, work_dir) else target)
        os.chmod(work_dir, work_dir.stat().st_mode | 0o700)  # The trial may have locked itself out.
        for above in (files.joinpath(*folder.parts[1:]) for folder in root.parents):
            for path in [path for path in above.iterdir() if not work_dir.is_relative_to(path)]:
                (kept := _kept_at(path, work_dir, work_dir)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                path.rename(kept)
        work_dir.rename(aside)
    if aside.exists():
        remove_tree(files)
        aside.rename(files)

    def lasting(link: Path, target: Path) -> Path | None:
        if not link.readlink().is_absolute():
            return None
        target = files / target.relative_to(ran_at) if target.is_relative_to(ran_at) else target
        if target.is_relative_to(files):
            on_the_host, target = (
                Path("/", target.relative_to(files)),
                _kept_at(target, work_dir, files),
            )
            if not os.path.lexists(target) and on_the_host.exists():  # It was an ignored file.
                return on_the_host
        # A relative link survives a move of the results.
        return Path(os.path.relpath(target, link.parent)) if target.is_relative_to(trials) else None

    _change_links(files, lasting)


def target_of(link: Path) -> Path:
    """Returns the absolute path that the link names, without following any further link."""
    return Path(os.path.normpath(link.parent / link.readlink()))


def _stays(link: Path, work_dir: Path) -> bool:
    """Tells whether a link will lead to the same file once the working folder has been moved."""
    is_inside = link.is_relative_to(work_dir) and not link.readlink().is_absolute()
    return is_inside and target_of(link).is_relative_to(work_dir) and link.exists()


def _kept_at(path: Path, work_dir: Path, top: Path) -> Path:
    parts = Path(os.path.relpath(path, work_dir)).parts
    return top.joinpath(*(PARENT if part == ".." else part for part in parts))


def _change_links(folder: Path, new_target: Callable[[Path, Path], Path | None]) -> None:
    for link in links_in(folder):
        if (target := new_target(link, target_of(link))) and target != link.readlink():
            with suppress(OSError):  # The trial may have made the link's folder read-only.
                repoint(link, target)
