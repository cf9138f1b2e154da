"""Tracking pauses calls on paths. A signal that comes meanwhile must not change a result."""

import json

import tfjobs
from support import BASE_IMAGE, Project

# The signals' names are put together, as they would be out of sight in a library.
SCRIPT = """
import os, signal, subprocess

def shell():
    loop = '''n=0
        for i in $(seq 100); do
            : &
            for j in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
                test -e train.py || n=$((n + 1))
            done
        done
        echo $n'''
    return {"missed": int(subprocess.check_output(loop, shell=True))}

def alarm(every=0.0002):
    number = getattr(signal, "SIG" + "ALRM")
    signal.signal(number, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, every, every)
    missed = sum(not os.path.exists("train.py") for _ in range(5000))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return {"missed": missed}

def unused_alarm():
    return alarm(every=1000)
"""


def test_no_file_seems_missing_and_only_a_disturbed_trial_starts_again(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    project.write("train.py", SCRIPT)
    names = ("shell", "alarm", "unused_alarm")
    keys = {"software": {"image": BASE_IMAGE}} if executor == "docker" else {}
    project.manifest(*({"name": name, "run": f"train.py:{name}", **keys} for name in names))
    manifest = project.root / "manifest.json"
    trials = tfjobs.launch(manifest, executor=project.executor, quiet=True).trials.set_index("job")

    assert trials.metric_missed.to_dict() == dict.fromkeys(names, 0)
    assert trials.attempts.to_dict() == {"shell": 1, "alarm": 2, "unused_alarm": 1}
    [second] = project.results.glob("trials/*/*/attempt-2/request.json")
    assert "a signal interrupted" in json.loads(second.read_text())["reads_unknown_because"]
