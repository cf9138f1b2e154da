"""What is particular to Slurm, on a real one. The contract suite covers the rest."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support import EXAMPLES, ROOT, Project, wait_until


@pytest.fixture
def project(tmp_path, cluster):
    project = Project(tmp_path / "project", "slurm")
    yield project
    project.assert_nothing_is_left()


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def controller(verb):
    run(ROOT / "scripts" / "test-cluster", verb)


class Spy:
    """Wraps Slurm's commands to note each call, which then goes on to the real one."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._calls = folder, folder / "calls"
        self._real = {name: shutil.which(name) for name in ("sbatch", "squeue", "scancel", "sacct")}
        folder.mkdir()
        self._calls.touch()
        for name in self._real:
            self.wrap(name)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def wrap(self, name, body='"$real" "$@"'):
        note = f'printf "%s\\n" "{name} $*" >>{self._calls}'
        (self.folder / name).write_text(f"#!/bin/bash\n{note}\nreal={self._real[name]}\n{body}\n")
        (self.folder / name).chmod(0o755)

    def count(self, name):
        calls = self._calls.read_text().splitlines()
        by_tfjobs = (c for c in calls if not re.search("--test-only|--sort|--wrap|-h -j", c))
        return sum(call.startswith(name) for call in by_tfjobs)


@pytest.fixture
def spy(tmp_path, monkeypatch, cluster):
    return Spy(tmp_path / "bin", monkeypatch)


@pytest.fixture
def occupy(cluster):
    """Fills the node with someone else's job, and returns what ends it."""
    jobs = []

    def begin(*options):
        whole = ["--parsable", "--exclusive", "--mem=100M", "--output=/dev/null"]
        jobs.append(job := run("sbatch", *whole, *options, "--wrap=sleep 300"))
        wait_until(lambda: run("squeue", "-h", "-j", job, "-o", "%T") == "RUNNING")
        return lambda: run("scancel", job)

    yield begin
    run("scancel", "--quiet", *jobs)


def finish(project, launcher, expect=0):
    (project.gate / "open").touch()
    output = launcher.communicate()[0]
    assert launcher.returncode == expect, output
    return output


def test_resources_and_the_slurm_block_become_the_request(project):
    project.slurm = {"partition": "minute", "account": "lab", "options": ["--nice 7"]}
    project.gated(1, resources={"cpus": 1.5, "memory": "700MiB"}, timeout="2h")
    launcher = project.start()
    wait_until(project.starts)
    [(job, _)] = project.slurm_jobs()
    asked = run("squeue", "-h", "-j", job, "-o", "%P %a %y %C %m %l %k")
    finish(project, launcher)

    assert asked == f"minute lab 7 2 700M 1:00 {project.trial().trial_id}"


def test_what_slurm_cannot_run_is_refused_up_front(project):
    project.write("train.py", "")
    project.slurm = {"partition": "mian"}
    project.manifest(
        {"run": "train.py", "isolation": "fork", "network": False},
        {"run": "train.py", "name": "big", "resources": {"gpus": 0.5, "memory": "9TiB"}},
        software={"tensorflow": "2.17", "requirements": ["absent"]},
    )
    said = project.launch(expect=2).stderr
    for fix in ("try main", '"fork"', "network", "whole cards", "largest node", "2.17.*, absent"):
        assert fix in said

    project.slurm = {"options": ["--constraint=unheard-of"]}
    project.manifest({"run": "train.py"})
    assert "Invalid feature" in project.launch(expect=2).stderr
    assert "not on PATH" in project.launch(expect=3, env={"PATH": "/nowhere"}).stderr
    assert not project.results.exists()


def test_queueing_is_capped_polite_and_free_of_the_timeout(project, spy, occupy):
    free_the_node = occupy()
    project.slurm = {"max_queued": 3}
    project.gated(6, timeout="3s")
    began, launcher = time.monotonic(), project.start()
    wait_until(lambda: len(project.slurm_jobs()) == 3)
    time.sleep(4)

    assert [state for _, state in project.slurm_jobs()] == ["PENDING"] * 3
    assert json.loads(project.run("status", "--json").stdout)["counts"]["pending"] == 6
    (project.gate / "open").touch()
    free_the_node()
    finish(project, launcher)
    assert (spy.count("sbatch"), spy.count("sacct")) == (6, 0)
    assert spy.count("squeue") <= 1 + (time.monotonic() - began) / 2
    assert project.table().duration_s.max() < 3


def test_a_killed_launchers_jobs_are_adopted_whether_running_or_queued(project, spy):
    project.gated(5)
    launcher = project.start()
    wait_until(lambda: len(project.starts()) == 2 and len(project.slurm_jobs()) == 5)
    launcher.kill()
    launcher.communicate()
    launcher = project.start()
    assert "5 still running" in launcher.stdout.readline() + launcher.stdout.readline()
    finish(project, launcher)

    assert spy.count("sbatch") == 5
    assert project.starts() == dict.fromkeys(range(5), 1)


