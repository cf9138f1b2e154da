"""The GPU path as far as it goes without a card: NVML and the card are fakes, the rest is real."""

import functools
import os
import subprocess

import pytest

from support import wait_until

NVML = """
from types import SimpleNamespace
class NVMLError(Exception): pass
class NVMLError_NotSupported(NVMLError): pass
def nvmlInit(): pass
def nvmlDeviceGetCount(): return 3
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetUUID(handle): return f"GPU-{handle}"
def nvmlDeviceGetMemoryInfo(handle):
    if handle == 1: raise NVMLError_NotSupported  # as a card with unified memory does
    return SimpleNamespace(total=16 << 30)
"""
# Has TensorFlow list a card. It can be configured, though nothing can run on it.
CARD = """
import sys
from tfjobs_worker.integrations.imports import after_import
def add_a_card(module):
    discover = module.Context._initialize_physical_devices
    def discover_one_more(context, *args, **kwargs):
        if context._physical_devices is None:
            discover(context, *args, **kwargs)
            card = module.PhysicalDevice("/physical_device:GPU:0", "GPU")
            context._physical_devices.append(card)
            context._visible_device_list.append(card)
            context._memory_growth_map[card] = None
    module.Context._initialize_physical_devices = discover_one_more
after_import("tensorflow.python.eager.context", add_a_card)
"""


@pytest.fixture
def with_cards(tmp_path):
    """The launcher's environment on a machine with three cards and TensorFlow's CUDA build."""
    fakes = tmp_path / "fakes"
    for name in ("tensorflow", "nvidia_cudnn_cu12"):
        (fakes / f"{name}-2.22.0.dist-info").mkdir(parents=True)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.22.0\n"
        (fakes / f"{name}-2.22.0.dist-info" / "METADATA").write_text(metadata)
    (fakes / "pynvml.py").write_text(NVML)
    return {**os.environ, "PYTHONPATH": str(fakes), "CUDA_VISIBLE_DEVICES": "2,0"}


def test_trials_get_visible_cards_by_id_and_a_larger_share_when_theirs_runs_out(
    project, with_cards
):
    project.write("card.py", CARD)
    project.write(
        "train.py",
        """
        import card, os
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        import tensorflow as tf
        from tensorflow.python.eager.context import context
        def train(needs):
            [gpu] = tf.config.list_physical_devices("GPU")
            was_growing = tf.config.experimental.get_memory_growth(gpu)
            tf.config.experimental.set_memory_growth(gpu, True)
            greedy = tf.config.LogicalDeviceConfiguration(memory_limit=16_000)
            tf.config.set_logical_device_configuration(gpu, [greedy])
            [cap] = context().config.gpu_options.experimental.virtual_devices[0].memory_limit_mb
            options = tf.compat.v1.GPUOptions(per_process_gpu_memory_fraction=1)
            session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(gpu_options=options))
            assert session._config.gpu_options == context().config.gpu_options or was_growing
            if cap < needs:
                raise tf.errors.ResourceExhaustedError(None, None, "OOM by allocator GPU_0_bfc")
            return {"cap": cap, "card": os.environ["CUDA_VISIBLE_DEVICES"], "grows": was_growing}
        """,
    )
    project.defaults = {"run": "train.py:train"}
    project.manifest(
        {"name": "quarter", "params": {"needs": 0}, "resources": {"gpus": 0.25}},
        {"name": "whole", "params": {"needs": 0}, "resources": {"gpus": 1}},
        {"name": "grows", "params": {"needs": 6000}, "resources": {"gpus": 0.25}},
        {"name": "never", "params": {"needs": 99_000}, "resources": {"gpus": 0.5}},
    )
    done = project.launch(env=with_cards, expect=1)

    quarter, whole, grows, never = map(project.trial, ("quarter", "whole", "grows", "never"))
    assert (quarter.metric_card, whole.metric_card) == ("GPU-2", "GPU-0")
    assert 3000 < quarter.metric_cap < 4096
    assert whole.metric_grows
    assert (grows.status, grows.attempts, grows.gpus) == ("succeeded", 2, 0.5)
    assert (never.cause, never.attempts, never.gpus) == ("gpu_out_of_memory", 2, 1)
    assert "trying again with 0.5 of a card" in done.stdout


@pytest.mark.parametrize("isolation", ["container", "fork"])
def test_a_trial_that_sees_no_card_fails_instead_of_using_the_cpu(project, with_cards, isolation):
    script = "import keras\nopen('trained', 'w')"
    project.job(script, resources={"gpus": 1}, isolation=isolation)
    project.launch(env=with_cards, expect=1)

    assert "TensorFlow sees 0 cards" in project.trial().error
    assert not (project.files() / "trained").exists()


def test_a_fork_parent_leaves_cuda_for_its_children_to_start(project):
    project.job(
        """
        from tensorflow.python.eager.context import context
        def train():
            return {"untouched": context()._physical_devices is None}
        """,
        run="train.py:train",
        isolation="fork",
    )
    project.launch()
    assert project.trial().metric_untouched


def test_impossible_shares_are_refused(project, with_cards):
    for gpus, fix in ((0.01, "larger share"), (1.5, "whole number"), (3, "has 2")):
        project.job("", resources={"gpus": gpus})
        assert fix in project.launch(env=with_cards, expect=2).stderr


def test_doctor_explains_a_missing_driver_and_a_missing_toolkit(project, with_cards, engine):
    no_toolkit = {**with_cards, "PATH": "/nowhere"}
    assert "NVIDIA Container Toolkit" in project.run("doctor", env=no_toolkit).stdout
    hidden = {**with_cards, "CUDA_VISIBLE_DEVICES": ""}
    assert "hides all 3" in project.run("doctor", env=hidden).stdout
    with open(f"{with_cards['PYTHONPATH']}/pynvml.py", "a") as nvml:
        nvml.write("def nvmlInit(): raise NVMLError('Driver Not Loaded')")
    assert "(Driver Not Loaded); a job with" in project.run("doctor", env=with_cards).stdout


def test_debug_during_a_launch_takes_the_idle_card_or_else_the_cpu(project, with_cards):
    script = """
        import os, sys, time
        print("\\x1b[1mcard", os.environ["CUDA_VISIBLE_DEVICES"], end="\\x1b[0m")
        while sys.orig_argv[-2] != "debug" and not os.listdir("gate"):
            time.sleep(0.02)
    """
    project.job(script, outputs=["gate"], resources={"gpus": 1})
    command = [*project.command, "launch", "--executor", "process"]
    with subprocess.Popen(command, cwd=project.root, env=with_cards, stdout=subprocess.DEVNULL):
        try:
            logs = functools.partial(project.results.glob, "trials/*/*/*/log.txt")
            wait_until(lambda: any(log.read_text().endswith("[0m") for log in logs()))
            busy = project.run("logs", "train").stdout  # A pipe gets it without its colours.
            idle = project.run("debug", "train", env=with_cards).stdout
        finally:
            (project.gate / "open").touch()
    assert {busy, idle[4:-4]} == {"card GPU-0", "card GPU-2"}
    done = project.run("debug", "train", env={**with_cards, "CUDA_VISIBLE_DEVICES": ""})
    assert "so it runs on the CPU" in done.stderr
