"""A reader that leaves early, as `head` does, changes no command's exit status."""

import os
import shutil
import subprocess

import pytest

from support import ROOT, TFJOBS

pytestmark = pytest.mark.quick

SUCCEEDED = "train-ce07bcc9e02a"


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/results-format-1/results", tmp_path / "results")


def into_a_closed_pipe(*arguments):
    unread, pipe = os.pipe()
    os.close(unread)
    try:
        command = [*TFJOBS, *arguments]
        return subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, timeout=60)
    finally:
        os.close(pipe)


@pytest.mark.parametrize("command", ["status", "table --json", "logs 7811", "status --help"])
def test_a_reading_command_succeeds(results, command):
    done = into_a_closed_pipe(*command.split(), results)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_command_that_finds_a_fault_still_says_so(results):
    (results / "trials" / SUCCEEDED / "run-1/attempt-1/outcome.json").write_text("{")
    done = into_a_closed_pipe("collect", results)
    assert done.returncode == 1
    assert "outcome.json is damaged" in done.stderr


def test_following_a_running_trial_ends_with_its_reader(results):
    attempt = results / "trials" / SUCCEEDED / "run-1/attempt-1"
    (attempt / "outcome.json").unlink()
    (attempt / "exit.json").unlink()
    (attempt / "log.txt").write_text("epoch 1\n")
    assert into_a_closed_pipe("logs", SUCCEEDED, results, "--follow").returncode == 0
