"""Scripts behave as they do at the user's desk."""

import gzip
import json
import random

import pytest

from support import Project, wait_until


@pytest.fixture
def project(tmp_path, executor):
    return Project(tmp_path / "project", executor)


def test_imports_reads_and_writes(project):
    for name in ("jobs", "runner", "utils"):
        project.write(f"src/{name}.py", f"NAME = '{name}'")
    project.write("notes/input.txt", "in")
    project.write("old.txt", "old")
    project.write("logs/huge.txt", "ignored")
    project.write(".gitignore", "logs/")
    project.write("env/pyvenv.cfg", "")
    project.write(".git/HEAD", "")
    project.write(
        "src/train.py",
        """
        import os, pathlib, sys
        import jobs, runner, utils
        here = pathlib.Path(__file__).resolve().parent
        print(jobs.NAME, runner.NAME, utils.NAME, (here / "../notes/input.txt").read_text())
        print(sorted(os.listdir()), os.listdir("logs"), sys.argv)
        open("notes/output.txt", "w").write(open("notes/input.txt").read())
        open("logs/new.txt", "w").write("log")
        open("old.txt", "w").write("new")
        sys.exit(0)
        """,
    )
    project.manifest({"run": "src/train.py"})
    project.launch()

    assert project.log().splitlines() == [
        "jobs runner utils in",
        "['.gitignore', 'logs', 'manifest.json', 'notes', 'old.txt', 'src'] ['huge.txt'] "
        "['src/train.py']",
    ]
    files = project.files()
    kept = {str(p.relative_to(files)): p.read_text() for p in files.rglob("*") if p.is_file()}
    assert kept == {"notes/output.txt": "in", "logs/new.txt": "log", "old.txt": "new"}
    assert (project.root / "old.txt").read_text() == "old"


def test_leaving_quickly_still_joins_threads_runs_hooks_and_flushes(project):
    project.job(
        """
        import atexit, gzip, threading, time
        from tfjobs_worker import log
        class Saver:
            def __del__(self):
                open("finalized.txt", "w").write(time.strftime("yes"))
        saver = Saver()
        saver.cycle = saver
        packed = gzip.open("unclosed.gz", "wt")
        packed.write("packed")
        atexit.leaked = open("unclosed.txt", "w")
        atexit.leaked.write("buffered")
        atexit.register(lambda: log(hook=1))
        threading.Thread(target=lambda: (time.sleep(0.3), log(thread=1))).start()
        """
    )
    project.launch()

    assert list(project.table("metrics").name) == ["thread", "hook"]
    assert gzip.decompress((project.files() / "unclosed.gz").read_bytes()) == b"packed"
    assert (project.files() / "unclosed.txt").read_text() == "buffered"
    assert (project.files() / "finalized.txt").read_text() == "yes"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_see_the_same_values(project, method):
    project.job(
        f"""
        import argparse, multiprocessing
        SCALE = 1
        parser = argparse.ArgumentParser()
        parser.add_argument("--offset", type=int, default=0)
        args = parser.parse_args()
        def work(n):
            return n * SCALE + args.offset
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(pool.map(work, [1, 2]))
        """,
        params={"scale": 10, "offset": 5},
    )
    project.launch()
    assert project.log() == "[15, 25]\n"


def test_a_traceback_keeps_the_users_lines_and_a_left_out_file_is_explained(project):
    project.write("big/table.csv", "1")
    project.write("../shared.csv", "1")
    project.write(".tfjobsignore", "big/")
    script = "SIZES = [\n    1,\n    2,\n]\nPATH = ''\nprint(SIZES)\nopen(PATH)\n"
    paths = ["big/table.csv", "../shared.csv", "nowhere.csv"]
    project.job(script, params={"sizes": [3]}, grid={"path": paths})
    project.launch(expect=1)

    trials = project.table()
    assert [("exists here" in error) for error in trials.error] == [True, True, False]
    log = project.run("logs", trials.trial_id[0]).stdout
    assert 'train.py", line 7, in <module>\n    open(PATH)' in log
    assert "tfjobs_worker" not in log


def test_editing_the_script_does_not_reach_a_running_launch(project):
    project.gated(2)
    launcher = project.start("--parallel", "1")
    wait_until(project.starts)
    project.write("train.py", "raise SystemExit('edited')")
    (project.gate / "open").touch()
    launcher.communicate()

    assert list(project.table().metric_n) == [0, 1]


def test_plots_saved_models_and_one_download_for_all_trials(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    project = Project(tmp_path / "project", isolation="fork")
    origin = project.write("../origin.txt", "content").resolve()
    project.job(
        f"""
        import keras, matplotlib.pyplot as plt
        plt.plot([1, 2])
        plt.show()
        keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save("model.keras")
        assert open(keras.utils.get_file(origin="file://{origin}")).read() == "content"
        """,
        repeats=3,
    )
    project.launch()

    logs = [path.read_text() for path in project.results.glob("trials/*/*/*/log.txt")]
    assert sum("Downloading data" in log for log in logs) == 1
    assert all((project.results / p / "model.keras").exists() for p in project.table().files_path)


def test_init_writes_a_manifest_that_launches_without_running_the_script(tmp_path):
    project = Project(tmp_path)
    project.write("helpers.py", "import yaml\nfrom PIL import Image")
    project.write(
        "train.py",
        """
        import argparse, os
        open("ran", "w")
        BATCH_SIZE, SEED, RATE = 32, 1, 1e-3
        STEPS = 1000 // BATCH_SIZE
        losses, count = [], 0
        count += 1
        parser = argparse.ArgumentParser()
        parser.add_argument("--learning-rate", type=float, default=RATE)
        parser.add_argument("--no-augment", dest="augment", action="store_false")
        parser.add_argument("--shape", nargs=2, default=(8, 8))
        print(vars(parser.parse_args()), STEPS, losses, count, SEED)
        def later():
            import sklearn.svm, tensorflow, helpers
        """,
    )
    project.run("init", "train.py")

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert not (tmp_path / "ran").exists()
    assert manifest["software"] == {"requirements": ["pillow", "pyyaml", "scikit-learn"]}
    params = {"learning_rate": 1e-3, "augment": True, "shape": [8, 8], "batch_size": 32}
    assert manifest["jobs"][0]["params"] == params
    assert "exists already" in project.run("init", "train.py", expect=2).stderr
    project.manifest(*manifest["jobs"])
    project.launch()
    assert project.log().startswith("{'learning_rate': 0.001, 'augment': True, 'shape': [8, 8]} 31")


def test_the_order_of_imports_does_not_change_what_keras_draws(project):
    script = "import random, rich.style\ndef main(): return {'drawn': random.random()}"
    project.job(script, run="train.py:main", seed=7)
    project.launch()
    assert project.trial().metric_drawn == random.Random(7).random()


def test_a_script_in_a_folder_imports_from_the_top_of_the_project(project):
    project.write("lab/config.py", "RATE = 1")
    project.write("lab/train.py", "from lab.config import RATE\nprint('got', RATE)")
    project.manifest({"run": "lab/train.py", "params": {"rate": 5}})
    project.launch()
    assert "got 5" in project.log()
