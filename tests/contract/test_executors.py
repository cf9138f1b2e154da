"""What every executor does, under each isolation that it has."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pandas as pd
import psutil
import pytest

from kubernetes_cluster import pod_project
from support import Project, wait_until

ALLOCATE = """
    import time
    def train(mib):
        held = b"x" * (mib << 20)
        time.sleep(0.5)
        return {"held": len(held) >> 20}
"""


def hide_tensorflow(folder):
    """Returns a folder whose modules spare a fork parent the slow imports."""
    folder.mkdir()
    for name in ("tensorflow", "keras", "pandas"):
        (folder / f"{name}.py").write_text("raise ImportError")
    return folder


def install_the_toy_executor(folder, target="toy_executor:ToyExecutor"):
    """Lays out a separate package as an installer would, and returns its folder."""
    (info := folder / "toy_executor-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-executor\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[tfjobs.executors]\ntoy = {target}\n")
    shutil.copy(Path(__file__).with_name("toy_executor.py"), folder)
    return folder


EXECUTORS = ["docker", "docker-fork", "kubernetes", "process", "process-fork", "slurm", "toy"]


@pytest.fixture(params=EXECUTORS)
def project(request, tmp_path):
    executor, _, isolation = request.param.partition("-")
    if host := {"docker": "engine", "slurm": "cluster"}.get(executor):
        request.getfixturevalue(host)
    defaults = {"isolation": isolation or "container", "resources": {"cpus": 0.5}}
    root = tmp_path / "my stüdy: 100%"
    if executor == "kubernetes":
        with pod_project(root, request.getfixturevalue("needs"), **defaults) as project:
            yield project
            project.assert_nothing_is_left()
        return
    if request.param == "process-fork":  # Under Docker, the parent imports the real TensorFlow.
        defaults["env"] = {"PYTHONPATH": str(hide_tensorflow(tmp_path / "hidden"))}
    if executor == "docker" and (image := os.environ.get("TFJOBS_TEST_IMAGE")):
        defaults["software"] = {"image": image}  # For an engine that cannot reach an index.
    project = Project(root, executor, **defaults)
    if executor == "toy":
        can_hide = subprocess.run("unshare -rm true", shell=True).returncode == 0
        request.getfixturevalue("needs")(can_hide, "root, or user namespaces")
        packages = install_the_toy_executor(tmp_path / "packages")
        request.getfixturevalue("monkeypatch").setenv("PYTHONPATH", str(packages), os.pathsep)
    yield project
    project.assert_nothing_is_left()
    assert not Path(f"{project.results}.node").exists()


def test_each_trial_gets_a_fresh_process_with_its_values_seed_and_environment(project):
    project.job(
        """
        import os, random, sys
        def train(size, seed):
            sys.visits = getattr(sys, "visits", 0) + 1
            print("hello from", size)
            with open("made.txt", "w") as file:
                file.write(str(size))
            return {
                "double": 2 * size, "seed": seed, "draw": random.random(), "visits": sys.visits,
                "threads": os.environ["TF_NUM_INTRAOP_THREADS"], "set": os.environ["SET"],
                "passed": os.environ["PASSED"], "leaked": "PRIVATE" in list(os.environ),
            }
        """,
        run="train.py:train",
        grid={"size": [1, 2]},
        repeats=2,
        seed=10,
        env={"SET": "a b=c"},
        pass_env=["PASSED"],
    )
    project.launch(env={**os.environ, "PASSED": "yes", "PRIVATE": "1"})

    trials = project.table()
    assert list(trials.metric_double) == [2, 2, 4, 4]
    assert list(trials.metric_seed) == list(trials.seed) == [10, 11, 10, 11]
    assert trials.metric_draw[0] == trials.metric_draw[2] != trials.metric_draw[1]
    same = trials[
        ["metric_visits", "metric_threads", "metric_set", "metric_passed", "metric_leaked"]
    ]
    assert same.drop_duplicates().values.tolist() == [[1, "1", "a b=c", "yes", False]]
    assert set(trials.executor) == {project.executor}
    for trial in trials.itertuples():
        [made] = (project.results / trial.files_path).iterdir()
        assert (made.read_text(), made.stat().st_uid) == (str(trial.param_size), os.getuid())
    assert project.run("logs", trials.trial_id[3]).stdout == "hello from 2\n"
    assert not (project.root / "made.txt").exists()
    assert not list(project.results.glob("trials/*/*/*/journal.jsonl"))


def test_each_way_of_failing_is_told_apart_and_harms_no_other_trial(project):
    project.write(
        "train.py",
        """
        import ctypes, os, signal, subprocess, sys, time
        from tfjobs_worker import log
        def train(how):
            log(epoch=0, loss=0.5)
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", os.getcwd()],
                             start_new_session=True)
            if how == "raise": raise ValueError("bad " + "input")
            if how == "exit": sys.exit(4)
            if how == "vanish": os._exit(0)
            if how == "crash": ctypes.string_at(0)
            if how == "kill": os.kill(os.getpid(), signal.SIGKILL)
            if how == "wrap_up":
                signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
                time.sleep(600)
        """,
    )
    ways = ["raise", "exit", "vanish", "crash", "kill", "fine"]
    limit = "10s" if project.executor == "kubernetes" else "2s"  # Seven pods start at once.
    project.manifest(
        {"name": "ways", "run": "train.py:train", "grid": {"how": ways}},
        {"name": "slow", "run": "train.py:train", "params": {"how": "wrap_up"}, "timeout": limit},
    )
    done = project.launch(expect=1)

    trials = project.table().set_index("param_how")
    assert trials.cause.fillna("none").to_dict() == {
        **dict.fromkeys(["raise", "exit", "vanish", "crash"], "error"),
        "kill": "killed",
        "fine": "none",
        "wrap_up": "timeout",
    }
    assert trials.status["fine"] == "succeeded"
    assert trials.error["raise"] == "ValueError: bad input"
    assert "Segmentation" in trials.error["crash"]
    assert 'train.py", line 7, in train' in project.run("logs", trials.trial_id["raise"]).stdout
    assert "| ValueError: bad input" in done.stdout
    assert list(project.table("metrics").value) == [0.5] * 7


def test_memory_is_limited_and_raised_only_as_far_as_allowed(project):
    project.write("train.py", ALLOCATE)
    job = {"run": "train.py:train", "params": {"mib": 1536}}
    project.manifest(
        {**job, "name": "tight", "resources": {"memory": "1GiB"}},
        {**job, "name": "elastic", "resources": {"memory": "1GiB", "max_memory": "4GiB"}},
        {**job, "name": "small", "params": {"mib": 100}, "resources": {"memory": "1GiB"}},
    )
    project.launch(expect=1)

    tight, elastic, small = map(project.trial, ("tight", "elastic", "small"))
    assert (tight.cause, tight.attempts) == ("out_of_memory", 1)
    assert (elastic.status, elastic.attempts, elastic.memory_limit_mib) == ("succeeded", 2, 2048)
    assert small.status == "succeeded"
    assert 100 < small.peak_memory_mib < 600 < 1536 < elastic.peak_memory_mib


def test_data_is_read_only_and_outputs_are_shared(project):
    project.write("inside/a.txt", "a")
    project.write("../beside/b.txt", "b")
    absolute = project.write("../absolute.txt", "c").resolve()
    project.job(
        f"""
        import errno
        def train():
            paths = ("inside/a.txt", "../beside/b.txt", "{absolute}")
            text = "".join(open(path).read() for path in paths)
            open("../kept/out.txt", "w").write(text)
            try:
                open("inside/a.txt", "w")
            except OSError as error:
                return {{"refused": error.errno == errno.EROFS}}
        """,
        run="train.py:train",
        data=["inside", "../beside", str(absolute)],
        outputs=["../kept"],
    )
    project.launch()

    assert project.trial().metric_refused
    assert (project.root.parent / "kept" / "out.txt").read_text() == "abc"
    assert (project.root / "inside" / "a.txt").read_text() == "a"


def test_a_trial_sees_the_files_of_what_it_needs_and_cannot_change_them(project):
    project.write(
        "steps.py",
        """
        import errno, glob, os
        def make(n):
            os.mkdir("deep")
            open("deep/made.txt", "w").write(str(n))
        def use(n=None):
            paths = glob.glob("inputs/make/**/made.txt", recursive=True)
            open("seen.txt", "w").write("".join(sorted(open(path).read() for path in paths)))
            try:
                open(paths[0], "w")
            except OSError as error:
                return {"refused": error.errno == errno.EROFS}
        """,
    )
    project.manifest(
        {"name": "one", "run": "steps.py:use", "needs": ["make"], "params": {"n": 2}},
        {"name": "all", "run": "steps.py:use", "needs": [{"job": "make", "take": "all"}]},
        {"name": "make", "run": "steps.py:make", "grid": {"n": [1, 2]}},
    )
    project.launch()

    for job, seen in (("one", "2"), ("all", "12")):
        assert project.trial(job).metric_refused
        assert {p.name: p.read_text() for p in project.files(job).iterdir()} == {"seen.txt": seen}


def test_however_a_trial_alters_its_copy_the_next_finds_the_project_as_it_was(project):
    folders = ["shell", "moved", "linked", "hard", "mapped", "mode", "relative", "removed", "bound"]
    for folder in folders:
        project.write(f"{folder}/f", "old")
    project.write(
        "steps.py",
        """
        import glob, mmap, os, shutil, socket
        def alter():
            os.system("printf new > shell/f")
            os.rename("moved", "away"), open("away/f", "w").write("new"), os.rename("away", "moved")
            os.symlink("linked", "link"), open("link/f", "w").write("new"), os.unlink("link")
            os.link("hard/f", "twin"), open("twin", "w").write("new"), os.unlink("twin")
            mmap.mmap(os.open("mapped/f", os.O_RDWR), 0).write(b"new")
            os.fchmod(os.open("mode/f", os.O_RDONLY), 0o700), open("mode/made", "w").write("new")
            os.write(os.open("f", os.O_WRONLY, dir_fd=os.open("relative", os.O_RDONLY)), b"new")
            shutil.rmtree("removed")
            socket.socket(socket.AF_UNIX).bind("bound/socket")
            socket.socket().bind(("127.0.0.1", 0))
        def look():
            paths = glob.glob("*/*")
            intact = [open(p).read() == "old" and not os.access(p, os.X_OK) for p in paths]
            return {"files": len(intact), "intact": sum(intact)}
        """,
    )
    project.manifest(*({"name": name, "run": f"steps.py:{name}"} for name in ("alter", "look")))
    project.launch("--parallel=1")

    alter, look = project.trial("alter"), project.trial("look")
    assert alter.finished_at < look.started_at
    assert (look.metric_files, look.metric_intact) == (len(folders), len(folders))
    kept = {p.parent.name for p in project.files("alter").glob("[!b]*/*") if p.read_text() == "new"}
    assert kept == set(folders) - {"removed", "bound"}
    assert {path.read_text() for path in project.root.glob("*/f")} == {"old"}
    assert alter.setup_s > 0 and alter.teardown_s > 0


def test_what_a_trial_used_comes_back_so_that_only_an_edit_to_that_reruns_it(project):
    script = "import os\ndef train(name): os.system(f'test -f {name}')"
    project.job(script, run="train.py:train", grid={"name": ["a.txt", "b.txt"]})
    project.launch()
    project.write("b.txt", "")
    assert project.plan() == ["done", "b.txt added"]


def test_trials_outlive_a_killed_launcher_and_the_next_adopts_them(project):
    project.gated(3)
    launcher = project.start("--parallel", "2")
    wait_until(lambda: len(project.starts()) == 2)
    launcher.kill()
    launcher.communicate()
    (project.gate / "open-0").touch()

    def counts():
        return json.loads(project.run("status", "--json").stdout)["counts"]

    wait_until(lambda: counts()["succeeded"] == 1)
    assert (counts()["running"], counts()["pending"]) == (1, 1)
    launcher = project.start("--parallel", "2")
    wait_until(lambda: len(project.starts()) == 3)
    (project.gate / "open").touch()

    assert "1 still running" in launcher.communicate()[0]
    assert launcher.returncode == 0
    assert project.starts() == {0: 1, 1: 1, 2: 1}
    assert list(project.table().attempts) == [1, 1, 1]


@pytest.mark.parametrize("how", ["SIGINT", "stop", "stop_orphans"])
def test_an_interruption_keeps_what_finished_and_costs_no_retry(project, how):
    project.gated(3)
    (project.gate / "open-0").touch()
    launcher = project.start("--parallel", "1")
    wait_until(lambda: len(project.starts()) == 2)
    if how != "stop":
        launcher.send_signal(signal.SIGINT if how == "SIGINT" else signal.SIGKILL)
        launcher.wait()
    if how != "SIGINT":
        project.run("stop")
    launcher.communicate()

    assert launcher.returncode == (-9 if how == "stop_orphans" else 130)
    assert list(project.table().status) == ["succeeded", "cancelled", "pending"]
    project.assert_nothing_is_left()
    (project.gate / "open").touch()
    project.launch()
    assert project.starts() == {0: 1, 1: 2, 2: 1}


def test_when_everything_is_killed_only_the_trials_in_flight_run_again(project):
    project.gated(2)
    (project.gate / "open-0").touch()
    launcher = project.start("--parallel", "1")
    wait_until(lambda: len(project.starts()) == 2)
    launcher.kill()
    launcher.communicate()
    if project.executor == "kubernetes":
        project.kill_every_trial()
    for container in project.containers():
        container.remove(force=True, v=True)
    for process in project.processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    (project.gate / "open").touch()
    project.launch()

    assert project.starts() == {0: 1, 1: 2}
    assert len(project.table("history")) == 2


def test_metrics_reach_the_attempts_own_parquet_file_while_it_runs(project):
    project.job("import time\nfrom tfjobs_worker import log\nlog(epoch=0, loss=3)\ntime.sleep(600)")
    launcher = project.start()
    [path] = wait_until(lambda: list(project.results.glob("trials/*/*/*/metrics.parquet")))
    wait_until(lambda: list(pd.read_parquet(path).value) == [3.0])
    launcher.terminate()
    launcher.communicate()

    assert list(project.table("metrics").value) == [3.0]


def test_a_recycled_trial_goes_on_from_its_checkpoint_with_its_files(project):
    project.job(
        """
        import random
        from tfjobs_worker import log, rounds
        state = {"total": 0.0}
        for n in rounds(5, keep={"state": state}):
            state["total"] += random.random()
            print("round", n)
            with open("rounds.txt", "a") as file:
                file.write(str(n))
            log(epoch=n, total=state["total"])
        """,
        recycle={"every_epochs": 2},
    )
    project.launch()

    trial, draws = project.trial(), random.Random(0)
    assert (trial.status, trial.recycles, trial.resumed_exactly) == ("succeeded", 2, True)
    assert re.findall(r"^round (\d)", project.log(), re.MULTILINE) == list("01234")
    assert list(project.table("metrics").value) == list(accumulate(draws.random() for _ in "01234"))
    assert {path.name: path.read_text() for path in project.files().iterdir()} == {
        "rounds.txt": "01234"
    }
    assert not list(project.results.glob("trials/*/*/checkpoints"))


def test_a_trial_shows_its_log_progress_and_metrics_while_no_launcher_watches(project):
    project.job(
        """
        import time
        from tfjobs_worker import log
        log(epoch=0, loss=3)
        print("so far")
        time.sleep(600)
        """
    )
    launcher = project.start()
    wait_until(lambda: list(project.results.glob("trials/*/*/*/request.json")))

    def trial():
        return json.loads(project.run("status", "--json").stdout)["trials"][0]

    wait_until(lambda: trial().get("memory_mib"))
    launcher.kill()
    launcher.communicate()
    trial_id = trial()["trial_id"]
    wait_until(lambda: project.run("logs", trial_id).stdout == "so far\n")
    project.run("collect")
    assert (project.trial().status, list(project.table("metrics").value)) == ("running", [3.0])
    project.run("stop")
    assert (project.trial().status, project.log()) == ("cancelled", "so far\n")


@pytest.mark.parametrize(
    ("project", "sees"), [("toy", False), ("process", True)], indirect=["project"]
)
def test_the_toy_executors_worker_cannot_see_the_results(project, sees):
    project.job(
        """
        import os
        def train(results):
            return {"sees": bool(os.listdir(results)), "writes": os.access(results, os.W_OK)}
        """,
        run="train.py:train",
        params={"results": str(project.results)},
    )
    project.launch()
    assert (project.trial().metric_sees, project.trial().metric_writes) == (sees, sees)


@pytest.mark.parametrize("project", ["toy"], indirect=True)
def test_an_executor_of_another_package_runs_through_the_command(project):
    project.command = [Path(sys.executable).with_name("tfjobs")]
    assert "|toy]" in project.run("launch", "--help").stdout
    project.job("def train(): return {'score': 3}", run="train.py:train")
    assert "toy executor" in project.launch().stdout
    assert list(project.table().metric_score) == [3]


def test_an_executor_that_is_missing_or_broken_is_reported(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", "toy")
    project.job("")
    assert "'toy' is not one of 'auto', 'docker'" in project.launch(expect=2).stderr
    packages = install_the_toy_executor(tmp_path / "packages", "toy_executor:Missing")
    monkeypatch.setenv("PYTHONPATH", str(packages), os.pathsep)
    assert "the toy executor could not be loaded" in project.launch(expect=None).stderr
