"""Job names and trial ids for a shell's Tab key.

It must answer at once, and never with an error. So it reads the plan as plain JSON, and imports
neither pydantic nor pyarrow unless a manifest has to be understood.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.errors import TfjobsError
from ..core.terminal import printable

_SAFE = re.compile(r"[\w.-]+", re.ASCII)  # A shell puts what it is offered on the command line.
_FAILURES = (OSError, ValueError, TypeError, KeyError, AttributeError, TfjobsError)


class _Planned(NamedTuple):
    id: str
    job: str
    values: str


def trial_ids(target: Path | None, out: Path | None, begun: str) -> dict[str, str]:
    """Returns the ids that begin so, or else those that contain it, each with its values."""
    trials = [trial for trial in _planned(target, out) if _SAFE.fullmatch(trial.id)]
    found = [t for t in trials if t.id.startswith(begun)] or [t for t in trials if begun in t.id]
    return {trial.id: trial.values for trial in found}


def job_names(target: Path | None, out: Path | None, begun: str) -> list[str]:
    """Returns the manifest's jobs as it is written now, or else those of the results."""
    names = []
    if (manifest := target or Path("manifest.json")).is_file():
        from ..manifest import load_manifest

        with suppress(*_FAILURES):
            names = [job.name for job in load_manifest(manifest).jobs]
    names = names or [trial.job for trial in _planned(target, out)]
    return [n for n in dict.fromkeys(names) if n.startswith(begun) and _SAFE.fullmatch(n)]


def _planned(target: Path | None, out: Path | None) -> Iterator[_Planned]:
    for folder in _folders(target, out):
        with suppress(*_FAILURES):
            for trial in json.loads((folder / "plan.json").read_bytes()):
                values = " ".join(f"{name}={value}" for name, value in trial["values"].items())
                yield _Planned(trial["id"], trial["job"], " ".join(printable(values).split())[:60])


def _folders(target: Path | None, out: Path | None) -> list[Path]:
    """A trial is typed before its results, so without those every folder nearby is offered."""
    if folder := out or (target if target and target.is_dir() else None):
        return [folder]
    return sorted(((target.parent if target else Path()) / "tfjobs-results").glob("*"))
