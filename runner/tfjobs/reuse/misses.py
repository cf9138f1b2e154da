"""Finding what a trial looked for in vain, although plain Python would have found it here."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from tfjobs_worker.protocol import Externals, Request
from tfjobs_worker.protocol.databases import SIDECARS
from tfjobs_worker.protocol.ignored import ALWAYS_HIDDEN
from tfjobs_worker.protocol.stamps import MISSING, listing_stamp, names_matching

from .externals import path_of

MISSED = "exists here but not where the trial runs"
_MOST_NAMED = 5


def could_not_see(request: Request, key: str) -> bool:
    """Tells whether the trial had something other than this machine's own file at that path."""
    if os.path.isabs(key):
        return request.is_isolated
    return key == ".." or key.startswith("../") or not request.originals


def why_misled(request: Request, seen: Externals) -> str | None:
    """Returns the error of a trial that missed something, with the entry that would mend it."""
    root = Path(request.project_root)
    missed = dict.fromkeys(_missed(request, seen))
    if not missed:
        return None
    written = [key for key in missed if key in seen.missed_writes]
    if written:
        folder = written[0] if (root / written[0]).is_dir() else os.path.dirname(written[0])
        if not root.is_relative_to(os.path.normpath(root / folder)):
            return (
                f"it uses and writes to {written[0]}, which {MISSED}. "
                f'Give the job "outputs": {_listed([folder])}, or write to the working folder.'
            )
    entries = list(dict.fromkeys(_entry_for(root, key) for key in missed))
    more = f" and {len(entries) - _MOST_NAMED} more" * (len(entries) > _MOST_NAMED)
    return (
        f"it looked for {next(iter(missed))}, which {MISSED}. "
        f'Give the job "data": {_listed(entries[:_MOST_NAMED])}{more}.'
    )


def _listed(paths: list[str]) -> str:
    return json.dumps(paths, ensure_ascii=False)


def _missed(request: Request, seen: Externals) -> Iterator[str]:
    root = Path(request.project_root)
    for key, stamp in seen.files.items():
        if (
            stamp == MISSING
            and not key.endswith(SIDECARS)
            and could_not_see(request, key)
            and os.path.exists(path_of(root, key))
        ):
            yield key
    given = [root, *map(Path, (*request.data, *request.outputs))]
    for glob, stamp in seen.listings.items():
        folder = glob.rpartition("/")[0]
        if could_not_see(request, folder) and stamp != listing_stamp(path_of(root, glob)):
            for name in names_matching(path_of(root, glob)) or ():
                path = Path(os.path.normpath(path_of(root, f"{folder}/{name}")))
                is_given = any(each.is_relative_to(path) for each in given)
                is_passed_over = name[0] == "." != glob.rpartition("/")[2][0]
                if not (is_given or is_passed_over or name in ALWAYS_HIDDEN):
                    yield f"{folder}/{name}"


def _entry_for(root: Path, key: str) -> str:
    """Returns the folder that the path is in, where that is not too wide to be `data`."""
    parts = Path(key).parts
    if not os.path.isabs(key) and ".." in parts:
        return str(Path(*parts[: parts.count("..") + 1]))
    folder = Path(os.path.normpath(root / key)).parent
    is_too_wide = len(folder.parts) < 3 or any(
        p.is_relative_to(folder) for p in (root, Path.home())
    )
    return key if is_too_wide or (root / key).is_dir() else os.path.dirname(key)
