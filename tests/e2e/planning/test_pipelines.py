"""Jobs that need one another, over several launches. No trial here imports TensorFlow."""

import json
import shutil

import pytest

import tfjobs
from support import Project, wait_until

# Scripts have files of their own, and take what varies from `data`, so no test edits code.
PREPARE = """
    import os
    text = open("raw/today.txt").read().strip()
    open("prepared/n.txt" if os.path.isdir("prepared") else "n.txt", "w").write(str(int(text)))
"""
TRAIN = """
    import glob
    def train(rate):
        [path] = glob.glob("inputs/prep*/n.txt") + glob.glob("prepared/n.txt")
        n = int(open(path).read())
        open("model.txt", "w").write(f"{n} at {rate}")
        return {"accuracy": n / rate, "n": n}
"""
PUBLISH = """
    import shutil
    def publish(rate):
        shutil.copy("inputs/train/model.txt", "published")
"""


class Pipeline(Project):
    def __init__(self, root):
        super().__init__(root)
        for name, script in (("prepare", PREPARE), ("train", TRAIN), ("publish", PUBLISH)):
            self.write(f"{name}.py", script)
        self.write("raw/today.txt", "8")
        self.jobs = {
            "prepare": {"run": "prepare.py", "data": ["raw"]},
            "train": {"run": "train.py:train", "needs": ["prepare"], "grid": {"rate": [4, 1]}},
            "publish": {
                "run": "publish.py:publish",
                "needs": [{"job": "train", "take": "best", "values": True}],
                "outputs": ["published"],
            },
        }
        self._seen = set()

    def night(self, raw=None, **options):
        """Launches, and returns the job of each run that began."""
        if raw is not None:
            self.write("raw/today.txt", raw)
        manifest = self.manifest(*({"name": name, **keys} for name, keys in self.jobs.items()))
        tfjobs.launch(manifest, executor="process", quiet=True, **options)
        began = set(self.results.glob("trials/*/run-*")) - self._seen
        self._seen |= began
        return sorted(json.loads((run / "trial.json").read_text())["job"] for run in began)

    @property
    def summary(self):
        return json.loads(max(self.results.glob("launches/*.json")).read_text())

    @property
    def published(self):
        return (self.root / "published" / "model.txt").read_text()


EVERY = ["prepare", "publish", "train", "train"]


@pytest.fixture
def line(tmp_path):
    return Pipeline(tmp_path / "project")


def test_new_data_flows_through_and_a_failure_leaves_no_row_of_yesterday(line):
    line.jobs["train"]["checks"] = [{"metric": "accuracy", "on": "best", "min": 5}]
    assert (line.night(), line.published, line.summary["exit_status"]) == (EVERY, "8 at 1", 0)
    assert line.trial("publish").param_rate == 1
    assert any("publish: it takes train-" in note for note in line.summary["notes"])

    assert line.night("not a number") == ["prepare"]
    table = line.table()
    assert list(table.status) == ["failed", "blocked", "blocked", "blocked"]
    assert table.error[1] == f"it needs prepare, and {table.trial_id[0]} failed"
    assert "metric_accuracy" not in table
    assert [(b["job"], b["trials"]) for b in line.summary["blocked"]] == [
        ("train", 2),
        ("publish", 1),
    ]
    assert "blocked: train (2 trials): it needs prepare" in line.run("status").stdout
    assert line.plan() == ["failed: error", *["waits for prepare"] * 2, "waits for train"]

    assert line.night(" 8 ") == ["prepare"]  # It makes the same file as on the first night.
    assert (set(line.table().status), line.summary["reused"]) == ({"succeeded"}, 3)

    assert (line.night("4"), line.published) == (["prepare", "train", "train"], "8 at 1")
    assert "check failed: accuracy for rate=1 is 4, below" in line.trial("publish").error
    assert (line.night(only="publish"), line.summary["exit_status"]) == ([], 1)

    assert (line.night("9", only="publish"), line.published) == (EVERY, "9 at 1")
    # The models of the first night count again, but their copy in `published` is gone.
    assert (line.night("8"), line.published) == (["publish"], "8 at 1")


