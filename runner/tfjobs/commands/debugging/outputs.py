"""Private copies of a job's `outputs`, so that debugging leaves the user's own as they are."""

import os
import shutil
from pathlib import Path

from ...core.units import MIB, format_size
from ...manifest.paths import on_host
from .original import Original

MOST_BYTES, MOST_FILES = 200 * MIB, 10_000


def copy_output(real: Path, copy: Path, notes: list[str]) -> None:
    """Copies the folder, since a trial may read what is there. A large one starts empty."""
    copy.mkdir(parents=True, exist_ok=True)
    files, size = [], 0
    for folder, _, names in os.walk(real, followlinks=True):  # A copied link would lead back.
        found = [path for name in names if (path := Path(folder, name)).is_file()]
        files += [Path(folder), *found]
        size += sum(path.stat().st_size for path in found)
        if size > MOST_BYTES or len(files) > MOST_FILES:
            notes.append(
                f"{real} holds over {format_size(MOST_BYTES)} or {MOST_FILES:,} files, so the "
                "trial gets an empty folder in its place."
            )
            return
    for path in files:
        if path.is_dir():
            (copy / path.relative_to(real)).mkdir(exist_ok=True)
        else:
            shutil.copy2(path, copy / path.relative_to(real))


def beyond_a_link(original: Original) -> list[str]:
    """Returns the `outputs` whose copy the trial would not find through its working folder."""
    root, job = original.root, original.job
    data = [on_host(root, path) for path in job.data]
    return [
        path
        for path in job.outputs
        if os.path.isabs(os.path.expanduser(path))
        or any(on_host(root, path).is_relative_to(folder) for folder in data)
    ]


def outermost_outputs(original: Original) -> list[Path]:
    """Returns the job's `outputs` on the host, less those that lie within another."""
    paths = sorted({on_host(original.root, path) for path in original.job.outputs})
    return [path for path in paths if not any(other in path.parents for other in paths)]
