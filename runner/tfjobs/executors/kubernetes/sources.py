"""Keeps one results folder from mixing trials that read a claim with trials that read other data.

tfjobs tells versions of data apart by this machine's files, and cannot look into a claim. Results
from a small local sample would otherwise count as done for the whole set on the cluster.
"""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import RootModel

from ...results.folder import ResultsFolder
from ...results.serialization import load, save
from ..base import Refusal

_FILE = ".claims.json"
_Claimed = dict[str, dict[str, str]]  # For each job, the claim behind each of its `data` paths.


def _read(results: ResultsFolder) -> _Claimed:
    with suppress(OSError, ValueError):
        return load(results.path / _FILE, dict[str, dict[str, str]])
    return {}


def record_sources(results: ResultsFolder, job: str, sources: Mapping[str, str | None]) -> None:
    before = _read(results)
    claimed = {path: claim for path, claim in sources.items() if claim}
    if claimed != before.get(job, {}):
        save(results.path / _FILE, RootModel[_Claimed]({**before, job: claimed}))


def changed_sources(
    results: ResultsFolder, job: str, sources: Mapping[str, str | None]
) -> list[Refusal]:
    before = _read(results).get(job, {})
    changed = [path for path, claim in sources.items() if claim != before.get(path)]
    if not changed or not any(results.trials.glob(f"{job}-{'?' * 12}")):
        return []
    then, now = (
        f"the claim {claim}" if claim else "this machine"
        for claim in (before.get(changed[0]), sources[changed[0]])
    )
    problem = (
        f"{changed[0]!r} now comes from {now}, but the trials in {results.path} had it "
        f"from {then}, and the two cannot be compared; give --out a new folder"
    )
    return [(("data",), problem)]
