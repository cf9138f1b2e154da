"""From a manifest's `software` to exactly what gets installed."""

from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from ..manifest.model import Software
from ..manifest.requirements import TENSORFLOW_NAMES, parse_requirement
from ..shipped import shipped

# The release that each minor version stands for, default first. pins/ has a file for each.
RELEASES = ("2.22.0", "2.21.0", "2.20.0", "2.19.1", "2.18.1", "2.17.1", "2.16.2")


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _requirements(software: Software) -> list[Requirement]:
    return list(filter(None, map(parse_requirement, software.requirements)))


def tensorflow_for(software: Software) -> str | None:
    """A requirements file often names TensorFlow too. None if the two cannot both be met."""
    allowed = SpecifierSet()
    for requirement in _requirements(software):
        if requirement.name in TENSORFLOW_NAMES:
            allowed &= requirement.specifier
    exact = [s.version for s in allowed if s.operator == "==" and "*" not in s.version]
    candidates = [*RELEASES, *(v for v in exact if v in SpecifierSet(">=2.16"))]
    if stated := software.tensorflow:
        patches = [version for version in candidates if _minor(version) == stated]
        candidates = patches or [stated if stated != _minor(stated) else f"{stated}.0"]
    return next(iter(allowed.filter(candidates, prereleases=True)), None)


@dataclass(frozen=True)
class Recipe:
    tensorflow: str
    pins: str  # constraints for TensorFlow's own dependencies
    requirements: str
    constraints: str  # for the requirements

    @classmethod
    def of(cls, software: Software) -> "Recipe":
        version = tensorflow_for(software)
        assert version is not None, "the manifest was checked"
        pins = shipped(f"pins/tensorflow-{_minor(version)}.txt")
        lines = [
            line
            for line in software.requirements
            if getattr(parse_requirement(line), "name", None) not in TENSORFLOW_NAMES
        ]
        return cls(
            tensorflow=version,
            pins=pins.read_text() if pins.exists() else "",
            requirements="".join(f"{line}\n" for line in lines),
            constraints=f"tf-keras=={_minor(version)}.*\ntensorboard<={_minor(version)}.99\n",
        )
