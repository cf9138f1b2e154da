"""Which of the launcher's variables a trial gets, and what happens if it reads another."""

import os
import subprocess
import sys

import pytest

from support import Project
from tfjobs.records.outcome import Outcome
from tfjobs.store.serialization import load
from tfjobs_worker.variables.copies import names_looked_up


def here(**variables):
    return {**os.environ, **variables}


def test_null_unsets_a_variable_whoever_would_have_set_it(tmp_path, executor):
    project = Project(tmp_path / "project", executor, env={"LR": "0.3"})
    names = ["LR", "MPLBACKEND", "PYTHONHASHSEED", "KERAS_HOME", "TZ", "LANG", "LD_PRELOAD"]
    script = f"""
        import os, sys
        from tfjobs_worker import log
        assert not [name for name in {names} if name in os.environ]
        log(lr=float(os.getenv("LR", 0.1)), random_hashes=sys.flags.hash_randomization)
    """
    project.job(script, env=dict.fromkeys(names))
    env = here(LR="0.5", TZ="UTC", LANG="C.UTF-8")
    project.launch(env=env)
    assert (project.trial().metric_lr, project.trial().metric_random_hashes) == (0.1, 1)
    project.run("debug", project.trial().trial_id, "--export", tmp_path / "out", env=env)
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path / "out", env=env, check=True)


