"""Decides where each of a trial's `data` and `outputs` paths comes from: a claim, or an upload."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tfjobs_worker.protocol.shipments import ROOT

from ...manifest import Job
from ...manifest.paths import on_host
from ..base import AttemptSpec
from .pods import Mount


@dataclass(frozen=True)
class Layout:
    """What a trial sees apart from its code. The pod unpacks each upload into `inputs/<index>`."""

    mounts: list[Mount]
    links: dict[str, Path]  # They are made in the working folder.
    uploads: list[Path]


class Claims:
    """The manifest's `claims`. One for a folder also covers the paths within it."""

    def __init__(self, root: Path, claims: Mapping[str, str]) -> None:
        self._root = root
        self._by_path = {on_host(root, written): claim for written, claim in claims.items()}

    def holding(self, path: Path) -> tuple[str, str] | None:
        """Returns the claim that has the path, and the place within that claim."""
        for above in (path, *path.parents):
            if above in self._by_path:
                claim, _, folder = self._by_path[above].partition("/")
                place = PurePosixPath(folder, path.relative_to(above))
                return claim, str(place) if place.parts else ""
        return None

    def sources_of(self, job: Job) -> dict[str, str | None]:
        """Returns the claim and folder for each of the job's `data`, or None for an upload."""
        held = {path: self.holding(on_host(self._root, path)) for path in job.data}
        return {path: its and "/".join(filter(None, its)) for path, its in held.items()}

    def layout_of(self, spec: AttemptSpec) -> Layout:
        uploads: dict[Path, int] = {}

        def uploaded(path: Path) -> str:
            real = path.resolve()
            return f"inputs/{uploads.setdefault(real, len(uploads))}/{real.name}"

        shown = {**spec.link_mounts, **{path: path for path in (*spec.data, *spec.outputs)}}
        # The source of an `at` may come with its links resolved, and a claim names it as written.
        written = {path.resolve(): path for path in spec.data}
        mounts = []
        for target, source in shown.items():
            held = self.holding(source) or self.holding(written.get(source, source))
            claim, place = held or (None, uploaded(source))
            mounts.append(Mount(target, claim, place, read_only=target not in spec.outputs))
        inputs = {place: ROOT / uploaded(folder) for place, folder in spec.inputs.items()}
        if uploads:
            mounts.append(Mount(ROOT / "inputs", None, "inputs", read_only=True))
        return Layout(mounts, {**spec.links, **inputs}, list(uploads))
