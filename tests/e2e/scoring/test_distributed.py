"""Under MirroredStrategy, a recycled trial ends with the weights of an undisturbed one."""

import shutil

import pytest

from support import OLDER_TENSORFLOWS, ROOT, Project

# These cannot be recycled. For each, the words that the summary must have.
DECLINED = {
    "iterator": "position on each device cannot be saved",
    "captured": "which a graph iterates over",
    "passed": "which a graph iterates over",
}


def compare(project, cases, **keys):
    shutil.copy(ROOT / "tests" / "fixtures" / "distributed_cases.py", project.root / "train.py")
    job = {"run": "train.py", "grid": {"case": cases}, "isolation": "fork", **keys}
    project.defaults["resources"] = {"cpus": 1}
    project.manifest(
        {**job, "name": "off", "recycle": "off"},
        {**job, "name": "recycled", "recycle": {"every_epochs": 3}},
    )
    summary = project.launch().stdout
    trials = project.table().set_index(["job", "param_case"])
    for case in cases:
        off, recycled = trials.loc["off", case], trials.loc["recycled", case]
        assert recycled.metric_weights == off.metric_weights, case
        assert recycled.resumed_exactly, case
        assert recycled.recycles == recycled.attempts - 1 == (case not in DECLINED), summary
        assert DECLINED.get(case, "") in summary
    assert "started over" not in summary


def test_the_shuffle_goes_on_after_a_recycle(tmp_path, executor):
    others = ["arrays", "steps", "given", "loop", *DECLINED] if executor == "process" else []
    compare(Project(tmp_path, executor), ["fits", *others])


@pytest.mark.parametrize("version", OLDER_TENSORFLOWS)
def test_so_it_does_with_an_older_tensorflow(on_docker, version):
    compare(on_docker, ["fits", "steps"], software={"tensorflow": version})
