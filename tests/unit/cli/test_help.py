import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from unittest.mock import Mock

import pexpect
import pytest
from click.testing import CliRunner

from support import TFJOBS
from tfjobs.cli import commands


def help_of(*words, width=78):
    return CliRunner().invoke(commands, [*words, "--help"], terminal_width=width).output


@pytest.mark.parametrize("name", commands.commands)
def test_each_command_has_examples_that_parse(name):
    examples = re.findall(rf"(?m)^ +tfjobs {name}\b(.*)$", help_of(name))
    assert f" tfjobs {name}{examples[0]}\n" in help_of()
    for example in examples:
        commands.commands[name].make_context(name, shlex.split(example.partition(">")[0]))


@pytest.mark.parametrize("name", sorted(commands.commands.keys() - {"completion"}))
def test_each_commands_module_takes_its_parameters(name, monkeypatch):
    given = {each.name: None for each in commands.commands[name].params if each.expose_value}
    imported = []
    monkeypatch.setattr(
        "tfjobs.cli.common.import_module", lambda name: imported.append(name) or Mock()
    )
    commands.commands[name].callback()
    inspect.signature(import_module(*imported).run).bind(**given)


@pytest.mark.parametrize("width", [50, 78])
def test_the_overview_fits_the_terminal(width):
    assert max(map(len, help_of(width=width).splitlines())) <= width + 2


@pytest.fixture
def planned(project):
    project.write("train.py", "")
    project.manifest({"run": "train.py", "name": "wide"}, {"run": "train.py", "name": "deep"})
    ids = ["deep-3f2a", "wide-77c1", "wide-$(id)"]
    trials = [{"id": name, "job": name[:4], "values": {"a": "x\ny"}} for name in ids]
    project.write("tfjobs-results/manifest/plan.json", json.dumps(trials))
    project.write("tfjobs-results/damaged/plan.json", "[{")
    return project


def test_trial_ids_are_completed_without_the_slow_imports(planned):
    asking = {"_TFJOBS_COMPLETE": "zsh_complete", "COMP_WORDS": "tfjobs logs ", "COMP_CWORD": "2"}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *TFJOBS[1:]],
        env={**os.environ, **asking},
        cwd=planned.root,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "plain\ndeep-3f2a\na=x y\nplain\nwide-77c1\na=x y\n"
    assert not re.search(r"\| +(pydantic|pyarrow|rich)\n", done.stderr)


@pytest.mark.slow
def test_the_tab_key_works_in_bash(planned):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    env = {"PATH": path, "PS1": "ready> ", "TERM": "dumb"}
    bash = pexpect.spawn(shutil.which("bash"), ["--norc"], cwd=planned.root, env=env, timeout=60)
    bash.sendline('eval "$(tfjobs completion bash)"')
    for typed, completed in (
        ("deb\tw\t--pd\t", "debug wide-77c1 --pdb"),
        ("launch --only d\t", "launch --only deep"),
        ("run tr\t", "run train.py"),
    ):
        bash.send(f"tfjobs {typed}")
        bash.expect_exact(f"tfjobs {completed}")
        bash.sendcontrol("u")
    bash.close(force=True)
