"""A job stops early only if the rest of its trials would fail as its first ones did."""

import random

import pytest

from simulation import DEFAULT_JOB, SEARCHES, ByProvenance, first_untried
from tfjobs.core.units import GIB
from tfjobs.planning import actions, events
from tfjobs.planning.capacity import Capabilities, Capacity
from tfjobs.planning.history import History
from tfjobs.planning.plan import JobVersion, Plan
from tfjobs.planning.scheduler import Scheduler
from tfjobs.records.outcome import Outcome
from tfjobs.records.states import AttemptStatus, Cause
from tfjobs.scoring.facts import Facts
from tfjobs.store.provenance import Provenance

GRID = {"grid": {"a": [0, 1, 2], "b": [0, 1]}, "repeats": 3}
SUCCESS = Outcome(AttemptStatus.SUCCEEDED, 0, 1)


def failure(error="boom", cause=Cause.ERROR, **facts):
    return Outcome(AttemptStatus.FAILED, 0, 1, cause, error, facts=Facts(**facts))


def trials_run(outcome_of, keys=GRID, parallel=1, keep_going=False, history=None):
    """Returns how many trials started. The one that began last ends first."""
    versions, history = (
        [JobVersion(DEFAULT_JOB.model_copy(update=keys), Provenance())],
        history or History(),
    )
    options = {"is_partial": False, "fresh": False, "now": 0, "budget": 64 * GIB}
    plan = Plan(
        versions, {"job": 0}, history, sampler=first_untried, judge=ByProvenance(), **options
    )
    scheduler = Scheduler(plan, Capacity(8, 64 * GIB), Capabilities(), parallel, keep_going)
    scheduler.handle(events.LaunchBegan())
    running, started = [], set()
    while True:
        decided = scheduler.handle(events.Tick())
        running += [a.attempt for a in decided if isinstance(a, actions.StartAttempt)]
        if not running:
            return len(started)
        attempt = running.pop()
        started.add(attempt.trial_id)
        trial = history.runs[attempt.trial_id][-1].trial
        scheduler.handle(events.AttemptEnded(attempt, outcome_of(trial)))


@pytest.mark.parametrize(
    ("outcome_of", "options", "expected"),
    [
        (lambda _: failure(is_inevitable=True), {}, 3),
        (lambda _: failure(is_inevitable=True), {"parallel": 4}, 6),
        (lambda _: failure(is_inevitable=True), {"keys": GRID | {"retries": 2}}, 3),
        (lambda _: failure(is_inevitable=True), {"keys": {"search": SEARCHES[-2]}}, 3),
        (lambda _: failure(is_inevitable=True), {"keep_going": True}, 18),
        (lambda _: failure(), {}, 6),
        (lambda _: failure(), {"keys": {"search": SEARCHES[-2]}}, 6),
        (lambda trial: failure(f"a is {trial.values['a']}"), {}, 18),
        (lambda trial: failure(frames=[f"line {trial.values['b']}"]), {}, 18),
        (lambda _: failure(cause=Cause.TIMEOUT), {}, 18),
    ],
)
def test_how_many_trials_a_failing_job_gets(outcome_of, options, expected):
    assert trials_run(outcome_of, **options) == expected


def test_one_good_setting_anywhere_in_the_grid_keeps_the_sweep_going():
    for seed in range(30):
        rng = random.Random(seed)
        good = {"a": rng.randrange(3), "b": rng.randrange(2)}

        def outcome_of(trial, good=good):
            return SUCCESS if trial.values == good else failure()

        history = History()
        assert trials_run(outcome_of, parallel=rng.randint(1, 5), history=history) == 18
        assert trials_run(outcome_of, history=history) == 15


def test_a_running_trial_that_succeeds_has_the_job_go_on():
    def outcome_of(trial):
        return SUCCESS if trial.repeat == 0 else failure()

    assert trials_run(outcome_of, {"repeats": 9}, parallel=2) == 9
