"""`tfjobs debug`, through a real terminal, on Docker and on processes."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import platformdirs
import psutil
import pytest

from notebook_files import notebook
from support import BASE_IMAGE, ROOT, Project, wait_until, without_engine
from terminal import on_a_terminal, status_of

SCRIPT = """
    import argparse, json, os, random, time
    from code import helper
    parser = argparse.ArgumentParser()
    parser.add_argument("--mode")
    mode = parser.parse_args().mode
    RATE = 1
    drawn = random.random()
    with open("saved/notes.txt", "a") as notes:
        notes.write(mode)
    print("drew", drawn, RATE, open("table/rows.txt").read(), os.environ["COLOUR"], os.getpid())
    if mode == "break":
        breakpoint()
        drawn = 0
    while mode == "hang" and os.path.exists("saved/hang"):
        time.sleep(0.02)
    if mode == "fail":
        helper.read("{not json")
"""
HELPER = """
    import json
    def read(text):
        return json.loads(text)
"""


def state_of(folder):
    return {p: p.stat().st_mtime_ns for p in folder.rglob("*")}


def debugging_leftovers(project):
    """Returns the processes and the containers of the project's trials that `debug` started."""
    scratch = str(platformdirs.user_cache_path("tfjobs") / "debug")
    ids = tuple(project.ids.values())
    found = [
        process
        for process in psutil.process_iter(["cmdline"])
        for last in (process.info["cmdline"] or [""])[-1:]
        if last.startswith(scratch) and any(trial in last for trial in ids)
    ]
    found += [path for trial in ids for path in Path(scratch).glob(f"*/trials/{trial}")]
    if project.executor == "docker":
        import docker

        for trial in ids:
            label = {"label": f"tfjobs.trial={trial}"}
            found += docker.from_env().api.containers(all=True, filters=label)
    return found


@pytest.fixture(scope="module", params=["docker", "process"])
def launched(request, tmp_path_factory):
    keys = {}
    if request.param == "docker":
        request.getfixturevalue("engine")
        keys = {"software": {"image": BASE_IMAGE}}
    project = Project(tmp_path_factory.mktemp("debug") / "my project", request.param, **keys)
    project.write("code/__init__.py", "")
    project.write("code/helper.py", HELPER)
    project.write("table/rows.txt", "rows")
    project.job(
        SCRIPT,
        name=f"on-{request.param}",
        params={"rate": 7},
        grid={"mode": ["hang", "fail", "break"]},
        seed=11,
        data=["table"],
        outputs=["saved"],
        env={"COLOUR": "blue"},
    )
    project.summary = project.launch(expect=1).stdout
    project.ids = dict(project.table()[["param_mode", "trial_id"]].values)
    project.write("saved/hang", "")
    project.write("code/helper.py", "def read(text):\n    print('mended')")
    return project


@pytest.fixture
def study(launched):
    before = state_of(launched.results), state_of(launched.root / "saved")
    yield launched
    assert (state_of(launched.results), state_of(launched.root / "saved")) == before
    wait_until(lambda: not debugging_leftovers(launched), seconds=20)


def first_line_of(project, mode):
    [log] = project.results.glob(f"trials/{project.ids[mode]}/*/*/log.txt")
    return log.read_text().splitlines()[0].rpartition(" ")[0]


def test_the_summarys_command_stops_at_the_failing_line_of_the_code_as_it_ran(study):
    [line] = [line for line in study.summary.splitlines() if line.startswith("Debug it:")]
    child = on_a_terminal(study, *shlex.split(line)[3:])
    child.expect_exact(first_line_of(study, "fail"))
    child.expect_exact("> code/helper.py(3)read()\r\n-> return json.loads(text)\r\n(Pdb) ")
    child.sendline("p text[::-1]")
    child.expect_exact("nosj ton{")
    child.sendline("up")
    child.expect_exact('-> helper.read("{not json")')
    child.sendline("quit")
    assert status_of(child) == 1


def test_breakpoint_stops_steps_and_goes_on(study):
    child = on_a_terminal(study, "debug", study.ids["break"][-8:], columns=77)
    child.expect_exact("(Pdb) ")
    child.sendline("p os.get_terminal_size().columns * RATE")
    child.expect_exact("539")
    child.sendline("until 14")
    child.expect_exact("-> while mode ==")
    child.sendline("continue")
    assert status_of(child) == 0
    assert "This run succeeded" in child.before


def test_ctrl_c_under_pdb_shows_where_it_hangs_and_a_kill_leaves_nothing(study):
    child = on_a_terminal(study, "debug", study.ids["hang"], "--pdb")
    child.expect(r"blue \d+\r\n")
    child.sendintr()
    child.expect(r"> train.py\(1[045]\)")
    assert debugging_leftovers(study)
    child.kill(signal.SIGKILL)


def test_without_a_terminal_it_tries_a_fix_and_obeys_an_interrupt(study):
    done = study.run("debug", study.ids["fail"], "--current", stdin=subprocess.DEVNULL)
    assert done.stdout.startswith(first_line_of(study, "fail"))
    assert done.stdout.endswith("mended\n")

    command = [*study.command, "debug", study.ids["hang"]]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=study.root, text=True, **pipes) as child:
        assert child.stdout.readline().startswith("drew")
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.stderr.read()
    assert child.returncode == 130