def test_a_submission_that_outlives_its_launcher_does_not_run(project, spy):
    late = spy.folder / "late"
    hold = f'script=$(cat); touch {late}; while [ -e {late} ]; do sleep 0.1; done; "$real" "$@"'
    spy.wrap("sbatch", f'[[ "$*" = *test-only* ]] && exit; {hold} <<<"$script"; touch {late}.sent')
    project.gated(1)
    launcher = project.start()
    wait_until(late.exists)
    launcher.kill()
    launcher.communicate()
    (spy.folder / "sbatch").unlink()
    launcher = project.start()
    wait_until(project.starts)
    late.unlink()
    wait_until(late.with_suffix(".sent").exists)
    wait_until(lambda: len(project.slurm_jobs()) == 1)
    finish(project, launcher)

    assert project.starts() == {0: 1}


def test_a_lost_answer_and_a_sites_job_limit_are_waited_out(project, spy):
    spy.wrap(
        "sbatch",
        f"""case $(grep -c ^sbatch {spy.folder}/calls) in
            2) "$real" "$@"; echo "sbatch: error: Socket timed out on send/recv" >&2; exit 1 ;;
            3) echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1 ;;
            *) "$real" "$@" ;;
        esac""",
    )
    project.gated(2)
    output = finish(project, project.start())

    assert "waiting for Slurm" in output
    assert spy.count("sbatch") == 3
    assert list(project.table().attempts) == [1, 1]


def test_a_limit_that_is_reached_with_no_jobs_is_refused(project, spy):
    spy.wrap("sbatch", 'echo "sbatch: error: AssocMaxSubmitJobLimit" >&2; exit 1')
    project.job("")
    assert "set `slurm.account`" in project.launch(expect=2).stderr


def test_trials_wait_for_nodes_that_are_out_of_service(project):
    project.gated(1)
    with node_down():
        launcher = project.start()
        assert any("Slurm holds jobs back" in line for line in launcher.stdout)
    finish(project, launcher)


def test_a_launch_rides_out_a_controller_that_is_down(project):
    project.gated(3)
    launcher = project.start("--parallel", "2")
    wait_until(lambda: len(project.starts()) == 2)
    saved, now = Path(os.environ["TFJOBS_TEST_CLUSTER_DIR"], "state", "job_state"), time.time()
    run("sbatch", "--output=/dev/null", "--wrap=true")  # it saves its jobs when one is added
    wait_until(lambda: saved.stat().st_mtime > now)
    controller("kill-controller")
    try:
        (project.gate / "open-0").touch()
        assert any("waiting for Slurm" in line for line in launcher.stdout)
    finally:
        controller("start")
    finish(project, launcher)

    assert project.starts() == {0: 1, 1: 1, 2: 1}


def outcomes(project):
    paths = sorted(project.results.glob("trials/*/*/*/outcome.json"))
    return [(o["cause"], o["error"]) for o in (json.loads(path.read_text()) for path in paths)]


@contextmanager
def node_down():
    node = f"nodename={socket.gethostname().partition('.')[0]}"
    run("scontrol", "update", node, "state=down", "reason=test")
    try:
        yield
    finally:
        subprocess.run(["scontrol", "update", node, "state=resume"])  # unless it has by itself


def test_a_job_that_runs_on_after_slurm_lost_sight_of_it_gets_no_twin(project, spy):
    project.gated(1)
    launcher = project.start()
    wait_until(project.starts)
    spy.wrap("squeue", "true")
    listings = spy.count("squeue")
    wait_until(lambda: spy.count("squeue") > listings + 1)
    spy.wrap("squeue")
    finish(project, launcher)

    assert (spy.count("sbatch"), project.starts()) == (1, {0: 1})


def test_pre_emption_and_a_failed_node_cost_no_retry_but_scancel_does(project, occupy):
    project.gated(1, resources={"cpus": 2})
    launcher = project.start()
    wait_until(lambda: project.starts() == {0: 1})
    occupy("--partition=urgent")()
    wait_until(lambda: project.starts() == {0: 2})
    with node_down():
        for process in project.processes():  # as in a shutdown
            with suppress(psutil.NoSuchProcess):
                process.terminate()
    wait_until(lambda: project.starts() == {0: 3}, seconds=120)
    run("scancel", project.slurm_jobs()[-1][0])
    launcher.communicate()

    assert launcher.returncode == 1
    assert list(project.results.glob("trials/*/*/attempt-3/exit.json")), "it was given no notice"
    assert outcomes(project) == [
        ("lost", "Slurm pre-empted its job"),
        ("lost", "its node failed"),
        ("killed", "its Slurm job was cancelled by someone else"),
    ]


