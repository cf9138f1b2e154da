"""Data that a script expects at an absolute path, which only a mount can give."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..core.errors import UsageError
from ..manifest import Job
from ..manifest.paths import on_host
from .data import DataScan


def mounts_for_placed_data(root: Path, job: Job, scans: Mapping[str, DataScan]) -> dict[Path, Path]:
    """Returns the host's path to show at each absolute `at`."""
    mounts = {}
    for entry in job.placed_data:
        at, source = on_host(root, entry.at), on_host(root, entry.path).resolve()
        if not entry.needs_a_mount:
            continue
        for link in map(Path, scans[entry.path].tree.links):
            if at != source and link.is_relative_to(source) and _climbs_out(link, source):
                raise UsageError(
                    f"{link} is a relative link that leads out of {entry.path!r}, so it would be "
                    f"broken at {entry.at}; make it absolute, or name a folder that holds both ends"
                )
        mounts[at] = source
    return mounts


def _climbs_out(link: Path, top: Path) -> bool:
    return os.path.normpath(link.parent.relative_to(top) / link.readlink()).split("/")[0] == ".."


def require_data_in_place(root: Path, job: Job) -> None:
    """Raises UsageError unless each absolute `at` leads to its data with no mount."""
    for entry in job.placed_data:
        at, source = on_host(root, entry.at), on_host(root, entry.path)
        if entry.needs_a_mount and os.path.realpath(at) != os.path.realpath(source):
            raise UsageError(
                f"this executor cannot put {entry.path!r} at {at}, since its trials run in no "
                f"container; choose one whose trials do, or make {at} a link to {source}"
            )
