"""A job that can only fail stops early, and shows where the user's own code failed."""

import json

from support import Project


def test_a_typo_stops_the_job_and_blocks_what_needs_it(tmp_path):
    project = Project(tmp_path)
    project.write("lib.py", "def build(rate):\n    return rate * lerning_rate")
    project.write("train.py", "import lib\nRATE = 1\nlib.build(RATE)")
    project.write("publish.py", "")
    publish = {"run": "publish.py", "needs": [{"job": "train", "take": "all"}]}
    project.manifest({"run": "train.py", "grid": {"rate": [1, 2, 3, 4]}}, publish)
    said = project.launch("--parallel", 1, "--quiet", expect=1).stdout

    assert list(project.table().status) == ["failed"] * 3 + ["pending", "blocked"]
    frames = ["train.py:3: lib.build(", "lib.py:2 in build: return rate * lerning_rate"]
    assert all(f"\n    at {frame}" in said for frame in frames)
    assert "would fail in the same way. --keep-going runs" in said
    project.launch("--keep-going", expect=1)
    assert list(project.table().status) == ["failed"] * 4 + ["blocked"]


def test_a_sweep_whose_first_settings_are_bad_runs_on(project):
    project.write("good.json", "1")
    script = "import json\nDATA = 'x'\nN = 0\nprint(N, json.loads(open(DATA).read()))"
    cases = [*({"data": "gone.json", "n": n} for n in range(3)), {"data": "bad.json"}]
    project.write("bad.json", "{")
    project.job(script, cases=[*cases, {"data": "good.json"}])
    summary = json.loads(project.launch("--parallel", 1, "--json", expect=1).stdout)
    assert (summary["counts"]["failed"], summary["counts"]["succeeded"]) == (4, 1)
    [frame] = summary["failures"][-1]["frames"]  # Those within json are left out.
    assert frame.startswith("train.py:4: print(")