def test_at_slurms_time_limit_a_trial_goes_on_only_from_a_checkpoint(project):
    project.write("stuck.py", "import time; time.sleep(600)")
    project.write(
        "train.py",
        """
        import os, time
        from tfjobs_worker import log, rounds
        state = {"jobs": []}
        for i in rounds(4, keep={"state": state}):
            state["jobs"].append(os.environ["SLURM_JOB_ID"])
            while i == 2 and state["jobs"][0] == state["jobs"][-1]:
                print("waiting")
                time.sleep(0.2)
            time.sleep(1.1)
        log(rounds=len(state["jobs"]), jobs=len(set(state["jobs"])))
        """,
    )
    project.manifest({"run": "stuck.py"}, {"run": "train.py", "checkpoints": {"every": "1s"}})
    launcher = project.start()
    logs = "trials/train-*/*/*/log.txt"
    wait_until(lambda: any("waiting" in log.read_text() for log in project.results.glob(logs)))
    for job, _ in project.slurm_jobs():
        run("scontrol", "update", f"jobid={job}", "endtime=now+2seconds")
    launcher.communicate()

    stuck, resumed = project.trial("stuck"), project.trial("train")
    assert (stuck.cause, stuck.attempts) == ("timeout", 1)
    assert "Slurm job's time limit" in stuck.error
    assert (resumed.status, resumed.metric_rounds, resumed.metric_jobs) == ("succeeded", 4, 2)


def test_a_worker_that_the_kernel_kills_is_out_of_memory_though_the_script_goes_on(project):
    project.job(
        """
        import subprocess, sys
        # Memory that no process holds, so that only the job's cgroup can notice.
        fill = "import os; f = os.memfd_create(''); [os.write(f, bytes(2**20)) for _ in range(400)]"
        subprocess.run([sys.executable, "-c", f"{fill}; bytearray(2**26)"])
        """,
        resources={"memory": "300MiB", "max_memory": "1GiB"},
    )
    project.launch()

    assert [cause for cause, _ in outcomes(project)] == ["out_of_memory", None]
    assert "oom-kill" in next(project.results.glob("trials/*/*/attempt-1/slurm.txt")).read_text()


def test_a_recycled_trial_goes_on_in_a_new_job(project):
    project.job(
        """
        import os
        from tfjobs_worker import log, rounds
        for i in rounds(4):
            log(epoch=i, job=int(os.environ["SLURM_JOB_ID"]))
        """,
        recycle={"every_epochs": 2},
    )
    project.launch()

    first, second, third, fourth = project.table("metrics").value
    assert first == second < third == fourth
    assert project.trial().recycles == 1


def test_stop_cancels_queued_jobs_in_one_call(project, spy):
    project.gated(6)
    launcher = project.start()
    wait_until(lambda: len(project.starts()) == 2 and len(project.slurm_jobs()) == 6)
    project.run("stop")
    launcher.communicate()

    assert set(project.table().status) == {"cancelled"}
    assert len(project.starts()) == 2
    assert spy.count("scancel") <= 1


def test_the_cron_line_finds_the_cluster_and_the_loaded_modules(project):
    project.job(
        "import os\nprint('/module/bin' in os.get_exec_path(), os.getenv('LD_LIBRARY_PATH'))"
    )
    loaded = {**os.environ, "LD_LIBRARY_PATH": "/module/lib"}
    loaded["PATH"] += "".join(f":/software/{n}/bin" for n in range(100)) + ":/module/bin"
    *variables, entry = project.run("cron", "--executor", "slurm", env=loaded).stdout.splitlines()
    line = "\n".join([*variables, entry.split(maxsplit=5)[5]])
    subprocess.run(line, shell=True, check=True, cwd="/", env={"PATH": "/usr/bin:/bin"})

    assert (project.trial().executor, project.log()) == ("slurm", "True /module/lib\n")


def test_the_same_seeds_give_the_same_metrics_as_under_docker(project, on_docker):
    on_docker.results = on_docker.root / "with-docker"
    shutil.copy(EXAMPLES / "many_models" / "small_model.py", project.root / "train.py")
    project.manifest({"run": "train.py", "repeats": 2, "resources": {"cpus": 1}})
    on_docker.launch("--out", on_docker.results)
    project.launch()

    columns = ["trial_id", "phase", "epoch", "name", "value"]
    assert len(project.table("metrics")) > 0
    assert project.table("metrics")[columns].equals(on_docker.table("metrics")[columns])


def test_what_finished_unwatched_under_another_executor_is_kept(project):
    project.gated(1)
    launcher = project.start("--executor=process")
    wait_until(project.starts)
    launcher.kill()
    finish(project, launcher, expect=-9)
    wait_until(lambda: not project.processes())
    project.launch()

    assert (project.trial().executor, project.starts()) == ("process", {0: 1})
