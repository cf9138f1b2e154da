"""No value from one trial blocks the others' rows, or any command."""

import json
import math

SCRIPT = r"""
    import fractions, numpy as np
    from tfjobs_worker import log

    def train(case):
        if case == "huge":
            return {"loss": 10**400, "digits": -(10**5000), "ratio": fractions.Fraction(10**400)}
        if case == "large":
            log(fold=0, loss=1.7e308, count=2**70)
            log(fold=1, loss=1.7e308, count=-(2**70))
        if case == "epochs":
            for epoch in (2**70, -(2**70), 10**400, float("nan"), float("inf"), "last", 2**53 - 1):
                log(epoch=epoch, loss=1.0)
        if case == "names":
            return {"": 1, "\ud800": 2, "a\0/b\n": 3, 7: 4, None: 5, "</script>": "\udcff"}
        if case == "types":
            log(a=1j, b=b"\xff", c=np.longdouble(1), d=np.datetime64(1, "s"))
            log(e=np.uint64(2**64 - 1))
        if case == "folds":
            for label in (10**400, "\ud800", float("nan"), None, [1, 2], True):
                log(fold=label, gap=1.0)
        if case == "plain":
            return {"loss": 0.5}
"""
CASES = ["huge", "large", "epochs", "names", "types", "folds", "plain"]


def assert_every_command_works(project):
    for command in ("collect", "status", "report", "table", "table --format csv", "table --json"):
        project.run(*command.split())
    project.run("export", "--tensorboard", project.root.parent / "board")
    best = json.loads(project.run("best", "--metric", "loss", "--json").stdout)
    assert (best["values"]["case"], best["mean"]) == ("plain", 0.5)


def test_odd_values_are_recorded_or_noted(project):
    checks = [{"metric": "loss", "max": 1}]
    project.job(SCRIPT, run="train.py:train", grid={"case": CASES}, repeats=2, checks=checks)
    output = project.launch(expect=1).stdout

    trials = project.table().query("repeat == 0").set_index("param_case")
    assert set(trials.status) == {"succeeded"}
    assert list(trials.metric_loss[["huge", "large", "plain"]]) == [math.inf, 1.7e308, 0.5]
    assert "loss was recorded as infinite" in output
    assert "recorded without their epoch" in output
    assert project.table("metrics").query("param_case == 'epochs'").epoch.count() == 2
    assert_every_command_works(project)


def test_a_folder_that_the_first_release_left_stuck_opens(project):
    project.job(SCRIPT, run="train.py:train", grid={"case": ["huge", "plain"]})
    project.launch()
    # That release could not settle the attempt, so its journal is there and its outcome is not.
    attempt = project.results / "trials" / project.table().trial_id[0] / "run-1" / "attempt-1"
    events = [
        {"kind": "log", "epoch": 2**70, "time": 1.0, "values": {"loss": 10**400}},
        {"kind": "end", "ending": "finished", "error": None, "paths": []},
    ]
    sample = {"elapsed_s": 1.0, "mib": 1.0, "epoch": 2**70, "epochs": None}
    (attempt / "journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (attempt / "memory.jsonl").write_text(json.dumps(sample) + "\n")
    for name in ("outcome.json", "metrics.parquet"):
        (attempt / name).unlink(missing_ok=True)

    assert_every_command_works(project)
    project.launch()
    assert list(project.table().metric_loss) == [math.inf, 0.5]
    assert len(project.table("history")) == 2
