"""What git says of a project, in the repositories and environments that people have."""

import os
import shutil
import subprocess

import pytest

from tfjobs.files import git as asking
from tfjobs.files.git import GitState, read_git_state


def git(folder, *words):
    who = [
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.com",
        "-c",
        "protocol.file.allow=always",
    ]
    done = subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "more")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path, needs):
    needs(shutil.which("git"), "git")
    commit(tmp_path / "top", "other.py", "study/träin.py", "study/da[t]a/rows.csv")
    return tmp_path / "top"


def state(top, *copied):
    return read_git_state(top / "study", ["träin.py", *copied], [top / "study/da[t]a"])


def test_only_the_projects_own_code_makes_it_dirty(repository):
    clean = GitState(git(repository, "rev-parse", "HEAD"), False)
    for name in ("other.py", "study/da[t]a/rows.csv", "study/cron.log"):
        (repository / name).write_text("edited")
    index = (repository / ".git/index").read_bytes()
    assert state(repository) == clean
    assert state(repository, "untracked.py").is_dirty
    (repository / "study/träin.py").write_text("edited")
    assert state(repository) == GitState(clean.commit, True)
    assert (repository / ".git/index").read_bytes() == index


def test_a_shallow_clone_a_worktree_and_a_submodule_have_their_commit(repository, tmp_path):
    commit(tmp_path / "library", "tools.py")
    git(repository, "submodule", "add", str(tmp_path / "library"), "study/library")
    clean = GitState(commit(repository), False)
    git(tmp_path, "clone", "--depth=1", repository.as_uri(), "shallow")
    git(repository, "worktree", "add", "--detach", str(tmp_path / "tree"))
    assert state(tmp_path / "shallow") == state(tmp_path / "tree") == clean
    assert state(repository, "library/tools.py") == clean


@pytest.mark.parametrize("env", [{}, {"PATH": "/nowhere", "GIT_DIR": "/nowhere/.git"}])
def test_neither_crons_environment_nor_a_hooks_misleads(repository, monkeypatch, env):
    expected = state(repository)
    monkeypatch.setattr(os, "environ", env)
    assert state(repository) == expected != GitState()


def test_without_a_commit_of_the_project_nothing_is_said(repository, tmp_path):
    (repository / "new").mkdir()
    assert read_git_state(repository / "new", [], []) == GitState()
    (tmp_path / "study").mkdir()
    assert state(tmp_path) == GitState()
    (tmp_path / "study/träin.py").touch()
    git(tmp_path / "study", "init")
    git(tmp_path / "study", "add", ".")
    assert state(tmp_path) == GitState()


def test_a_refusal_or_a_missing_git_is_explained(repository, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, os.devnull)
    refused = state(repository)
    assert refused.commit is None and refused.problem.endswith(f"safe.directory {repository}")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr(asking, "_USUAL_PLACES", ())
    assert "git is not installed" in state(repository).problem
