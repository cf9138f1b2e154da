"""Which of this machine's files an attempt can reach, given its job and its executor."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfjobs_worker.protocol import Request
from tfjobs_worker.protocol.databases import copy_database, is_a_live_database

from ..core.digest import digest
from ..core.files import copy_times, remove_tree
from ..executors.container import shared_cache
from ..files.links import SYSTEM_FOLDERS
from ..manifest import Job
from ..manifest.paths import on_host
from ..planning.capacity import Capabilities

# A container has the project here if its own path would hide something that the container needs.
_ELSEWHERE = Path("/.tfjobs-project")


def with_access(request: Request, job: Job, root: Path, capabilities: Capabilities) -> Request:
    """Returns the request with what its supervisor must know of the files around it."""
    placed = [on_host(root, entry.at) for entry in job.placed_data if entry.needs_a_mount]
    originals = None if capabilities.places_attempts else root
    hides_something = str(root) in SYSTEM_FOLDERS or Path.home().is_relative_to(root)
    if originals and capabilities.mounts_data:
        # Nothing can be mounted at a path that a read-only folder lacks.
        has_no_room = any(at.is_relative_to(root) and not at.exists() for at in placed)
        originals = _ELSEWHERE if hides_something or has_no_room else root
    with suppress(OSError):  # Trials then keep their claims beside the files that they write.
        shared_cache().mkdir(parents=True, exist_ok=True)
    return replace(
        request,
        job=job.name,
        project_root=str(root),
        data=[str(path) for path in (*(on_host(root, its) for its in job.data), *placed)],
        originals=str(originals) if originals else None,
        is_isolated=capabilities.mounts_data or capabilities.places_attempts,
        writers_dir=str(shared_cache() / "writers"),
    )


def project_mount(request: Request) -> dict[Path, Path]:
    """Returns the read-only mount through which a container is lent the ignored files."""
    return {Path(request.originals): Path(request.project_root)} if request.originals else {}


def freeze_databases(
    root: Path, jobs: Iterable[Job], paths: Iterable[str], into: Path
) -> dict[Path, Path]:
    """Copies each live SQLite database among these `data` paths, and returns where each copy is.

    Its log is in other files, which a container would not have, and it may change at any time.
    """
    written = [on_host(root, path) for job in jobs for path in job.outputs]
    copies = {}
    for path in {on_host(root, its) for its in paths}:
        if is_a_live_database(path) and not any(map(path.is_relative_to, written)):
            copy = copies[path] = into / digest(str(path)) / path.name
            remove_tree(copy.parent)
            copy.parent.mkdir(parents=True)
            copy_database(path, copy)
            copy_times(str(path), str(copy))
            copy.chmod(0o444)
    return copies


def mounts_for_databases(
    frozen: Mapping[Path, Path], data: Iterable[Path], mounts: Mapping[Path, Path], root: Path
) -> dict[Path, Path]:
    """Returns `mounts` with the copy in place of each live database among the `data`."""
    copies = {path: frozen[path] for path in data if path in frozen}
    real = {path.resolve(): copy for path, copy in copies.items()}
    # Within the project a container sees the log too, which must not be applied to the copy.
    at_home = {path: copy for path, copy in copies.items() if not path.is_relative_to(root)}
    found = {target: real.get(source, source) for target, source in mounts.items()}
    return found | at_home | {copy: copy for copy in copies.values()}
