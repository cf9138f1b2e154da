import re

import pytest

from support import Project
from tfjobs import UsageError
from tfjobs.manifest import load_manifest

READS = """
    import os
    from tfjobs_worker import log
    AT = ""
    log(size=len(open(os.path.join(AT, "a.txt")).read()))
    try:
        open(os.path.join(AT, "b.txt"), "w")
    except OSError:
        log(is_read_only=1)
"""
DRIVE = "/content/drive/My Drive/cats"


def job_at(project, at, *more, **keys):
    project.write("cats/a.txt", "123")
    project.job(READS, data=[{"path": "cats", "at": at}, *more], params={"at": at}, **keys)


def refusal(project):
    return project.run("plan", "--executor", project.executor, expect=2).stderr


@pytest.mark.quick
def test_a_relative_place_needs_no_container_and_counts_towards_identity(project):
    job_at(project, "../input/cats")
    project.launch()
    assert (project.trial().metric_size, project.trial().metric_is_read_only) == (3, 1)
    assert not (project.root.parent / "input").exists()
    project.job(READS, data=[{"path": "cats", "at": "b"}], params={"at": "../input/cats"})
    assert project.plan() == ["data_at changed"]


@pytest.mark.parametrize("isolation", ["container", "fork"])
def test_a_container_sees_data_at_an_absolute_path(on_docker, isolation):
    on_docker.write("cats/a.txt", "123")
    on_docker.write("dogs/a.txt", "12345")
    on_docker.write("train.py", READS)
    on_docker.defaults.update(run="train.py", params={"at": DRIVE}, isolation=isolation)
    on_docker.manifest(
        *({"name": name, "data": [{"path": name, "at": DRIVE}]} for name in ("cats", "dogs"))
    )
    on_docker.launch()
    assert (on_docker.trial("cats").metric_size, on_docker.trial("dogs").metric_size) == (3, 5)
    assert on_docker.trial("cats").metric_is_read_only == 1


def test_a_link_that_would_break_at_the_new_place_is_refused(on_docker):
    job_at(on_docker, DRIVE)
    on_docker.write("elsewhere/b.txt", "")
    (on_docker.root / "cats/b.txt").symlink_to("../elsewhere/b.txt")
    assert "cats/b.txt is a relative link" in refusal(on_docker)


@pytest.mark.quick
def test_an_executor_without_mounts_says_so_unless_the_data_is_there_already(tmp_path):
    project, at = Project(tmp_path / "project"), tmp_path / "content"
    job_at(project, str(at))
    assert f"cannot put 'cats' at {at}" in refusal(project)
    at.symlink_to(project.root / "cats")
    project.launch()
    assert project.trial().metric_size == 3


@pytest.mark.quick
@pytest.mark.parametrize(
    ("at", "more", "message"),
    [
        ("..", [], "would hide"),
        ("train.py", [], "is taken"),
        ("cats/inner", [], "overlaps 'cats'"),
        ("x", [{"path": "cats", "at": "x/y"}], "overlaps 'x/y'"),
        ("x", [{"path": "cats", "to": "y"}], "data[1].to: unknown key"),
        ("x", ["cast"], "data[1]: 'cast' does not exist"),
    ],
)
def test_a_place_that_cannot_be_given_is_refused(project, at, more, message):
    job_at(project, at, *more)
    with pytest.raises(UsageError, match=re.escape(message)):
        load_manifest(project.root / "manifest.json").document.raise_problems()
