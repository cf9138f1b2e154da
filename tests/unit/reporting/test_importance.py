"""Which parameters mattered, on planted effects and on noise."""

import math
import random

import pytest

from made_up import trials
from tfjobs.reporting.comparing.importance import Assessor


def sampled(score, count=80, seed=0):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        values = {
            "rate": 10 ** draw.uniform(-5, -1),
            "dropout": draw.random(),
            "kind": draw.choice(["a", 1, None]),
        }
        found = score(**values)
        rows += trials(values, found if isinstance(found, str) else found + draw.gauss(0, 0.05))
    return rows


def clear(rows, goal="min"):
    return [e.parameter for e in Assessor(rows).assess("loss", goal).effects if e.is_clear]


def test_a_strong_effect_on_a_log_scale_comes_before_a_weak_one():
    rows = sampled(lambda rate, dropout, kind: (math.log10(rate) + 3) ** 2 + dropout, count=500)
    assert clear(rows) == ["rate", "dropout"]


def test_the_goal_decides_which_end_is_explained():
    rows = sampled(lambda rate, dropout, kind: 5 if kind is None else dropout)
    assert (clear(rows, "min")[0], clear(rows, "max")) == ("dropout", ["kind"])


@pytest.mark.parametrize("ending", ["pruned", math.nan])
def test_a_pruned_or_diverged_setting_counts_as_a_poor_one(ending):
    assert clear(sampled(lambda rate, dropout, kind: ending if rate > 0.0005 else 0)) == ["rate"]


def test_a_failure_says_nothing_about_a_setting():
    assert clear(sampled(lambda rate, dropout, kind: "failed" if rate > 0.0005 else 0)) == []


def test_noise_is_seldom_explained_and_the_answer_repeats():
    studies = [sampled(lambda **_: 0, count=30, seed=seed) for seed in range(8)]
    assert sum(bool(clear(rows)) for rows in studies) <= 1
    rows = sampled(lambda rate, dropout, kind: dropout)
    assert Assessor(rows).assess("loss", "min") == Assessor(rows).assess("loss", "min")


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ([({"a": n, "b": n % 2}, n) for n in range(11)], "needs 12 finished settings"),
        ([({"a": n, "b": 0}, n) for n in range(20)], "two parameters"),
        ([(dict.fromkeys("abcd", n), n) for n in range(12)], "needs 16 finished settings"),
        ([({"a": n, "b": n % 2}, 1) for n in range(20)], "the same score"),
    ],
)
def test_too_little_data_is_declined(settings, why):
    rows = [row for values, score in settings for row in trials(values, score)]
    found = Assessor(rows).assess("loss", "min")
    assert why in found.declined and not found.effects