def test_a_read_that_the_text_shows_is_refused_before_any_trial(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    script = """
        import os
        from tfjobs_worker import log
        log(lr=float(os.environ.get("LR", 0.1)))
    """
    project.job(script)
    said = project.launch(env=here(LR="0.5"), expect=2).output
    for part in ("train.py:3 reads LR", "`pass_env`", "run --pass-env LR", '"LR": null'):
        assert part in said
    assert not (project.results / "trials").exists()
    project.job(script, pass_env=["LR"])
    project.launch(env=here(LR="0.5"))
    assert project.trial().metric_lr == 0.5


WAYS = """
    import multiprocessing, os, subprocess, sys, threading

    def read():
        return os.environ.get("".join(["APP_", "LR"]))

    def subscript():
        os.environ["APP_LR"]

    def contains():
        return b"APP_LR" in os.environb

    def default():
        os.environ.setdefault("APP_LR", "0.1")

    def popped():
        return os.environ.pop("APP_LR", None)

    def expanded():
        os.path.expandvars("$APP_LR")

    def copied():
        env = os.environ.copy()
        env.get("APP_LR") or 0.1

    def prefixed():
        return {name: value for name, value in os.environ.items() if name.startswith("APP_")}

    def threaded():
        threading.Thread(target=read).start()

    def forked():
        multiprocessing.get_context("fork").Pool(1).apply(read)

    def spawned():
        multiprocessing.get_context("spawn").Pool(1).apply(read)

    def child():
        subprocess.run([sys.executable, "child.py"], capture_output=True)

    def by_click():
        import click
        click.command()(click.option("--lr", envvar="APP_LR")(lambda lr: None))([])

    def by_omegaconf():
        import omegaconf
        omegaconf.OmegaConf.create({"lr": "${oc.env:APP_LR,0.1}"}).lr

    WAY = "read"
    if __name__ == "__main__":
        try:
            globals()[WAY]()
        except BaseException:
            pass
"""


def test_each_way_of_reading_fails_the_trial_whatever_the_script_catches(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    ways = ["read", "subscript", "contains", "default", "popped", "expanded", "copied", "prefixed"]
    ways += ["threaded", "forked", "spawned", "child"]
    ways += ["by_click", "by_omegaconf"] if executor == "process" else []  # The image lacks them.
    project.write("child.py", "import os\nos.getenv('APP_LR')")
    project.job(WAYS, grid={"way": ways}, retries=1, timeout="60s")
    said = project.launch(env=here(APP_LR="0.54321"), expect=1).output
    errors = project.table().set_index("param_way").error.fillna("")
    assert [way for way in ways if "reads APP_LR, which is set here" not in errors[way]] == []
    assert errors["read"].startswith("train.py:4 ") and errors["child"].startswith("child.py:2 ")
    assert set(project.table().attempts) == {1}
    assert "run --pass-env APP_LR" in said
    stored = (path for path in project.results.rglob("*.json") if path.is_file())
    assert not [path for path in stored if '"0.54321"' in path.read_text()]


def test_what_is_no_reason_to_refuse(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    project.write("site/sitecustomize.py", "import builtins; builtins.customized = 7")
    script = """
        import os, subprocess, sys, tempfile
        from tfjobs_worker import log
        os.getenv("TERM"), os.getenv("SSH_TTY"), os.environ["OMP_NUM_THREADS"], os.environ["PATH"]
        os.environ["OWN"] = "mine"
        os.environ.pop("DROPPED", None)
        assert os.environ.pop("OWN") == "mine" and "OWN" not in os.environ
        assert "DROPPED" not in os.environ
        tempfile._candidate_tempdir_list()  # It reads TEMP for itself.
        env = {**os.environ, "LR": "1"}
        others = {name: value for name, value in os.environ.items() if not name.startswith("LR")}
        command = "import os; os.getenv('DROPPED'), os.getenv('IN_CHILD'); print(customized)"
        log(said=int(subprocess.check_output([sys.executable, "-c", command], env=env)))
        log(lr=env["LR"], nowhere=os.getenv("NOWHERE", "default"))
        if len(sys.argv) > 5:
            os.getenv("LR")
    """
    project.job(script, env={"PYTHONPATH": "site"})
    names = ("TERM", "SSH_TTY", "OMP_NUM_THREADS", "OWN", "DROPPED", "TEMP", "LR")
    project.launch(env=here(**dict.fromkeys(names, "1")))
    assert (project.trial().metric_said, project.trial().metric_nowhere) == (7, "default")
    [outcome] = project.results.glob("trials/*/*/*/outcome.json")
    unset = load(outcome, Outcome).facts.unset_variables
    assert unset == ["IN_CHILD", "NOWHERE", "SSH_TTY", "TERM"]


def test_a_traced_function_reads_for_the_user_and_tensorflow_for_itself(project):
    script = """
        import os
        import tensorflow as tf

        @tf.function
        def step(x):
            return x * float(os.getenv("OTHER", 1)) * float(os.getenv("LR", 1))

        step(tf.constant(1.0))
    """
    project.job(script)
    project.launch(env=here(LR="0.5", AUTOGRAPH_STRICT_CONVERSION="0"), expect=1)
    assert project.trial().error.startswith("train.py reads LR")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("env = os.environ.copy(); scale = env.get('SCALE', 1)", ["SCALE"]),
        ("settings = {'SCALE': 1, **os.environ}\nn = settings['SCALE']", ["SCALE"]),
        ("settings = {**os.environ, 'SCALE': 1}\nn = settings['SCALE']", []),
    ],
)
def test_a_default_in_a_copy_of_the_environment_does_not_hide_a_read(tmp_path, line, expected):
    (tmp_path / "train.py").write_text(line)
    assert names_looked_up(str(tmp_path / "train.py"), 1) == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("subprocess.check_output('echo ${SCALE:-1}', shell=True)", 1),
        ("""os.system('''echo "it's $SCALE, isn't it"''')""", 1),
        ("os.popen('echo $SCALE').read()", 1),
        ("""os.system("echo '$SCALE'")""", 0),
        ("os.system('SCALE=2; echo $SCALE')", 0),
        ("subprocess.run(['echo', '$SCALE'])", 0),
    ],
)
def test_a_read_in_a_shell_command_is_refused(project, call, status):
    project.job(f"import os, subprocess\n{call}")
    said = project.launch(env=here(SCALE="7"), expect=status).output
    assert ("train.py:2 reads SCALE" in said) == bool(status)
