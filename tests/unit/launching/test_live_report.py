"""How often the report is written during a launch, and how its curves are thinned."""

import math
from types import SimpleNamespace

import pytest

from tfjobs.launching.live.live_report import Pacer
from tfjobs.reporting.html.report_details import thinned


@pytest.mark.parametrize("cost", [0.001, 0.3, 20])
@pytest.mark.parametrize("fails", [False, True])
def test_refreshing_takes_a_hundredth_of_the_time_at_most_and_raises_nothing(cost, fails):
    clock, announced, began = SimpleNamespace(now=0), [], []

    def refresh(pause):
        began.append(clock.now)
        clock.now += cost
        announced.append(clock.now + pause())
        if fails:
            raise OSError("the disk is full")

    pacer = Pacer(3, lambda: clock.now)
    while len(began) < 5:
        clock.now += 0.5
        pacer.run_if_due(refresh)
    assert began[0] == 3
    assert 4 * cost <= 0.01 * (began[-1] - began[0])
    assert began[1:] == pytest.approx(announced[:-1], abs=0.51)


def test_a_thinned_curve_keeps_its_spike_its_nan_and_the_epochs_of_a_longer_one():
    short = [(epoch, {301: 99, 303: math.nan}.get(epoch, 1)) for epoch in range(700)]
    kept = {epoch for epoch, _ in thinned(short)}
    assert {301, 303, 699} <= kept and len(kept) <= 204
    assert {e for e, _ in thinned([(e, 1) for e in range(1100)]) if e < 700} <= kept
