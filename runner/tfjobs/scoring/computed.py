"""Deciding which of a script's calls of a library's metrics are scores, and naming them.

A call counts if it is made once for a model, after that model's last fit, and in no loop or
library but those in which the model was trained. docs/reference/scores.md gives the names.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from tfjobs_worker.protocol import events

from ..core.notes import Note
from .ledger import NO_MODEL
from .scores import Metrics, Training

_WHOLE_TRIAL = ()


@dataclass
class _Site:
    """One place in the script that computes one score."""

    first: events.Computed
    values: dict[int, Metrics] = field(default_factory=dict)  # By model, then by suffix.
    fits_before: dict[int, int] = field(default_factory=dict)  # By model.
    repeats: bool = False


@dataclass
class Found:
    """Scores to be added to a trial's."""

    by_model: dict[int, Metrics] = field(default_factory=lambda: defaultdict(dict))
    overall: Metrics = field(default_factory=dict)
    last: Metrics = field(default_factory=dict)
    """What the trial has under the rules `single` and `last`."""
    notes: list[Note] = field(default_factory=list)


class ComputedScores:
    """Collects the calls of libraries' metrics in a journal, and picks out the scores."""

    def __init__(self) -> None:
        self._sites: dict[tuple[str, str], _Site] = {}
        self._fits = 0
        self._last_fit: dict[int, int] = {}  # By model: its position among all fits.
        self._trained_within: dict[int, set[str]] = {}

    def take_fit(self, event: events.FitBegins, model: int) -> None:
        self._fits += 1
        self._last_fit[model], self._trained_within[model] = self._fits, set(event.within)

    def take(self, event: events.Computed, model: int) -> None:
        """`model` is the number of the one last trained or evaluated, or -1."""
        site = self._sites.setdefault((event.site, event.name), _Site(event))
        site.repeats |= model in site.values
        site.repeats |= not self._trained_within.get(model, set()).issuperset(event.within)
        site.values[model], site.fits_before[model] = event.values, self._fits

    def found(self, training: Training, taken: Collection[str], *, finished: bool) -> Found:
        """Returns the scores. Those with a name that is `taken` begin with their library's."""
        found, doubts = Found(), []
        scopes: dict[tuple[int, ...], list[_Site]] = defaultdict(list)
        for site in self._sites.values():
            if why := self._why_not(site, training, finished):
                doubts.append((site.first, why))
            else:
                scopes[self._scope(site, training)].append(site)
        for scope, sites in sorted(scopes.items(), reverse=True):  # The whole trial's come last.
            for name, site in _named(sites, found.notes):
                for model, values in site.values.items():
                    named = {
                        _without_clash(name + suffix, site.first.library, taken): v
                        for suffix, v in values.items()
                    }
                    (found.by_model[model] if scope else found.overall).update(named)
                    if site.fits_before[model] == self._fits:
                        found.last.update(named)
        counted = {
            s.first.name for scope in scopes.values() for s in scope if s.first.split != "train"
        }
        passed_over = {
            c.where: f"{c.name} at {c.where} ({why})" for c, why in doubts if c.name not in counted
        }
        if passed_over:
            found.notes.append(
                Note(
                    "not-a-score",
                    f"not taken as scores: {', '.join(list(passed_over.values())[-4:])}. To record "
                    "one, call tfjobs_worker.log, or print it and give the job `metrics.patterns`.",
                    "info",
                )
            )
        return found

    def _why_not(self, site: _Site, training: Training, finished: bool) -> str | None:
        if site.repeats:
            return "a loop, a callback or a library calls it"
        if any(fits < self._last_fit.get(m, self._fits) for m, fits in site.fits_before.items()):
            return "training went on after it"
        models = training["models"]
        if NO_MODEL in site.values:
            return None
        if len(site.values) == 1 and not site.first.within:
            [(model, fits)] = site.fits_before.items()
            is_in_a_loop = sum(m["place"] == models[model]["place"] for m in models) > 1
            return "training went on after it" if is_in_a_loop and fits < self._fits else None
        places = {models[model]["place"] for model in site.values}
        ended = models if finished else models[:-1]
        peers = {number for number, model in enumerate(ended) if model["place"] in places}
        return None if peers <= site.values.keys() else "it is called for only some of the models"

    def _scope(self, site: _Site, training: Training) -> tuple[int, ...]:
        """Returns the models that the site scores, or none if it scores the trial as a whole."""
        models = training["models"]
        follows_many = training["searches"] or len({m["place"] for m in models}) < len(models)
        is_at_the_end = list(site.fits_before.values()) == [self._fits] and not site.first.within
        if NO_MODEL in site.values or (follows_many and is_at_the_end):
            return _WHOLE_TRIAL
        if len(site.values) == 1 and not site.first.within:
            return tuple(site.values)
        places = {models[model]["place"] for model in site.values}
        return tuple(number for number, model in enumerate(models) if model["place"] in places)


def _without_clash(name: str, library: str, taken: Collection[str]) -> str:
    return f"{library}_{name}" if name in taken else name


def _named(sites: Sequence[_Site], notes: list[Note]) -> Iterator[tuple[str, _Site]]:
    """Yields a name for each site. The plain name goes to one only if there is no doubt."""
    averages: dict[str, set[str]] = defaultdict(set)
    for call in (site.first for site in sites if "" in site.first.values):
        averages[call.name].add(call.average)
    groups: dict[str, list[_Site]] = defaultdict(list)
    for site in sites:
        call = site.first
        name = f"train_{call.name}" if call.split == "train" else call.name
        if "" not in call.values:  # It has a value for each class or output.
            name += "_class"
        elif len(averages[call.name]) > 1 and call.average:
            name += f"_{call.average}"
        if not any(_is_the_same(site, other) for other in groups[name]):
            groups[name].append(site)
    for name, group in groups.items():
        splits = Counter(site.first.split for site in group)
        if len(group) == 1:
            yield name, group[0]
        elif splits == {"val": 1, "test": 1}:
            yield from ((f"val_{name}" if s.first.split == "val" else name, s) for s in group)
        else:
            numbered = {f"{name}_call{number}": site for number, site in enumerate(group, 1)}
            yield from numbered.items()
            wheres = ", ".join(site.first.where for site in group[:4])
            if not any(f"({wheres})" in note.text for note in notes):
                notes.append(
                    Note(
                        "ambiguous-score",
                        f"{name} is computed {len(group)} times ({wheres}), and it is not clear "
                        f"which is the score. They are {name}_call1 to {name}_call{len(group)}.",
                    )
                )


def _is_the_same(site: _Site, other: _Site) -> bool:
    """Returns whether two sites compute one thing, as when a script prints it and then saves it."""
    splits = {site.first.split, other.first.split} - {""}
    if len(splits) > 1 or site.first.rows != other.first.rows:
        return False
    pairs = [
        (float(value), float(other.values[model].get(suffix, math.inf)))
        for model in site.values.keys() & other.values.keys()
        for suffix, value in site.values[model].items()
    ]
    return bool(pairs) and all(
        math.isclose(ours, theirs) or (math.isnan(ours) and math.isnan(theirs))
        for ours, theirs in pairs
    )
