"""Decides where each of a trial's `data` and `outputs` paths comes from: a claim, or an upload."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tfjobs_worker.protocol.transport.shipments import ROOT, TRIALS

from ...manifest import Job
from ...manifest.paths import on_host
from ...store.folder import ResultsFolder
from ..base import AttemptSpec
from .pods import Mount


@dataclass(frozen=True)
class VolumeLayout:
    """What a trial sees apart from its code."""

    mounts: list[Mount]
    links: dict[str, Path]  # One with a relative name is made in the working folder.
    uploads: dict[Path, str]  # Each with the folder within `inputs` that the pod unpacks it into.


class Claims:
    """The manifest's `claims`. One for a folder also covers the paths within it."""

    def __init__(self, root: Path, claims: Mapping[str, str]) -> None:
        self._root = root
        self._by_path = {on_host(root, written): claim for written, claim in claims.items()}

    def claim_for(self, path: Path) -> tuple[str, str] | None:
        """Returns the claim that has the path, and the place within that claim."""
        for above in (path, *path.parents):
            if above in self._by_path:
                claim, _, folder = self._by_path[above].partition("/")
                place = PurePosixPath(folder, path.relative_to(above))
                return claim, str(place) if place.parts else ""
        return None

    def sources_of(self, job: Job) -> dict[str, str]:
        """Returns the claim and folder for each of the job's `data` that is not uploaded."""
        held = {path: self.claim_for(on_host(self._root, path)) for path in job.data}
        return {path: "/".join(filter(None, parts)) for path, parts in held.items() if parts}

    def layout_of(self, spec: AttemptSpec, results: ResultsFolder) -> VolumeLayout:
        """Shows each path where this machine has it, so that links mean the same in both."""
        uploads: dict[Path, str] = {}

        def uploaded(path: Path) -> str:
            real, folder = path.resolve(), str(len(uploads))
            if real.is_relative_to(results.path):  # These make one tree, and so need one mount.
                folder = str("results" / real.parent.relative_to(results.path.parent))
            return f"inputs/{uploads.setdefault(real, folder)}/{real.name}"

        shown = {
            **spec.link_mounts,
            **{path: path for path in (*spec.data, *spec.outputs, *spec.inputs.values())},
        }
        # The source of an `at` may come with its links resolved, and a claim names it as written.
        written = {path.resolve(): path for path in spec.data}
        mounts, links = [], {**spec.links, **spec.inputs}
        for target, source in shown.items():
            if target == source.resolve() and target.is_relative_to(results.trials):
                uploaded(source)
                # A file may name the path that its run had in its own pod, as a list of paths does.
                run = Path(*target.relative_to(results.trials).parts[:2])
                if len(run.parts) == 2 and not Path(spec.id.path).is_relative_to(run):
                    links[str(TRIALS / run)] = results.trials / run
                continue
            held = self.claim_for(source) or self.claim_for(written.get(source, source))
            claim, place = held or (None, uploaded(source))
            mounts.append(Mount(target, claim, place, read_only=target not in spec.outputs))
        if any(path.is_relative_to(results.path) for path in uploads):
            tree = f"inputs/results/{results.path.name}"
            mounts.append(Mount(results.path, None, tree, read_only=True))
        if uploads:
            mounts.append(Mount(ROOT / "inputs", None, "inputs", read_only=True))
        return VolumeLayout(mounts, links, uploads)
