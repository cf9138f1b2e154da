"""Expands a job into trials, each with a stable id and an identity that decides when it reruns."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..core.digest import canonical, digest
from ..core.goals import Objective
from ..manifest import Job
from ..results.provenance import Provenance
from ..results.trial import Trial, Values


@dataclass(frozen=True)
class JobVersion:
    """A job, with the version of the code and the data that it runs on."""

    job: Job
    provenance: Provenance

    @cached_property
    def provenance_id(self) -> str:
        return self.provenance.id


def value_sets(job: Job) -> list[Values]:
    """Returns each distinct combination of the job's `params`, `cases` and `grid`."""
    found: dict[str, Values] = {}  # A case may repeat what `params` already says.
    for case, *choice in itertools.product(job.cases, *job.grid.values()):
        values = job.params | case | dict(zip(job.grid, choice, strict=True))
        found.setdefault(canonical(values), values)
    return list(found.values())


def repeats_of(
    job: Job, values: Values, provenance_id: str, search: str | None = None
) -> Iterator[Trial]:
    """Yields a trial with these values for each of the job's seeds."""
    objective = Objective(job.search.metric, job.search.direction) if job.search else None
    for repeat in range(job.repeats):
        seed = job.seed + repeat
        trial_id = f"{job.name}-{digest([job.name, values, seed], 12)}"
        yield Trial(
            trial_id,
            job.name,
            repeat,
            seed,
            values,
            provenance_id,
            search=search,
            objective=objective,
            score=job.score,
        )


def expand(job: Job, provenance_id: str) -> Iterator[Trial]:
    """Yields the job's trials. A job with a search has none yet, since the search chooses them."""
    for values in () if job.search else value_sets(job):
        yield from repeats_of(job, values, provenance_id)


def provenance_of(
    job: Job, file_digests: Mapping[str, str], data_stamps: Mapping[str, str]
) -> Provenance:
    """Returns all that decides the results of the job's trials, besides their values and seeds."""
    return Provenance(
        run=job.run,
        env=job.env,
        remedies=list(job.remedies),
        software={key: value for key, value in vars(job.software).items() if value},
        device="gpu" if job.resources.gpus else "cpu",
        data={path: data_stamps[path] for path in job.data},
        files=dict(file_digests),
        data_at={entry.at: entry.path for entry in job.placed_data} or None,
        metrics={key: value for key, value in vars(job.metrics).items() if value} or None,
        args=job.args or None,
        config=job.config,
    )


def differences(before: Provenance, after: Provenance) -> list[str]:
    """Returns what has changed, in words, such as "train.py changed"."""
    changed = [
        f"{key} changed"
        for key, now in vars(after).items()
        if key not in ("data", "files") and now != getattr(before, key)
    ]
    for prefix, then, now in (("data ", before.data, after.data), ("", before.files, after.files)):
        for name in sorted(then.keys() | now.keys()):
            if then.get(name) != now.get(name):
                how = "added" if name not in then else "removed" if name not in now else "changed"
                changed.append(f"{prefix}{name} {how}")
    return changed
