"""Whatever a script holds, and wherever, a recycled run equals an undisturbed one."""

import itertools
import os
import random

import pytest

from state_kinds import IN_C, KINDS, NESTS, PLACES, script
from support import Project

SEED = int(os.environ.get("TFJOBS_TEST_STATE_SEED", "0"))


def draw_cases():
    """Each kind alone, so that it is known which are restored, and a mixture in each place."""
    rng = random.Random(SEED)

    def nested(kind):
        return kind, rng.choices(list(NESTS), k=rng.randrange(3))

    kinds = rng.sample(list(KINDS), len(KINDS))
    for kind, place in zip(kinds, itertools.cycle(PLACES)):
        yield kind, script(place, [nested(kind)])
    for place in PLACES:
        mixture = rng.sample([kind for kind in KINDS if kind not in IN_C], 4)
        yield f"mixed_in_{place}", script(place, list(map(nested, mixture)))


CASES = dict(draw_cases())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("state"), isolation="fork", resources={"cpus": 1})
    for name, text in CASES.items():
        project.write(f"with_{name}.py", text)
    project.manifest(
        *(
            {"name": f"{name}-{how}", "run": f"with_{name}.py", "recycle": policy}
            for name in CASES
            for how, policy in (("undisturbed", "off"), ("recycled", {"every_epochs": 2}))
        )
    )
    return project.launch().stdout.splitlines(), project.table().set_index("job")


def was_restored(trials, name):
    trial = trials.loc[f"{name}-recycled"]
    return (trial.recycles, trial.attempts, trial.resumed_exactly) == (1, 2, True)


def note_on(lines, name):
    return " ".join(line for line in lines if line.startswith(f"note: {name}-recycled:"))


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_the_same_and_a_run_that_was_not_recycled_says_why(runs, name):
    lines, trials = runs
    results = trials.metric_result
    assert results[f"{name}-recycled"] == results[f"{name}-undisturbed"]
    assert was_restored(trials, name) or f"with_{name}.py:" in note_on(lines, name)


def test_all_but_a_few_kinds_are_restored(runs):
    _, trials = runs
    declined = {kind for kind in KINDS if not was_restored(trials, kind)}
    assert declined == {*IN_C, "generator", "iterated_file", "lazy_metric"}


@pytest.mark.parametrize("kind", IN_C)
def test_an_unknown_type_with_state_in_c_is_declined_before_any_restart(runs, kind):
    lines, trials = runs
    assert trials.attempts[f"{kind}-recycled"] == 1
    assert "whose state cannot be saved" in note_on(lines, kind)
