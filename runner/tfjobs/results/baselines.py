"""The project as an attempt found it, to be compared with the project of a later launch."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contents:
    """Everything that trials get a copy of, including what is no part of a `Provenance`."""

    digests: dict[str, str] = field(default_factory=dict)
    """For each file, a digest of its content."""
    modes: dict[str, int] = field(default_factory=dict)
    """For each file, its owner's permissions."""
    folders: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Route:
    """Where one of a job's values goes. It has no line numbers, since a comment moves those."""

    target: str
    files: list[str]


@dataclass(frozen=True)
class Baseline:
    """One version of a job: its project, and what the host concluded from reading that."""

    provenance_id: str
    contents_id: str | None = None
    """This is None for an attempt of a release that did not track reads."""
    routes: dict[str, Route] = field(default_factory=dict)
    """By the value's name."""
    search_path: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    """The project's modules that the script's text leads to, whether or not they run."""
    data_folders: dict[str, str] = field(default_factory=dict)
    """For each `data` path, a digest of its folders' names. A `Provenance` knows only its files."""


@dataclass(frozen=True)
class Acceptance:
    """What `--keep-results` has accepted a finished run for."""

    baseline_id: str
    imports_id: str
    """The `Reads` of the modules that the edit brought in, which the run itself never saw."""


@dataclass(frozen=True)
class RunNotes:
    """What decides whether a run counts, besides its own attempts. Most runs have none."""

    acceptances: list[Acceptance] = field(default_factory=list)
    is_set_aside: bool = False
    """It was unfinished when `--keep-results` accepted an earlier run in its place."""
    inherited_reads: list[str | None] = field(default_factory=list)
    """Those of the attempts whose checkpoints it took over. None stands for an unknown one."""