def test_each_data_set_has_its_own_best_check_and_baseline(line):
    script = """
        import shutil
        def train(name, rate):
            n = int(open("raw/today.txt").read().split()["ab".index(name)])
            open("model.txt", "w").write(f"{n} at {rate}")
            return {"accuracy": n / rate}
        def publish(name):
            shutil.copy("inputs/train/model.txt", f"published/{name}")
    """
    line.write("train.py", script)
    names, check = {"name": ["a", "b"]}, {"metric": "accuracy", "on": "best", "max_regression": 1}
    train = {"run": "train.py:train", "data": ["raw"], "grid": names | {"rate": [4, 1]}}
    needs = [{"job": "train", "take": "best", "per": ["name"]}]
    publish = {"run": "train.py:publish", "grid": names, "needs": needs, "outputs": ["published"]}
    line.jobs = {"train": train | {"checks": [check]}, "publish": publish}

    def night(raw):
        line.night(raw)
        return [(line.root / "published" / name).read_text() for name in "ab"]

    assert night("9 3") == ["9 at 1", "3 at 1"]
    assert (night("7 4"), line.summary["exit_status"]) == (["9 at 1", "4 at 1"], 1)


def test_only_takes_nothing_from_a_writer_that_failed_or_failed_its_check(line):
    script = """
        def prepare():
            open("prepared/n.txt", "w").write(text := open("raw/today.txt").read())
            return {"n": int(text)}
    """
    line.write("prepare.py", script)
    keys = {"run": "prepare.py:prepare", "checks": [{"metric": "n", "min": 5}]}
    line.jobs = {
        "prepare": line.jobs["prepare"] | keys | {"outputs": ["prepared"]},
        "train": {"run": "train.py:train", "data": ["prepared"], "params": {"rate": 1}},
    }
    for raw, why in (("x", "did not succeed"), ("4", "whose check failed: n is 4")):
        assert (line.night(raw), line.night(only="train")) == (["prepare"], [])
        assert why in line.trial("train").error and line.summary["exit_status"] == 1
    assert (line.night("8", only="prepare"), line.night(only="train")) == (["prepare"], ["train"])


def test_the_history_traces_changed_inputs_to_the_code_or_data_above_them(line):
    line.jobs["train"]["grid"]["rate"] = [1]
    line.night()
    line.write("prepare.py", PREPARE.replace("int(text)", "int(text) // 2"))
    line.night()
    line.night("6")
    line.write("prepare.py", PREPARE)
    line.night("9")
    line.jobs["train"]["grid"]["rate"] = [2]
    line.night()
    [job] = json.loads(line.run("table", "--history", "--only", "publish", "--json").stdout)
    changes = [launch["change"] for launch in job["launches"][1:]]
    assert [change["changed"] for change in changes] == ["code", "data", "code and data", "code"]
    assert changes[0]["code"]["first"] == [
        {"name": "prepare.py", "how": "changed", "detail": "in prepare"}
    ]
    names = [each["name"] for each in changes[1]["data"]["first"]]
    assert names == ["inputs/train/model.txt", "inputs/prepare/n.txt", "raw/today.txt"]


def test_fresh_max_age_and_renames(line):
    line.jobs["train"]["grid"]["rate"] = [0, 1]  # The first fails, in each launch.
    assert (line.night(), line.published, line.summary["exit_status"]) == (EVERY, "8 at 1", 1)
    line.jobs["train"]["grid"]["rate"] = [1]
    line.jobs["release"] = line.jobs.pop("publish")
    assert line.night() == []
    assert (line.night(only="train"), line.trial("release").status) == ([], "succeeded")
    assert line.night(only="train", fresh=True) == ["train"]
    assert line.trial("release").status == "pending"
    line.jobs["prepare"]["max_age"] = "0.001s"
    assert line.night() == ["prepare"]
    assert line.night(fresh=True) == ["prepare", "release", "train"]


def test_a_job_waits_for_the_one_that_writes_its_data(line):
    prepare, train, _ = line.jobs.values()
    del train["needs"]
    line.jobs = {
        "train": train | {"data": ["prepared"]},
        "prepare": prepare | {"outputs": ["prepared"]},
    }
    for raw in ("8", "6"):
        assert line.night(raw, parallel=3) == ["prepare", "train", "train"]
        assert (list(line.table().metric_n[:2]), line.summary["notes"]) == ([int(raw)] * 2, [])
    assert line.night() == []
    assert (line.night("x"), list(line.table().status)) == (
        ["prepare"],
        ["blocked"] * 2 + ["failed"],
    )
    line.night("7")
    shutil.rmtree(line.root / "prepared")
    assert line.plan()[2] == "its output prepared/n.txt was deleted"


