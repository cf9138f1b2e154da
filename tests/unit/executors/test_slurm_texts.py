"""What is sent to Slurm, and what its answers mean, where the test cluster cannot show it."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tfjobs.executors.base import Runtime
from tfjobs.executors.runner import Task
from tfjobs.executors.slurm.commands import Listed, minutes_in
from tfjobs.executors.slurm.endings import final_state, is_live, termination_of
from tfjobs.executors.slurm.job import job_environment, job_script, sbatch_options
from tfjobs.manifest import Slurm
from tfjobs_worker.protocol import AttemptFiles


@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59))
def test_time_limits_are_read_in_each_form(days, hours, minutes):
    assert minutes_in(f"{days}-{hours:02}:{minutes:02}:00") == days * 1440 + hours * 60 + minutes
    assert minutes_in(f"{hours}:{minutes:02}:00") == hours * 60 + minutes
    assert minutes_in(f"{minutes}:00") == minutes
    assert minutes_in("infinite") is None


def test_options_may_be_written_as_in_a_batch_script():
    given = ["--qos long", "-C", "a100|h100", "--mail-user=a b", "--reservation 'x y'"]
    assert Slurm(options=given).options == [
        *("--qos=long", "-C", "a100|h100", "--mail-user=a b", "--reservation=x y")
    ]


@pytest.mark.parametrize("option", ["--mem=4G", "-c4", "--array 1-9", "-p gpu", "qos=long"])
def test_options_that_would_fight_ours_are_refused(option):
    with pytest.raises(ValidationError, match=r"set it there|remove it|not a flag"):
        Slurm(options=[option])


def test_a_gpu_job_asks_for_cards_and_keeps_secrets_out_of_its_script():
    runtime = Runtime("python3", "tfjobs:gpu", {}, Path("/images/gpu.sif"))
    files, secret = AttemptFiles(Path("/r/100%")), {"TOKEN": "hunter2"}
    task = Task(files, "t", runtime, secret, Path("/r/w"), (), (), 1.5, 2**30, (), True, 2, 3600)
    options = sbatch_options(task, Slurm(account="lab", options=["--gres=gpu:a100:2"]), 60)

    assert {"--cpus-per-task=2", "--mem=1024M", "--time=60", "--account=lab"} <= set(options)
    assert options.index("--gres=gpu:2") < options.index("--gres=gpu:a100:2")
    assert "--output=/r/100%%/slurm.txt" in options
    assert " --nv " in job_script(task)
    assert "export CUDA_VISIBLE_DEVICES=" not in job_script(task)
    assert "hunter2" not in job_script(task) + "".join(options)
    assert job_environment(task)["APPTAINERENV_TOKEN"] == "hunter2"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
            "timeout",
        ),
        ("error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***", "lost"),
        ("error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***", "killed"),
        ("", "lost"),
    ],
)
def test_a_job_that_the_controller_forgot_is_judged_by_its_log(log, cause):
    assert termination_of(final_state([], "7", log), None, log).cause == cause


def test_only_the_job_that_held_the_claim_counts_and_an_unknown_state_is_alive():
    twice = [Listed("8", "COMPLETED", "None"), Listed("7", "OUT_OF_MEMORY", "None")]
    assert termination_of(final_state(twice, "7", ""), 0, "").out_of_memory
    assert is_live(Listed("7", "STAGE_OUT", "None"))
