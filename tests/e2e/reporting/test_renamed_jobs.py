"""A check's baseline follows a job through a rename, and goes to no other job."""

import json

import pytest

from support import Project

TRAIN = """
    import os
    from tfjobs_worker import log
    SIZE = 0
    score = open(os.environ.get("SCORE", "score")).read()
    open("model", "w").write(score)
    log(val_accuracy=float(score), size=SIZE)
"""
PUBLISH = """
    import glob, shutil
    shutil.copyfile(glob.glob("inputs/*/model")[0], "published/model")
"""


def job(name, metric="val_accuracy", **keys):
    check = {"metric": metric, "on": "best", "max_regression": 0.05}
    return {"name": name, "run": "train.py", "checks": [check], **keys}


def problems(project, *jobs):
    project.manifest(*jobs)
    checks = json.loads(project.launch("--json", expect=None).stdout)["checks"]
    return {check["job"]: check["problem"] for check in checks if not check["passed"]}


def test_a_blocked_model_stays_blocked_when_its_job_is_renamed(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    project.write("train.py", TRAIN)
    project.write("publish.py", PUBLISH)

    def launch(name, score, expect):
        project.write("score", score)
        needs = [{"job": name, "take": "best"}]
        project.manifest(job(name), {"run": "publish.py", "needs": needs, "outputs": ["published"]})
        output = project.launch(expect=expect).stdout
        assert (project.root / "published/model").read_text() == "0.9"
        return output

    launch("cnn", "0.9", expect=0)
    launch("cnn", "0.5", expect=1)
    assert "the earlier 0.9 (when the job was named cnn)" in launch("convnet", "0.5", expect=1)


@pytest.mark.quick
def test_the_baseline_outlasts_a_rename_with_other_changes(project):
    project.write("train.py", TRAIN)
    project.write("score", "0.9")
    assert not problems(project, job("a"))

    project.write("score", "0.5")
    (project.root / "train.py").rename(project.root / "net.py")
    assert "earlier 0.9" in problems(project, job("b", run="net.py"))["b"]
    again = job("c", "metric_val_accuracy", run="net.py", params={"size": 1})
    assert "earlier 0.9" in problems(project, again)["c"]
    assert "earlier 0.9" in problems(project, again)["c"]

    project.write("score", "0.99")
    assert not problems(project, again)
    project.write("score", "0.9")
    assert "earlier 0.99" in problems(project, again | {"name": "a"})["a"]


@pytest.mark.quick
def test_each_job_keeps_its_own_baseline(project):
    project.write("train.py", TRAIN)
    project.write("easy", "0.9")
    project.write("hard", "0.5")
    easy, hard = ({"env": {"SCORE": name}} for name in ("easy", "hard"))
    assert not problems(project, job("a", **easy), job("b", **hard))
    assert not problems(project, job("c", **hard), job("d", **easy))
    project.write("easy", "0.7")
    assert list(problems(project, job("e", **hard), job("f", **easy))) == ["f"]

    project.write("other.py", TRAIN)
    unrelated = job("g", run="other.py", params={"size": 2}, **hard)
    assert not problems(project, job("e", **hard), unrelated)