def test_what_an_upstream_writes_to_its_outputs_counts_as_given(line):
    line.write(
        "train.py", "from tfjobs_worker import log\nlog(n=int(open('prepared/n.txt').read()))"
    )
    line.jobs = {
        "prepare": line.jobs["prepare"] | {"outputs": ["prepared"]},
        "train": {"run": "train.py", "needs": ["prepare"], "outputs": ["prepared"]},
    }
    nights = [line.night(raw) for raw in ("8", None, "6")]
    assert nights == [["prepare", "train"], [], ["prepare", "train"]]
    assert line.trial("train").metric_n == 6


def test_a_search_waits_begins_again_on_new_inputs_and_has_a_best(line):
    del line.jobs["train"]["grid"]
    space = {"space": {"rate": [4, 1]}, "samples": 2, "metric": "accuracy", "sampler": "random"}
    line.jobs["train"]["search"] = space
    assert line.night("x") == ["prepare"]
    assert [(b["job"], b["trials"]) for b in line.summary["blocked"]] == [
        ("publish", 1),
        ("train", 0),
    ]
    assert (line.night("8"), line.published) == (EVERY, "8 at 1")
    assert (line.night("x"), list(line.table().status)) == (
        ["prepare"],
        ["failed"] + ["blocked"] * 3,
    )
    assert line.night("8") == []
    assert (line.night("9"), line.published, len(line.table())) == (EVERY, "9 at 1", 4)


def test_links_to_data_and_to_inputs_work_further_down(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    project.write("raw/n.txt", "8")
    script = """
        import os
        def prepare():
            os.symlink(os.path.abspath("raw/n.txt"), "linked")
            open("made", "w").write("2")
        def split():
            for name in ("linked", "made"):
                os.symlink(f"inputs/prepare/{name}", name)
        def train():
            return {name: int(open(f"inputs/split/{name}").read()) for name in ("linked", "made")}
    """
    project.write("steps.py", script)
    project.manifest(
        {"name": "prepare", "run": "steps.py:prepare", "data": ["raw"]},
        {"name": "split", "run": "steps.py:split", "needs": ["prepare"]},
        {"name": "train", "run": "steps.py:train", "needs": ["split"]},
    )
    project.launch()
    assert (project.trial("train").metric_linked, project.trial("train").metric_made) == (8, 2)


def test_a_write_into_inputs_past_python_fails_the_trial_and_has_them_made_again(line):
    line.write("train.py", "import os\nos.system('echo 1 >> inputs/prepare/n.txt')")
    line.jobs = {
        "prepare": line.jobs["prepare"],
        "train": {"run": "train.py", "needs": ["prepare"]},
    }
    line.night()
    assert "the files at inputs/prepare were changed" in line.trial("train").error
    assert line.plan() == ["its files were changed or removed", "waits for prepare"]


def test_a_trial_starts_as_soon_as_its_match_is_done_and_a_later_launcher_goes_on(project):
    project.gated(2)
    [gated] = json.loads((project.root / "manifest.json").read_text())["jobs"]
    project.write("use.py", "def use(n):\n    return {'used': n}")
    user = {"run": "use.py:use", "needs": ["train"], "grid": gated["grid"]}
    project.manifest(gated, user, defaults={"resources": {"cpus": 0.5}})
    (project.gate / "open-1").touch()
    launcher = project.start()
    wait_until(lambda: list(project.results.glob("trials/use-*/*/*/outcome.json")))
    launcher.kill()
    launcher.communicate()
    (project.gate / "open").touch()
    wait_until(lambda: len(list(project.results.glob("trials/train-*/*/*/exit.json"))) == 2)
    assert project.plan() == ["done", "done", "new", "done"]
    project.launch()

    assert project.starts() == {0: 1, 1: 1}
    assert list(project.table("history").metric_used.dropna()) == [1, 0]
