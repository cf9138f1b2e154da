"""However a launch ends it is reported, and `tfjobs stop` ends the launch and nothing else."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support import LAUNCHERS, TFJOBS, wait_until
from tfjobs import BusyError
from tfjobs.commands.reading import stop as stopping
from tfjobs.store.folder import ResultsFolder

HOOK = ("--on-finish", "echo a && echo b >&2 && cat > ../summary.json")
LAUNCH = ("launch", "--executor=process", *HOOK)
# The slow step before the loop, as when an image is built.
SLOW_BUILD = """
import pathlib, time
from tfjobs.executors.process import ProcessExecutor
ProcessExecutor.prepare = lambda *_: (pathlib.Path("../building").touch(), time.sleep(600))
"""
MAIN = "\nfrom tfjobs.cli import main; main()"


def reported(project):
    return json.loads((project.root.parent / "summary.json").read_text())


def start(project, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    LAUNCHERS.append(subprocess.Popen(command, cwd=project.root, text=True, **pipes))
    return LAUNCHERS[-1]


@pytest.mark.parametrize(
    ("redirection", "flags", "status"),
    [
        ("", ["--json"], 0),
        ("2>&1", ["--quiet"], 0),
        (">&- 2>&- <&-", ["--json"], 0),
        (">/dev/full 2>&1", [], 0),
        (">/dev/full", ["--json"], 3),
    ],
)
def test_output_that_goes_nowhere_changes_nothing(project, needs, redirection, flags, status):
    needs(os.path.exists("/dev/full"), "Linux")
    project.job("")
    unread, pipe = os.pipe()
    os.close(unread)
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *TFJOBS, *LAUNCH, *flags]
    done = subprocess.run(command, cwd=project.root, stdout=pipe, stderr=subprocess.PIPE, text=True)
    os.close(pipe)

    assert done.returncode == reported(project)["exit_status"] == status, done.stderr
    assert reported(project)["counts"]["succeeded"] == 1
    assert ("standard output: No space" in done.stderr) == (status == 3)


def test_a_report_that_cannot_be_written_loses_no_summary(project):
    project.job("")
    project.launch()
    (project.results / "report.html").unlink()
    (project.results / "report.html").mkdir()
    done = project.launch("--json", "--on-finish", "cat > ../summary.json", expect=3)

    summary = reported(project)
    stored = project.results / "launches" / f"{summary['launch_id']}.json"
    assert summary == json.loads(done.stdout) == json.loads(stored.read_text())
    assert (summary["counts"]["succeeded"], summary["report"]) == (1, None)
    assert "the report was not written" in done.stderr


def test_a_fault_in_tfjobs_is_reported(project):
    project.job("")
    broken = "from tfjobs.launching.loop import LaunchLoop; LaunchLoop.run = lambda *_: 1 / 0"
    launcher = start(project, broken + MAIN, *LAUNCH)
    assert "Traceback" in launcher.communicate()[0]
    assert launcher.returncode == reported(project)["exit_status"] == 3
    assert "ZeroDivisionError" in reported(project)["error"]


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "stop"])
def test_an_interrupt_before_the_first_trial_is_reported(project, how):
    project.job("")
    launcher = start(project, SLOW_BUILD + MAIN, *LAUNCH)
    wait_until((project.root.parent / "building").exists)
    if how == "stop":
        assert stopping.stop(ResultsFolder(project.results))
    else:
        launcher.send_signal(signal.Signals[how])
    launcher.communicate(timeout=60)
    assert (launcher.returncode, reported(project)["interrupted"]) == (130, True)


def test_a_hang_up_is_reported_and_costs_no_training(project):
    project.gated(1)
    launcher = project.start(*HOOK)
    wait_until(project.starts)
    project.launch(*HOOK, expect=75)
    assert reported(project)["exit_status"] == 75
    launcher.send_signal(signal.SIGHUP)
    assert "1 trial will run on" in launcher.communicate()[0]
    assert (launcher.returncode, reported(project)["counts"]["running"]) == (130, 1)

    (project.gate / "open").touch()
    project.launch()
    assert project.starts() == {0: 1}


def test_stop_ends_a_suspended_launcher(project):
    project.gated(1)
    launcher = project.start()
    wait_until(project.starts)
    launcher.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: psutil.Process(launcher.pid).status() == psutil.STATUS_STOPPED)
        project.run("stop", timeout=60)
    finally:
        launcher.send_signal(signal.SIGCONT)
    launcher.communicate()
    assert (launcher.returncode, project.trial().status) == (130, "cancelled")
    project.assert_nothing_is_left()


@pytest.mark.parametrize("call", ["run()", "t = threading.Thread(target=run); t.start(); t.join()"])
def test_stop_leaves_the_program_that_launched_alive(project, call):
    project.gated(2)
    program = f"""
import threading, tfjobs
def run():
    results = tfjobs.launch("manifest.json", executor="process", parallel=1, quiet=True)
    print(*results.trials.status)
{call}
print("alive")
"""
    host = start(project, program)
    wait_until(project.starts)
    assert stopping.stop(ResultsFolder(project.results))
    assert (host.communicate()[0], host.returncode) == ("cancelled pending\nalive\n", 0)
    project.assert_nothing_is_left()


@pytest.mark.parametrize(("listens", "said"), [(True, "does not answer"), (False, "no request")])
def test_stop_gives_up_on_a_holder_that_is_silent(tmp_path, monkeypatch, listens, said):
    monkeypatch.setattr(stopping, "_ANSWER_S", 0.1)
    results = ResultsFolder(tmp_path)
    with results.locked():
        if listens:
            results.stop_request.listen()
        with pytest.raises(BusyError, match=said):
            stopping.stop(results)
        assert results.stop_request.accept() == listens
