"""Trials never report each other's files, and what they leave behind lasts."""

import os
import shutil
import tempfile

import pytest

SAVES_AND_LOADS = """
    import os, time
    from tfjobs_worker import log
    LR = 0.1
    for _ in range(2):
        open(PATH + ".new", "w").write(str(LR))
        os.replace(PATH + ".new", PATH)
        time.sleep(0.5)
    log(accuracy=float(open(PATH).read()))
"""


@pytest.mark.parametrize("env", [{}, {"TFJOBS_TRACK_READS": "0"}], ids=["tracked", "untracked"])
@pytest.mark.parametrize("place", ["outputs", "tmp"])
def test_trials_that_write_one_path_each_read_their_own_file(small, place, env):
    scratch = tempfile.mktemp(dir="/tmp")
    path = "models/best.txt" if place == "outputs" else scratch
    script = SAVES_AND_LOADS.replace("PATH", repr(path))
    small.job(
        script, grid={"lr": [0.1, 0.9, 0.3]}, outputs=["models"], env=env, resources={"cpus": 0.5}
    )
    output = small.launch().output
    assert list(small.table().metric_accuracy) == list(small.table().param_lr)
    assert ("take turns" in output) == ((place, small.executor) != ("tmp", "docker"))
    assert os.listdir(small.root / "models") == ["best.txt"] * (place == "outputs")
    assert small.reasons() == {}
    if os.path.exists(scratch):
        os.remove(scratch)


def test_a_trial_does_not_resume_from_another_trials_file(small):
    scratch = tempfile.mktemp(dir="/tmp")
    script = """
        import os
        LR = 0.1
        if not os.path.exists({0!r}):
            open({0!r}, "w").write(str(LR))
        log(accuracy=float(open({0!r}).read()))
    """
    appends = """
        import os
        LR = 0.1
        if not os.path.exists("models/all.csv"):
            open("models/all.csv", "w").write("lr\\n")
        open("models/all.csv", "a").write(f"{LR}\\n")
        log(lines=len(open("models/all.csv").readlines()))
    """
    small.defaults |= {"grid": {"lr": [0.1, 0.9]}, "outputs": ["models"]}
    small.jobs({"out": script.format("models/m"), "tmp": script.format(scratch), "log": appends})
    small.launch("--parallel", "1", expect=1)
    out, tmp, log = (small.table().query(f"job == '{job}'") for job in ("out", "tmp", "log"))
    assert list(out.status) == ["succeeded", "failed"]
    assert "reads models/m, which another trial of this job has written" in out.error.iloc[1]
    assert list(tmp.metric_accuracy) == [0.1, 0.9]
    assert list(log.metric_lines) == [2, 3]
    assert small.reasons().keys() == {"out"}
    if os.path.exists(scratch):
        os.remove(scratch)


def test_a_trial_runs_again_once_its_outputs_are_deleted_or_overwritten(small):
    script = """
        import os
        N = 1
        os.makedirs(f"prep/.{N}")
        open(f"prep/.{N}/own", "w").write("x")
        os.system(f"rm -rf prep/{N}")
        os.rename(f"prep/.{N}", f"prep/{N}")
        open("prep/rows.txt", "w").write(str(N))
    """

    def launch_with(*values, **options):
        small.jobs(
            {"prepare": script, "train": "log(rows=int(open('prep/rows.txt').read()))"},
            {"prepare": {"grid": {"n": values}, "outputs": ["prep"]}, "train": {"data": ["prep"]}},
        )
        small.launch("--parallel", "1", *options.get("flags", ()))
        return (small.root / "prep/rows.txt").read_text()

    assert launch_with(10) == "10"
    assert launch_with(2000, flags=["--out", small.root.parent / "other"]) == "2000"
    assert (launch_with(10), small.trial("train").metric_rows) == ("10", 10)
    assert (launch_with(10, 20), small.reasons()) == ("20", {})
    assert launch_with(10) == "10"
    (small.root / "prep/rows.txt").touch()
    assert small.reasons() == {}
    shutil.rmtree(small.root / "prep/10")
    assert small.reasons()["prepare"] == "its output prep/10/own was deleted"


def test_another_jobs_outputs_are_not_read_without_waiting_for_it(small):
    small.write("prep/rows.txt", "last night's")
    scripts = {"prepare": "open('prep/rows.txt', 'w')", "train": "open('prep/rows.txt')"}
    small.jobs(scripts, {"prepare": {"outputs": ["prep"]}})
    small.launch(expect=1)
    assert '"data": ["prep"]' in small.trial("train").error


def test_the_outputs_of_a_job_that_nothing_needs_are_made_again(small):
    small.jobs(
        {"train": "open('models/m', 'w').write('model')"}, {"train": {"outputs": ["models"]}}
    )
    for _ in range(3):  # The last of these repeats the answer of the one before.
        small.launch()
    shutil.rmtree(small.root / "models")
    small.launch()
    assert (small.root / "models/m").read_text() == "model"


def test_links_among_results_survive_clean_and_a_move(small):
    small.jobs(
        {
            "a": "open('model', 'w').write('precious')",
            "b": "import os; os.symlink('inputs/a/model', 'model')",
            "c": "import os; os.symlink(os.path.abspath('inputs/b/model'), 'model')",
        },
        {"b": {"needs": ["a"]}, "c": {"needs": ["b"]}},
    )
    small.launch()
    small.launch("--fresh", "--only", "a", "--only", "b")
    small.launch()
    small.run("clean", "--yes")
    small.move_to(small.root.with_name("moved"))
    assert small.reasons() == {}
    assert (small.files("c") / "model").read_text() == "precious"
