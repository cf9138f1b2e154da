"""`clean --keep` and `--clean` free the disk night after night, and lose nothing that matters."""

import shutil
import time

import pandas as pd
import pytest

import tfjobs
from support import ROOT, Project
from tfjobs.commands.launching import launch
from tfjobs.commands.reading import clean
from tfjobs.executors.base import Removal
from tfjobs.executors.process import ProcessExecutor
from tfjobs.records.summary import CheckResult, LaunchSummary
from tfjobs.reporting.history.retention import idle_launches

PREPARE = "import shutil\nshutil.copy('raw/score', 'score')"
TRAIN = """
    def train(n):
        score = open("inputs/prepare/score").read()
        open("model", "w").write(f"{score} {n}")
        return {"accuracy": float(score) + n / 100}
"""


def night(project, score, **options):
    project.write("raw/score", score) if score else (project.root / "raw/score").unlink()
    options |= {"out": None, "executor": "process"}
    return launch.run(project.root / "manifest.json", True, None, False, **options)


def models(project):
    return sorted(path.read_text() for path in project.results.glob("trials/*/*/files/model"))


@pytest.fixture
def pipeline(project):
    project.write("prepare.py", PREPARE)
    project.write("train.py", TRAIN)
    train = {"run": "train.py:train", "needs": ["prepare"], "grid": {"n": [0, 1]}}
    checks = [{"metric": "accuracy", "min": 0.5}]
    project.manifest({"run": "prepare.py", "data": ["raw"]}, {**train, "checks": checks})
    return project


def test_nights_keep_their_rows_the_best_models_and_what_a_blocked_trial_needs(pipeline):
    scores = ["0.6", "0.9", "0.7", "0.8", "0.2", "0.3"]
    assert [night(pipeline, score, clean="0") for score in scores] == [0, 0, 0, 0, 1, 1]
    assert night(pipeline, None, clean="0") == 1  # The preparation fails, and blocks the training.
    before = pipeline.table("history")
    pipeline.run("clean", "--keep", "0", "--yes")

    # The last night's, the last that passed its check, and the best of all.
    assert models(pipeline) == ["0.3 0", "0.3 1", "0.8 1", "0.9 1"]
    after = pipeline.table("history")
    assert len(after) == 19
    pd.testing.assert_frame_equal(*(its.drop(columns="files_path") for its in (before, after)))
    assert after.files_path.notna().sum() == len(list(pipeline.results.glob("trials/*/run-*")))
    assert "inputs/prepare/score changed" in pipeline.run("table", "--history").stdout
    assert "Nothing to remove" in pipeline.run("clean", "--keep", "0").stdout
    assert night(pipeline, "0.3", clean="0") == 1
    assert list(pipeline.table("history").job).count("train") == 12


def test_count_and_age_and_a_clean_that_was_killed(pipeline, monkeypatch):
    for score in ("0.6", "0.7", "0.8"):
        night(pipeline, score)
    assert "such as 30d" in pipeline.run("clean", "--keep", "-1", expect=2).stderr
    assert "--clean 0" in pipeline.run("cron", "--executor", "process", "--clean", "0").stdout
    clean.run(pipeline.results, None, False, True, "1d")
    assert len(models(pipeline)) == 6
    first = next(pipeline.results.glob("trials/train-*/run-1"))
    shutil.copytree(first / "attempt-1", pipeline.root.parent / "left")
    clean.run(pipeline.results, None, False, True, "2")
    assert models(pipeline) == ["0.7 0", "0.7 1", "0.8 0", "0.8 1"]

    shutil.copytree(pipeline.root.parent / "left", first / "attempt-1")  # Half of it was removed.
    pipeline.run("collect")
    assert list(pipeline.table("history").status) == ["succeeded"] * 9
    in_two_days = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: in_two_days)
    clean.run(pipeline.results, None, False, True, "1d")
    assert models(pipeline) == ["0.8 0", "0.8 1"] and not first.exists()
    assert list(pipeline.table("history").status) == ["succeeded"] * 9
    (pipeline.results / "archive/000001.jsonl.gz").write_bytes(b"torn")
    assert "000001.jsonl.gz is damaged" in pipeline.run("status", expect=3).stderr


def test_an_unfinished_trial_keeps_its_checkpoints(project):
    script = """
        import os
        from tfjobs_worker import rounds
        for turn in rounds(3):
            pass
        os.kill(os.getpid(), 9)
    """
    project.job(script)
    tfjobs.launch(project.root / "manifest.json", executor="process", quiet=True)
    assert "checkpoints" in project.run("clean").stdout
    assert "Nothing to remove" in project.run("clean", "--keep", "0").stdout


def test_a_launch_frees_what_clean_does_outside_the_results(project, monkeypatch):
    project.job("")
    assert launch.run(project.root / "manifest.json", True, None, False, executor="process") == 0
    kept = project.write("../elsewhere", "")
    monkeypatch.setattr(ProcessExecutor, "leftovers", lambda _: [Removal("it", 1, kept.unlink)])
    options = {"out": None, "executor": "process", "clean": "7"}
    assert launch.run(project.root / "manifest.json", True, None, False, **options) == 0
    assert not kept.exists()


def test_an_earlier_releases_rows_survive_packing(tmp_path):
    project = Project(shutil.copytree(ROOT / "tests/fixtures/results-format-1", tmp_path / "old"))
    results = project.root / "results"
    before = tfjobs.load(results).history
    clean.run(results, None, False, True, "0")
    after = tfjobs.load(results).history
    assert (results / "archive").exists() and after.files_path.isna().sum() == 1
    pd.testing.assert_frame_equal(*(its.drop(columns="files_path") for its in (before, after)))


@pytest.mark.quick
def test_an_old_summary_goes_unless_it_is_a_baseline():
    def summary(age):
        check = CheckResult("job", {}, "accuracy", 1, age >= 35, None)
        return LaunchSummary.model_construct(launch_id=str(age), checks=[check])

    idle = idle_launches([], list(map(summary, range(38))))
    assert idle == ["30", "31", "32", "33", "34", "36", "37"]
