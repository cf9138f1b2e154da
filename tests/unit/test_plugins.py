"""The suite's own rules: what `--quick` runs, and what a skip does."""

import os
import subprocess
import sys

import pytest

from support import ROOT

SUITE = """
import pathlib, subprocess, sys, pytest
@pytest.fixture
def engine(): pass
def test_plain(): pass
def test_absent(needs): needs(False, "jemalloc")
@pytest.mark.slow
def test_slow(): pass
def test_engine(engine): pass
def test_late_engine(request): request.getfixturevalue("engine")
def test_imports(): import keras
def test_spawns(): subprocess.run([sys.executable, "-c", "import tensorflow"], check=True)
def test_trial(tmp_path):
    (tmp_path / "attempt-1").mkdir()
    (tmp_path / "attempt-1" / "outcome.json").write_text('{"facts": {"tensorflow_version": "2"}}')
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "unit").mkdir()
    (tmp_path / "unit" / "test_some.py").write_text(SUITE)

    def run(*arguments, **env):
        env |= {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "quick", "-p", "skips", *arguments]
        command.append(f"--basetemp={tmp_path / 'temporary'}")
        env["PATH"] = os.defpath
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        for outcome in tmp_path.glob("**/outcome.json"):  # or the guard of this run would see it
            outcome.unlink(missing_ok=True)
        return done

    return run


def test_quick_leaves_out_what_is_slow_and_fails_what_hides_it(run):
    said = run("--quick").stdout
    assert "2 failed, 2 passed, 2 skipped, 2 deselected, 1 error" in said
    assert "quick tests ran TensorFlow" in said
    left = run("--after-quick", "--collect-only", "-q").stdout
    assert "6/8 tests collected" in left and "test_imports" in left and "test_plain" not in left


def test_a_skip_says_how_to_run_the_test_and_fails_in_ci(run):
    done = run("-k", "absent")
    assert done.returncode == 0
    assert "apt-get install libjemalloc2\n  unit/test_some.py::test_absent" in done.stdout
    assert "1 failed" in run("-k", "absent", CI="true").stdout