def plain_python(folder, script):
    """Runs a script where the installed tfjobs is out of reach."""
    packages = str(Path(psutil.__file__).parents[1])
    env = {"PATH": os.defpath, "PYTHONPATH": packages, "HOME": str(Path.home())}
    done = subprocess.run(
        [sys.executable, "-S", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


TRAINING = """
    import argparse, json, keras, numpy as np
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=8)
    SIZES = {"hidden": 2}
    x = np.random.rand(parser.parse_args().rows, 3) * json.load(open("config.json"))["gain"]
    layers = [keras.layers.Dense(SIZES["hidden"]), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("sgd", "mse")
    print(model.fit(x, x.sum(1), verbose=0).history["loss"], list(set("abcdefgh")))
"""


def test_an_export_gives_the_trials_numbers_under_plain_python(project, tmp_path):
    values = {"rows": 24, "hidden": 5, "gain": 2, "dropout": 0.1, "lr": 0.05, "epochs": 2}
    project.write("config.json", '{"gain": 1}')
    project.job(TRAINING, params=values, seed=5)
    project.launch()
    project.run("debug", "train", "--export", tmp_path / "case")
    assert plain_python(tmp_path / "case", "train.py") == project.log().splitlines(True)[-1]
    assert 'keras.layers.Dense(SIZES["hidden"])' in (tmp_path / "case/train.py").read_text()


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("entries") / "project")
    show = "print(random.random(), n, open('../rows.txt').read(), sys.argv[1:])"
    project.write("../rows.txt", "rows")
    project.write("f.py", f"import random, sys\ndef train(n):\n    {show}")
    project.write("pkg/m.py", f"import random, sys\nn = 1\n{show}")
    project.write("sub/s.py", f'"""A script."""\nimport random, sys\nn = 1\n{show}')
    project.write("n.ipynb", notebook("import random, sys\nn = 1", f"!true\n{show}\n1 / (n - 3)"))
    project.write("first.py", "n = k = 1\nopen('made.txt', 'w').write(str(n * k))")
    project.write("second.py", "n = k = 1\nprint(n, k, open('inputs/first/made.txt').read())")
    project.defaults = {"params": {"n": 2}, "data": ["../rows.txt"]}
    project.manifest(
        {"name": "function", "run": "f.py:train"},
        {"name": "module", "run": "pkg.m"},
        {"name": "script", "run": "sub/s.py", "args": ["{k}"], "params": {"k": "a b"}},
        {"run": "first.py", "params": {"k": 21}},
        {"run": "second.py", "needs": [{"job": "first", "values": True}]},
        {"name": "notebook", "run": "n.ipynb"},
        {"name": "broken", "run": "n.ipynb", "params": {"n": 3}},
    )
    project.launch(expect=1)
    return project


@pytest.mark.parametrize("job", ["function", "module", "script", "notebook", "second"])
def test_every_kind_of_entry_is_exported(entries, job, tmp_path):
    said = entries.run("debug", job, "--export", tmp_path / "case").stdout
    _, folder, _, _, script = shlex.split(said.splitlines()[1])
    assert plain_python(folder, script) == entries.log(job)


def test_a_trial_gets_the_files_and_the_values_that_it_was_handed(entries):
    assert entries.run("debug", "second").stdout == "2 21 42\n"


def test_a_notebook_names_its_cell_and_pdb_reads_a_pipe(entries):
    command = [*entries.command, "debug", "broken", "--pdb"]
    done = subprocess.run(command, cwd=entries.root, input=b"p n * 111\n", capture_output=True)
    assert b"[n.ipynb, cell 2, line 3]" in done.stdout
    assert b"333" in done.stdout
    assert done.returncode == 1


def test_results_of_an_earlier_release_use_the_project_only_if_it_is_unchanged(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/results-format-1", tmp_path / "old")
    project = Project(tmp_path / "old")
    project.results.parent.mkdir()
    (project.root / "results").rename(project.results.with_name("study"))
    assert "the trial had" in project.run("debug", "ce07").stderr
    project.write("train.py", "print('another')")
    assert "changed since, in train.py" in project.run("debug", "ce07", expect=2).stderr


def test_a_run_that_clean_has_archived_still_gets_its_arguments(project):
    for words in (["old", "kept"], ["kept", "new"]):
        project.job("import sys; print(sys.argv[1:])", args=["{word}"], grid={"word": words})
        project.launch()
    [old] = project.table("history").query("param_word == 'old'").trial_id
    project.run("clean", "--keep", 1, "--yes")
    assert not (project.results / "trials" / old).exists()
    assert project.run("debug", old).stdout == "['old']\n"


def test_a_trial_from_a_cluster_is_debugged_on_this_machine(tmp_path, cluster):
    project = Project(tmp_path / "project", "slurm")
    project.job("import random; print(random.random())", seed=3)
    project.launch()
    done = project.run("debug", "train", env=without_engine())
    assert done.stdout == project.log()
    assert "ran under slurm" in done.stderr


def test_outputs_that_cannot_be_copied_need_consent_and_damaged_code_is_refused(project, tmp_path):
    (tmp_path / "shared").mkdir()
    project.job(f"open('{tmp_path}/shared/x', 'a').write('x')", outputs=[f"{tmp_path}/shared"])
    project.launch()
    assert "--write-outputs" in project.run("debug", "train", expect=2).stderr
    project.run("debug", "train", "--write-outputs")
    assert (tmp_path / "shared/x").read_text() == "xx"
    for stored in project.results.glob("code/files/*"):
        stored.write_text("print('another')")
    assert "is damaged" in project.run("debug", "train", "--write-outputs", expect=2).stderr
