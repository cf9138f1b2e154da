"""Decides which values a search tries next."""

import heapq
import inspect
import math
import random
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...core.digest import canonical, digest
from ...manifest.search import Range, Search
from ...records.trial import Values

_RANDOM_FIRST = 8  # This many samples are random, before TPE has enough to go on.
_TRIES = 200  # How often to draw in search of values that have not been tried.
_MOST_WEIGHED = 120  # TPE's time grows with the samples that it weighs.


@dataclass(frozen=True)
class Sample:
    """One set of values, over all its repeats."""

    values: Values
    running: bool = False
    score: float | None = None  # None if it failed, was pruned, or is not a number.
    curve: Sequence[float] = ()  # Its metric after each epoch, if it was pruned.

    @cached_property
    def setting(self) -> str:
        return canonical(self.values)


def _distribution(entry: Range | list[Any]) -> Any:
    from optuna import distributions

    if isinstance(entry, list):  # Optuna takes no lists or objects as choices, so it gets indices.
        return distributions.CategoricalDistribution(range(len(entry)))
    if entry.is_whole:
        return distributions.IntDistribution(entry.min, entry.max, entry.log, entry.step or 1)
    return distributions.FloatDistribution(entry.min, entry.max, entry.log, entry.step)


def _as_optuna_trial(search: Search, space: Mapping[str, Any], sample: Sample) -> Any:
    from optuna.trial import TrialState, create_trial

    params = {name: sample.values[name] for name in space}
    for name, entry in search.space.items():
        if isinstance(entry, list):
            params[name] = list(map(canonical, entry)).index(canonical(params[name]))
    if sample.running:
        return create_trial(state=TrialState.RUNNING, params=params, distributions=space)
    if sample.score is not None:
        return create_trial(value=sample.score, params=params, distributions=space)
    # A failure counts as pruned, since TPE ignores failures and would propose more like them.
    reached = {len(sample.curve): sample.curve[-1]} if sample.curve else {}
    return create_trial(
        state=TrialState.PRUNED, params=params, distributions=space, intermediate_values=reached
    )


def _leaders(count: int) -> int:
    """Returns how many of so many samples TPE takes for the good ones. This is Optuna's rule."""
    return min(math.ceil(count / 10), 25)


def _tpe(seed: int, count: int) -> Any:
    from optuna.samplers import TPESampler

    options: dict[str, Any] = {}
    # With only a tenth of the weighed samples as leaders, it would draw less closely around them.
    # Optuna plans to remove the option, and the search then goes on a little more coarsely.
    if count > _MOST_WEIGHED and "gamma" in inspect.signature(TPESampler).parameters:
        options["gamma"] = lambda _: _leaders(count)
    return TPESampler(seed=seed, n_startup_trials=_RANDOM_FIRST, constant_liar=True, **options)


def _weighed(search: Search, earlier: Sequence[Sample], seed: int) -> Sequence[Sample]:
    """Returns the samples that TPE learns from, in their order.

    It draws near the leaders, so those are the best of all. The latest keep it from
    places that it has just tried, and a random choice of the others stands for the rest.
    """
    if len(earlier) <= _MOST_WEIGHED:
        return earlier
    sign, count = 1 if search.direction == "min" else -1, len(earlier)
    scored = ((sign * s.score, index) for index, s in enumerate(earlier) if s.score is not None)
    chosen = {index for _, index in heapq.nsmallest(_leaders(count), scored)}
    chosen.update(range(count - _MOST_WEIGHED // 3, count))
    for index in random.Random(seed).sample(range(count), _MOST_WEIGHED):
        if len(chosen) < _MOST_WEIGHED:
            chosen.add(index)
    return [earlier[index] for index in sorted(chosen)]


def propose(search: Search, seed: int, earlier: Sequence[Sample]) -> Values | None:
    """Returns new values, or None if all that the space holds have been tried.

    The study is made anew each time and seeded by position, so a restart changes nothing.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tried, fixed = {sample.setting for sample in earlier}, earlier[0].values if earlier else {}
    with warnings.catch_warnings():
        # Optuna warns of experimental options, and of uneven steps.
        warnings.simplefilter("ignore")
        space = {name: _distribution(entry) for name, entry in sorted(search.space.items())}
        for attempt in range(_TRIES + 10 * len(earlier)):
            sampler_seed = int(digest([seed, len(earlier), attempt], 7), 16)
            informed = search.sampler == "tpe" and attempt < 5
            sampler = (
                _tpe(sampler_seed, len(earlier))
                if informed
                else optuna.samplers.RandomSampler(sampler_seed)
            )
            study = optuna.create_study(sampler=sampler, direction=f"{search.direction}imize")
            if informed:
                weighed = _weighed(search, earlier, sampler_seed)
                study.add_trials([_as_optuna_trial(search, space, sample) for sample in weighed])
            chosen = study.ask(space).params
            values = {name: _value(entry, chosen[name]) for name, entry in search.space.items()}
            if canonical(fixed | values) not in tried:
                return values
    return None


def _value(entry: Range | list[Any], chosen: Any) -> Any:
    if isinstance(entry, list):
        return entry[chosen]
    if entry.is_whole:
        return int(chosen)
    # Rounding gives 0.3 rather than 0.30000000000000004, and four digits are enough for a rate.
    return float(min(max(float(f"{chosen:.{12 if entry.step else 4}g}"), entry.min), entry.max))
