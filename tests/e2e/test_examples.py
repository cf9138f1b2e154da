"""The examples, and tfjobs as it is installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
import uv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import EXAMPLES, ROOT, TFJOBS, Project, without_engine


def example(name, tmp_path, executor="process", **changes):
    ignored = shutil.ignore_patterns("tfjobs-results", "images")
    project = Project(shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=ignored), executor)
    manifest = json.loads((project.root / "manifest.json").read_text())
    manifest["jobs"][0].update(changes)
    project.write("manifest.json", json.dumps({**manifest, "name": "manifest"}))
    return project


def test_the_dropout_study(tmp_path, engine):
    project, began = example("dropout_study", tmp_path, "docker"), time.time()
    project.launch()

    trials = project.table()
    table = trials.pivot(
        index=["param_dataset", "param_dropout"], columns="repeat", values="metric_test_accuracy"
    )
    assert table.shape == (6, 2)
    assert (table.max(axis=1).groupby("param_dataset").max() > 0.9).all()
    assert set(trials.allocator) == {"tcmalloc"}
    ours = {"label": f"tfjobs.results={project.results}", "event": "start"}
    starts = engine.events(since=int(began), until=int(time.time()), filters=ours, decode=True)
    assert sorted(e["Actor"]["Attributes"]["tfjobs.trial"] for e in starts) == sorted(
        trials.trial_id
    )
    project.assert_nothing_is_left()

    project.run("export", "--tensorboard", tmp_path / "board")
    run = EventAccumulator(str(tmp_path / "board" / trials.trial_id[0] / "validation")).Reload()
    assert run.Scalars("epoch_loss")[4].value == pytest.approx(trials.metric_val_loss[0])


def test_every_example_manifest_is_sound(tmp_path):
    for path in EXAMPLES.glob("*/*.json"):
        if path.parent.name not in ("image_folder", "nightly"):  # their data is made first
            Project(tmp_path).run("plan", path, "--out", tmp_path / "none", "--executor=process")


def test_the_image_folder(tmp_path, engine):
    project = example("image_folder", tmp_path, "docker", grid={"filters": [16]})
    subprocess.run([sys.executable, project.root / "make_images.py"], check=True)
    project.launch()
    assert project.trial().metric_test_accuracy > 0.9


@pytest.mark.parametrize(
    ("name", "changes", "metric", "recycles"),
    [
        ("many_models", {"repeats": 2}, "loss", 0),
        ("long_fit", {"params": {"epochs": 4}, "recycle": {"every_epochs": 2}}, "confidence", 1),
        ("multi_round", {"params": {"rounds": 4}, "recycle": {"every_epochs": 4}}, "best_loss", 1),
        ("model_remedies", {"params": {"epochs": 2}}, "loss", 0),
    ],
)
def test_a_short_run(tmp_path, name, changes, metric, recycles):
    project = example(name, tmp_path, isolation="fork", **changes)
    project.launch()
    trials = project.table()
    assert trials[f"metric_{metric}"].notna().all()
    assert set(trials.recycles) == set(trials.attempts - 1) == {recycles}
    assert trials.resumed_exactly.all()


def test_a_terminal_shows_live_progress(project):
    script = "import time, tfjobs_worker\nfor i in tfjobs_worker.rounds(3): time.sleep(1)"
    project.job(script, repeats=2)
    ours, theirs = os.openpty()
    command = [*TFJOBS, "launch", "--executor=process", "--parallel=1"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    with (
        subprocess.Popen(command, cwd=project.root, stdout=theirs, env=env),
        open(ours, "rb") as tty,
    ):
        os.close(theirs)
        while b"Results:" not in shown:
            shown += tty.read1()
    for part in (b"1/2 done, 1 running", b"epoch ", b"MiB of", b" left"):
        assert part in shown


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")

    def run(*arguments):
        subprocess.run([uv.find_uv_bin(), "--quiet", *arguments], check=True, cwd=folder)

    run("build", ROOT, "--out-dir", folder)  # by way of the source distribution
    run("venv", "--python", sys.executable)
    [wheel] = folder.glob("*.whl")
    run("pip", "install", "--python", ".venv", wheel, "-c", ROOT / "requirements-dev.txt")
    return folder / ".venv" / "bin" / "tfjobs"


def test_init_and_launch_from_a_wheel(installed, executor, tmp_path, needs):
    env = None
    if executor == "process":
        needs(not os.path.lexists("/var/run/docker.sock"), "no engine at the default socket")
        env = without_engine()
    command = f"{installed} init && {installed} launch manifest.json"
    said = subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)

    assert ("no Docker engine is set up" in said) == (executor == "process")
    trials = pd.read_parquet(tmp_path / "tfjobs-results" / "starter" / "trials.parquet")
    assert set(trials.executor) == {executor}
    assert trials.metric_test_accuracy.max() > 0.9
