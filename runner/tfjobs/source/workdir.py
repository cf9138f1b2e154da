"""A trial's private working folder: filled before each attempt, and sorted out after it.

Filling writes a record of what was put there. Afterwards, whatever still matches that record is
taken out, and makes a spare copy for a later attempt. All else is the trial's and is never moved,
so a crash at any step loses none of it. Timestamps are only ever compared for equality.
"""

import errno
import hashlib
import mmap
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfjobs_worker.protocol import read_record, write_record
from tfjobs_worker.protocol.links import keep_links_working

from ..core.files import remove_tree
from ..manifest import Job
from ..manifest.needs import INPUTS
from ..manifest.paths import on_host

RECORD = "working-folder.json"  # in an attempt's folder, for as long as the attempt is open


def links_of(root: Path, job: Job) -> dict[str, Path]:
    """The `data` and `outputs` that scripts reach by a relative path, with where each really is."""
    links = {}
    for written in (*job.data, *job.outputs):
        path = on_host(root, written)
        if path.is_relative_to(root) or not os.path.isabs(os.path.expanduser(written)):
            links[os.path.relpath(path, root)] = path
    for entry in job.placed_data:
        if not entry.needs_a_mount:
            links[os.path.relpath(on_host(root, entry.at), root)] = on_host(root, entry.path)
    return links


def place_within_files(root: Path, links: Iterable[str]) -> Path:
    """The working folder sits deep enough in `files/` for `../data` to have a place there too."""
    depth = max((Path(link).parts.count("..") for link in links), default=0)
    return Path(*root.parts[len(root.parts) - depth :])


@dataclass
class _Contents:
    """What was put in a working folder: a stamp for each path, relative to that folder."""

    pool: str
    copies: dict[str, str] = field(default_factory=dict)  # of the snapshot, and so reusable
    extras: dict[str, str] = field(default_factory=dict)  # made for one attempt alone
    # For files whose stamp a write may leave as it is, as in the tick in which they were made.
    digests: dict[str, str] = field(default_factory=dict)


def _stamp(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):  # its entries have stamps of their own
        return f"{status.st_ino} {status.st_mode}"
    return (
        f"{status.st_ino} {status.st_mode} {status.st_nlink} {status.st_size} "
        f"{status.st_mtime_ns} {status.st_ctime_ns}"
    )


def _digest(path: str | Path) -> str:
    if os.path.islink(path):
        return os.readlink(path)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamps_miss_mapped_writes(folder: Path) -> bool:
    """Returns whether a write through mmap can leave a file's times unchanged, as on tmpfs."""
    with suppress(OSError), tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"0")
        os.utime(file.fileno(), ns=(0, 0))
        with mmap.mmap(file.fileno(), 1) as mapped:
            mapped[0] += 1
        return os.fstat(file.fileno()).st_mtime_ns == 0
    return False


class WorkingFolders:
    """Makes working folders from one snapshot, reusing what earlier attempts left untouched."""

    def __init__(self, snapshot: Path, pools: Path) -> None:
        remove_tree(pools)  # an earlier launch's spares are copies of another snapshot
        self._snapshot, self._pool = snapshot, pools / os.urandom(6).hex()
        self._pool.mkdir(parents=True)
        self._needs_digests = _stamps_miss_mapped_writes(self._pool)
        self._folders: list[str] = []
        self._files: list[str] = []
        for top, folders, files in os.walk(snapshot):
            prefix = f"{top}/"[len(str(snapshot)) + 1 :]
            self._folders += (prefix + name for name in folders)
            self._files += (prefix + name for name in files)

    def fill(
        self,
        work_dir: Path,
        record: Path,
        rewritten: Mapping[str, bytes],
        links: Mapping[str, Path],
    ) -> None:
        """Creates `work_dir`, and writes to `record` what `take_back` will need."""
        contents = self._move_a_spare_to(work_dir)
        for name in self._folders:
            if name not in contents.copies:
                (work_dir / name).mkdir()
                contents.copies[name] = _stamp(os.lstat(work_dir / name))
        for name in self._files:
            if name not in contents.copies and name not in rewritten:
                shutil.copy2(f"{self._snapshot}/{name}", copy := f"{work_dir}/{name}")
                contents.copies[name] = _stamp(os.lstat(copy))
        for name, content in rewritten.items():
            contents.copies.pop(name, None)
            (work_dir / name).unlink(missing_ok=True)
            (work_dir / name).write_bytes(content)
            shutil.copystat(self._snapshot / name, work_dir / name)
        for name in (*rewritten, *make_links(work_dir, links)):
            contents.extras[name] = _stamp(os.lstat(work_dir / name))

        record.touch()
        this_tick = f" {record.stat().st_ctime_ns}"
        for name, stamp in (contents.copies | contents.extras).items():
            is_in_doubt = self._needs_digests or stamp.endswith(this_tick)
            if is_in_doubt and not _is_a_folder(work_dir / name):
                contents.digests[name] = _digest(work_dir / name)
        write_record(record, contents)

    def _move_a_spare_to(self, work_dir: Path) -> _Contents:
        work_dir.parent.mkdir(parents=True, exist_ok=True)
        for record in self._pool.glob("*.json"):
            contents = read_record(record, _Contents)
            record.unlink()
            record.with_suffix("").rename(work_dir)
            return contents
        work_dir.mkdir()
        return _Contents(str(self._pool))


