"""Which of the launcher's variables a trial gets, and what happens if it reads another."""

import os
import subprocess
import sys

from support import Project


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
