"""A results folder knows its manifest, wherever either of them is moved."""

import json
import shutil

import pytest

import tfjobs


def write(project, file, n, name="study"):
    job = {"run": "train.py:train", "params": {"n": n}}
    return project.write(file, json.dumps({"name": name, "jobs": [job]}))


def launch(manifest, **options):
    return list(tfjobs.launch(manifest, executor="process", quiet=True, **options).trials.param_n)


def shown(manifest):
    return list(tfjobs.load(manifest).trials.param_n)


@pytest.fixture
def pair(project):
    project.write("train.py", "def train(n): return {'accuracy': n}")
    project.results = project.root / "tfjobs-results" / "study"
    a, b = write(project, "a.json", 1), write(project, "b.json", 2)
    launch(a)
    return a, b


@pytest.mark.parametrize("stamped", [True, False], ids=["new folder", "older folder"])
def test_a_second_manifest_of_the_same_name_is_refused(project, pair, stamped):
    a, b = pair
    if not stamped:
        (project.results / "tfjobs.json").write_text('{"format": 1}')
    for attempt in (launch, shown):
        with pytest.raises(tfjobs.UsageError, match=r"results of .*a\.json"):
            attempt(b)
    assert shown(a) == [1]


def test_no_command_takes_one_manifest_for_the_other(project, pair):
    for command in ("best", "plan", "cron", "clean"):
        assert "a.json" in project.run(command, "b.json", expect=2).stderr
    project.run("status", "b.json", "--out", project.results, expect=2)
    write(project, "manifest.json", 3)
    project.run("status", "--out", project.results)


def test_out_takes_a_folder_over_and_says_so(project, pair):
    a, b = pair
    done = project.run("launch", b, "--executor=process", "--out", project.results)
    assert f"held the results of {a}" in done.stdout
    assert shown(b) == [2]
    with pytest.raises(tfjobs.UsageError, match=r"results of .*b\.json"):
        shown(a)


def test_a_folder_is_free_once_its_manifest_has_another_name(project, pair):
    a, b = pair
    write(project, "a.json", 1, name="other")
    with pytest.raises(tfjobs.UsageError):
        shown(b)
    assert (launch(b), launch(a), shown(b)) == ([2], [1], [2])


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_project_can_be_moved_or_copied(project, pair, tmp_path, how):
    there = tmp_path / "there"
    how(project.root, there)
    with pytest.raises(tfjobs.UsageError):
        launch(there / "b.json")
    assert launch(there / "a.json") == [1]
    assert len(tfjobs.load(there / "a.json").history) == 1


def test_the_manifest_can_be_renamed_and_the_folder_moved(project, pair, tmp_path):
    a, b = pair
    c = a.rename(a.with_name("c.json"))
    with pytest.raises(tfjobs.UsageError, match=r"results of .*c\.json"):
        shown(b)
    assert shown(c) == launch(c) == [1]
    d = write(project, c.rename(c.with_name("d.json")).name, 4)  # renamed and edited at once
    assert launch(d) == [4]
    moved = project.results.rename(tmp_path / "moved")
    assert launch(d, out=moved) == shown(moved) == [4]
    assert len(tfjobs.load(moved).history) == 2
