"""The supported TensorFlow releases, and the one that a manifest's `software` selects."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from .model import Software
from .requirements import TENSORFLOW_NAMES

# The release that each minor version stands for, default first. pins/ has a file for each.
RELEASES = (
    *("2.22.0", "2.21.0", "2.20.0", "2.19.1", "2.18.1", "2.17.1", "2.16.2"),
    *("2.15.1", "2.14.1", "2.13.1", "2.12.1"),
)


def has_keras_2(version: str) -> bool:
    """Returns whether a release comes with Keras 2. Those need Python 3.11 or older and NumPy 1."""
    return Version(version).release < (2, 16)


def minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def tensorflow_for(software: Software) -> str | None:
    """Returns the release that meets both `tensorflow` and `requirements`, or None if none does."""
    allowed = SpecifierSet()
    for requirement in software.packages:
        if requirement.name in TENSORFLOW_NAMES:
            allowed &= requirement.specifier
    exact = [s.version for s in allowed if s.operator == "==" and "*" not in s.version]
    candidates = [*RELEASES, *(v for v in exact if v in SpecifierSet(">=2.12"))]
    if stated := software.tensorflow:
        patches = [version for version in candidates if minor_version(version) == stated]
        candidates = patches or [stated if stated != minor_version(stated) else f"{stated}.0"]
    return next(iter(allowed.filter(candidates, prereleases=True)), None)
