"""Which parameters set the best settings apart, by Optuna's PED-ANOVA.

The method gives every parameter some importance, even where the scores are pure noise. So each is
also measured against settings that were called the best at random.
"""

import importlib.util
import math
import random
import warnings
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.averages import mean, spread
from ...core.digest import canonical
from ...core.goals import Goal
from ...tables.rows import Row
from .comparison import ScoredSetting, repeats_of, setting_of, varying_parameters

_FEWEST_SETTINGS = 12
_FEWEST_FOR_A_PARAMETER = 4
_MOST_SETTINGS = 400  # A random sample of more would take longer, and say the same.
_MOST_RANGES = 5
_ROUNDING = 1e-9
_SHUFFLES = 40
_DEVIATIONS = 4  # Noise gets this far above its mean about one time in a hundred.


@dataclass(frozen=True)
class Effect:
    """One parameter's importance beyond chance, as a share of all the parameters' together."""

    parameter: str
    share: float
    is_clear: bool
    """This is false if noise could have given the parameter its importance."""


@dataclass(frozen=True)
class Importance:
    """The effects, largest first, or the reason why there are none."""

    effects: list[Effect] = field(default_factory=list)
    settings: int = 0
    leaders: int = 0
    """How many of the settings counted as the best."""
    declined: str | None = None


class _Chance(NamedTuple):
    usual: float
    highest: float


class Assessor:
    """Assesses one job's settings. It keeps the shuffles, which serve every metric alike."""

    def __init__(self, rows: Sequence[Row]) -> None:
        done = [
            repeats for repeats in repeats_of(rows) if all(row.status.is_done for row in repeats)
        ]
        sample = random.Random(0).sample(done, min(len(done), _MOST_SETTINGS))
        self._rows = [row for repeats in sample for row in repeats]
        self._designs: dict[tuple[str, ...], _Design] = {}

    def assess(self, metric: str, goal: Goal) -> Importance:
        """Returns what mattered for reaching a low or a high value of the metric."""
        settings = (setting_of(repeats, metric) for repeats in repeats_of(self._rows))
        # A setting that was pruned, or that scored NaN, is known not to be among the best.
        judged = [setting for setting in settings if "none" not in setting.repeats.values()]
        scored = [index for index, setting in enumerate(judged) if setting.is_complete]
        if len(scored) < _FEWEST_SETTINGS:
            return _too_few(_FEWEST_SETTINGS, len(scored))
        if len(varying_parameters([setting.rows[0] for setting in judged])) < 2:
            return Importance(declined="This needs two parameters that vary.")
        if not importlib.util.find_spec("optuna"):
            return Importance(declined="This needs Optuna: pip install optuna, then tfjobs report.")
        key = tuple(setting.rows[0].trial.id for setting in judged)
        design = self._designs[key] = self._designs.get(key) or _Design(judged)
        if len(judged) < (needed := _FEWEST_FOR_A_PARAMETER * len(design.parameters)):
            return _too_few(needed, len(judged))
        sign = 1 if goal == "min" else -1
        losses = {index: sign * (judged[index].mean or 0) for index in scored}
        leaders = _leaders(losses, min(len(scored) // 2, max(10, len(judged) // 4)))
        if not max(2, len(judged) / 10) <= len(leaders) < len(judged) - 1:
            return Importance(declined="Nearly all settings have the same score, or have none.")
        found, chance = design.importances(leaders), design.by_chance(len(leaders))
        clear = {name for name in found if found[name] > chance[name].highest + _ROUNDING}
        if not clear:
            return Importance(declined="No parameter, taken alone, stands out from chance.")
        beyond = {name: max(0, found[name] - chance[name].usual) for name in found}
        total = sum(beyond.values())
        effects = [Effect(name, value / total, name in clear) for name, value in beyond.items()]
        return Importance(sorted(effects, key=lambda e: -e.share), len(judged), len(leaders))


def _too_few(needed: int, found: int) -> Importance:
    return Importance(declined=f"This needs {needed} finished settings, and there are {found}.")


def _leaders(losses: dict[int, float], wanted: int) -> set[int]:
    """Returns about as many of the lowest as are wanted, without parting equal ones."""
    cutoff = sorted(losses.values())[wanted - 1]
    below = {index for index, loss in losses.items() if loss < cutoff}
    up_to = {index for index, loss in losses.items() if loss <= cutoff}
    return below if len(below) > 1 and wanted - len(below) < len(up_to) - wanted else up_to


class _Design:
    """The settings' values as an Optuna study."""

    def __init__(self, settings: Sequence[ScoredSetting]) -> None:
        import optuna

        names = sorted({name for setting in settings for name in setting.values})
        levels = {name: _levels(settings, name) for name in names}
        space = {
            name: optuna.distributions.CategoricalDistribution(range(max(codes) + 1))
            for name, codes in levels.items()
            if max(codes)
        }
        self.parameters, self._size = list(space), len(settings)
        self._chance: dict[int, dict[str, _Chance]] = {}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)  # It announces each new study.
        self._study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        optuna.logging.set_verbosity(verbosity)
        for index in range(self._size):
            params = {name: levels[name][index] for name in space}
            self._study.add_trial(optuna.create_trial(params=params, distributions=space, value=0))

    def importances(self, leaders: set[int]) -> dict[str, float]:
        from optuna.importance import PedAnovaImportanceEvaluator

        # The evaluator takes the best tenth and all that tie with it, which here are the leaders.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Optuna warns that a low `target` counts as good.
            found = PedAnovaImportanceEvaluator().evaluate(
                self._study,
                self.parameters,
                target=lambda trial: float(trial.number not in leaders),
            )
        return {name: float(found[name]) for name in self.parameters}

    def by_chance(self, count: int) -> dict[str, _Chance]:
        """Returns what each parameter gets when so many leaders are chosen at random."""
        if count not in self._chance:
            draw = random.Random(0)
            leaders = (set(draw.sample(range(self._size), count)) for _ in range(_SHUFFLES))
            shuffles = list(map(self.importances, leaders))
            self._chance[count] = {
                name: _Chance(mean(shares), mean(shares) + _DEVIATIONS * spread(shares))
                for name in self.parameters
                for shares in [[shuffle[name] for shuffle in shuffles]]
            }
        return self._chance[count]


def _levels(settings: Sequence[ScoredSetting], name: str) -> list[int]:
    """Returns each setting's level of the parameter, counted from 0.

    Many different numbers are cut into ranges that hold equally many settings. So the scale makes
    no difference, and a parameter does not gain by merely having more values.
    """
    values = [setting.values.get(name, [name]) for setting in settings]
    numbers = sorted(value for value in values if _is_a_number(value))
    ranges = min(_MOST_RANGES, len(settings) // _FEWEST_FOR_A_PARAMETER)
    is_cut = len(set(numbers)) > ranges
    keys = [
        f"range {bisect_left(numbers, value) * ranges // len(numbers)}"
        if is_cut and _is_a_number(value)
        else canonical(value)
        for value in values
    ]
    levels = {key: level for level, key in enumerate(dict.fromkeys(keys))}
    return [levels[key] for key in keys]


def _is_a_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
