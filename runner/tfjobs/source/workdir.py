"""A trial's private working folder: filled before each attempt, and tidied after it."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..manifest import Job
from ..manifest.paths import on_host

_COARSEST_CLOCK_NS = 2_000_000_000


def links_of(root: Path, job: Job) -> dict[str, Path]:
    """The `data` and `outputs` that scripts reach by a relative path, with where each really is."""
    links = {}
    for written in (*job.data, *job.outputs):
        path = on_host(root, written)
        if path.is_relative_to(root) or not os.path.isabs(os.path.expanduser(written)):
            links[os.path.relpath(path, root)] = path
    return links


def place_within_files(root: Path, links: Iterable[str]) -> Path:
    """The working folder sits deep enough in `files/` for `../data` to have a place there too."""
    depth = max((Path(link).parts.count("..") for link in links), default=0)
    return Path(*root.parts[len(root.parts) - depth :])


def fill(
    work_dir: Path, snapshot: Path, rewritten: Mapping[str, bytes], links: Mapping[str, Path]
) -> None:
    shutil.copytree(snapshot, work_dir)
    for name, content in rewritten.items():
        status = (work_dir / name).stat()
        (work_dir / name).chmod(status.st_mode | stat.S_IWUSR)
        (work_dir / name).write_bytes(content)
        os.utime(work_dir / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    for name, target in sorted(links.items()):
        if not any(str(parent) in links for parent in Path(name).parents):
            link = Path(os.path.normpath(work_dir / name))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def tidy(files: Path, filled_at_ns: int) -> None:
    """Leaves only what the trial wrote, so that 1,000 trials are not 1,000 copies of a project."""
    for entry in list(os.scandir(files)):
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            untouched = status.st_ctime_ns <= filled_at_ns
            is_a_copy = status.st_mtime_ns < filled_at_ns - _COARSEST_CLOCK_NS
            if entry.name == "__pycache__":
                shutil.rmtree(entry.path)
            elif stat.S_ISDIR(status.st_mode):
                made_empty_by_the_trial = not untouched and not os.listdir(entry.path)
                tidy(Path(entry.path), filled_at_ns)
                if not made_empty_by_the_trial:
                    os.rmdir(entry.path)  # fails if anything is left
            elif untouched and (is_a_copy or stat.S_ISLNK(status.st_mode)):
                os.unlink(entry.path)


def explain_missing(paths: Iterable[str], root: Path, work_dir: Path, error: str) -> str | None:
    """Advice for a failure on a path that is there at the user's desk, but not for the trial."""
    if os.strerror(errno.EROFS) in error:
        return 'Trials may write to their working folder and the job\'s "outputs", but not "data".'
    for named in paths:
        near = not os.path.isabs(named) or named.startswith(str(work_dir))
        as_written = os.path.relpath(work_dir / named, work_dir) if near else named
        if os.path.exists(on_host(root, as_written)):
            return f'{as_written} exists here, but was left out of the trial: list it in "data".'
    return None