def make_links(work_dir: Path, links: Mapping[str, Path]) -> list[str]:
    """Returns the links and the folders that it made, outermost first."""
    made = []
    for name, target in sorted(links.items()):
        parents = [str(parent) for parent in reversed(Path(name).parents)]
        if not any(parent in links for parent in parents):
            for parent in parents:
                if not (work_dir / parent).exists():
                    (work_dir / parent).mkdir()
                    made.append(parent)
            (work_dir / name).symlink_to(target)
            made.append(name)
    return made


def take_back(work_dir: Path, record: Path, *, reuse: bool, remote: bool = False) -> None:
    """Leaves only what the trial wrote or changed. Without a record, it leaves everything.

    `reuse` must be false if a process of the attempt may still be alive. `remote` says that the
    attempt ran on another machine. It is safe to call this again after a crash.
    """
    try:
        contents = read_record(record, _Contents)
    except (OSError, ValueError):
        return
    survey = _Survey(str(work_dir), contents, remote)
    for name in keep_links_working(work_dir, contents.copies | contents.extras):
        contents.copies.pop(name, None)
        contents.extras.pop(name, None)
    for name, stamp in reversed(contents.extras.items()):
        with suppress(OSError):
            if survey.is_untouched(name, stamp):
                (os.rmdir if _is_a_folder(work_dir / name) else os.unlink)(work_dir / name)
    if not _is_a_folder(work_dir):
        return
    parts, _ = survey.untouched_parts("")
    if reuse and parts:
        spare = Path(contents.pool, os.urandom(6).hex())
        try:
            _make_a_spare(spare, work_dir, parts, _Contents(contents.pool, survey.untouched))
        except OSError:  # the disk is full, or the pool has gone with its launch
            shutil.rmtree(spare, ignore_errors=True)
    for name in parts:
        with suppress(OSError):
            (remove_tree if _is_a_folder(work_dir / name) else os.unlink)(work_dir / name)
    for name in survey.shared_folders:
        with suppress(OSError):
            os.rmdir(work_dir / name)  # fails if anything is left


def _is_a_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class _Survey:
    """Compares a working folder with its record, and removes bytecode on the way."""

    def __init__(self, work_dir: str, contents: _Contents, remote: bool) -> None:
        self._work_dir, self._contents, self._remote = work_dir, contents, remote
        self.untouched: dict[str, str] = {}
        self.shared_folders: list[str] = []  # ours, but with something of the trial's within

    def is_untouched(self, name: str, stamp: str) -> bool:
        path = f"{self._work_dir}/{name}"
        if self._remote and os.path.isfile(path):
            os.close(os.open(path, os.O_RDONLY))  # until then, NFS may answer from its cache
        digest = self._contents.digests.get(name)
        return _stamp(os.lstat(path)) == stamp and (digest is None or _digest(path) == digest)

    def untouched_parts(self, prefix: str) -> tuple[list[str], bool]:
        """Returns the largest untouched files and trees in a folder, and whether that is all."""
        try:
            entries = list(os.scandir(f"{self._work_dir}/{prefix}"))
        except OSError:
            return [], False
        parts: list[str] = []
        is_all = True
        for entry in entries:
            name, is_ours = prefix + entry.name, False
            if stamp := self._contents.copies.get(name):
                with suppress(OSError):
                    is_ours = self.is_untouched(name, stamp)
            if entry.is_dir(follow_symlinks=False):
                if entry.name == "__pycache__":
                    # Python would take it for current beside another trial's constants.
                    shutil.rmtree(entry.path, ignore_errors=True)
                    is_all &= not os.path.exists(entry.path)
                    continue
                inner, is_whole = self.untouched_parts(f"{name}/")
                if not (is_ours and is_whole):
                    self.shared_folders += [name] * is_ours
                    parts += inner
                    is_ours = False
            if is_ours and stamp:
                self.untouched[name] = stamp
                parts.append(name)
            is_all &= is_ours
        return parts, is_all


def _make_a_spare(spare: Path, work_dir: Path, parts: list[str], contents: _Contents) -> None:
    """Moves the parts into the pool. They count as a spare only once its record is there."""
    spare.mkdir()
    for name in parts:
        for parent in map(str, reversed(Path(name).parents[:-1])):
            if parent not in contents.copies:
                (spare / parent).mkdir()
                contents.copies[parent] = _stamp(os.lstat(spare / parent))
        os.rename(work_dir / name, spare / name)
        contents.copies[name] = _stamp(os.lstat(spare / name))  # renaming changes the ctime
    write_record(spare.with_suffix(".json"), contents)


def explain_missing(paths: Iterable[str], root: Path, work_dir: Path, error: str) -> str | None:
    """Advice for a failure on a path that is there at the user's desk, but not for the trial."""
    if os.strerror(errno.EROFS) in error:
        what = f"{INPUTS}/" if f"{INPUTS}/" in error else '"data"'
        return f'Trials may write to their working folder and the job\'s "outputs", but not {what}.'
    for named in paths:
        near = not os.path.isabs(named) or named.startswith(str(work_dir))
        as_written = os.path.relpath(work_dir / named, work_dir) if near else named
        if os.path.exists(on_host(root, as_written)):
            return f'{as_written} exists here, but was left out of the trial: list it in "data".'
        top = re.match(r"/\w+(?=/)", named)
        if top and not os.path.exists(top[0]):  # The script was written for another machine.
            return (
                'To show a folder of yours there, give the job "data": '
                f'[{{"path": "FOLDER", "at": "{os.path.dirname(named)}"}}].'
            )
    return None
