"""A trial that runs out of memory or time says how, where, and what to change."""

import re

import pytest

from notebook_files import notebook
from support import Project

OUT_OF_MEMORY = """
import ctypes, multiprocessing, threading, time
from tfjobs_worker import rounds
MIB = 1 << 20
class Agent:
    def __init__(self):
        self.table, self.seen = b"x" * (40 * MIB), {}
    def remember(self, n):
        self.seen[n] = b"x" * (3 * MIB)  # hoard
def at_once():
    time.sleep(0.7)
    return b"x" * (900 * MIB)  # jump
def native():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    while True:
        ctypes.memset(libc.malloc(3 * MIB), 1, 3 * MIB); time.sleep(0.02)  # native
def hoard():
    agent = Agent()
    for n in rounds(1000):
        agent.remember(n)
        time.sleep(0.02)
def train(how):
    if how == "jump": at_once()  # caller
    if how == "native": native()
    if how == "hoard": hoard()
    if how == "refused": bytearray(1 << 60)  # refused
    if how == "child":
        child = multiprocessing.get_context("fork").Process(target=native)
        child.start()
        child.join()
"""

OUT_OF_TIME = """
import itertools, multiprocessing, threading, time
from tfjobs_worker import rounds
def feed(lock):
    lock.acquire()  # feed
def train(how):
    lock = threading.Lock()
    lock.acquire()
    for _ in range(2):
        threading.Thread(target=feed, args=(lock,), daemon=True).start()
    if how == "slow":
        multiprocessing.get_context("fork").Process(target=lambda: time.sleep(99)).start()  # child
    if how == "in_c": sum(itertools.repeat(0))  # in_c
    for n in rounds(1000):
        time.sleep(0.05)
        if how == "stalled" and n == 3:
            threading.Event().wait()  # stalled
"""


def lines_of(script, name):
    marked = (re.search(r"# (\w+)$", line) for line in script.lstrip("\n").splitlines())
    return {mark[1]: f"{name}:{number}" for number, mark in enumerate(marked, 1) if mark}


def test_running_out_of_memory_is_explained(tmp_path, executor):
    project = Project(tmp_path, executor, resources={"cpus": 0.5, "memory": "300MiB"})
    project.write("träin.py", OUT_OF_MEMORY)
    cells = [
        "import time\nkept = []",
        "while True:\n  time.sleep(0.02)\n  kept += [b'x' * 3000000]",
    ]
    project.write("book.ipynb", notebook(*cells))
    ways = ["jump", "native", "hoard", "refused", "child"]
    project.manifest(
        {"name": "script", "run": "träin.py:train", "grid": {"how": ways}, "recycle": "off"},
        {"name": "book", "run": "book.ipynb", "recycle": "off", "repeats": 2},
    )
    done = project.launch(expect=1)

    trials, at = project.table(), lines_of(OUT_OF_MEMORY, "träin.py")
    assert set(trials.cause) == {"out_of_memory"}
    error = trials.query("job == 'script'").set_index("param_how").error
    assert re.search(rf"jumped .* at {at['jump']} .*called from {at['caller']}", error["jump"])
    assert "recycling cannot help" in error["jump"]
    assert re.search(rf"climbed from .* a second.* mostly at {at['native']} ", error["native"])
    assert re.search(rf"by (2\.9|3\.\d) MiB each round.*agent.seen.*{at['hoard']} ", error["hoard"])
    assert "Recycling was off" in error["hoard"]
    assert "table" not in error["hoard"]
    assert re.match(rf"MemoryError.*{at['refused']} ", error["refused"])
    assert "child processes had" in error["child"]
    for text in trials.query("job == 'book'").error:
        assert re.search(r"`kept` .* book.ipynb, cell 2, line 3 ", text)
    assert done.stdout.count("`kept` had come to hold") == 1  # failures that are alike, once


def test_a_timeout_shows_where_each_thread_stood(tmp_path, executor):
    project = Project(tmp_path, executor, resources={"cpus": 0.5}, timeout="4s", recycle="off")
    project.job(OUT_OF_TIME, run="train.py:train", grid={"how": ["in_c", "stalled", "slow"]})
    project.launch(expect=1)

    trials, at = project.table().set_index("param_how"), lines_of(OUT_OF_TIME, "train.py")
    assert set(trials.cause) == {"timeout"}
    for error in trials.error:
        assert f"2 threads stood at {at['feed']} " in error
    in_c, stalled, slow = trials.error[["in_c", "stalled", "slow"]]
    assert re.search(rf"computing. The main thread stood at {at['in_c']} .*in native code", in_c)
    assert re.search(rf"stalled.*waiting.* at {at['stalled']} .*inside wait of threading", stalled)
    assert f"a child process stood at {at['child']} " in slow
    assert re.search(r"still making progress.* of 1,000.*Raise the job's `timeout` by", slow)


def test_a_trial_near_its_limit_is_asked_and_goes_on_unharmed(project):
    project.job(
        """
        import time
        def train():
            kept, total = [], 0
            exec("made = 7")
            for n in range(20):
                kept.append(b"x" * (10 << 20))
                total += n
                time.sleep(0.05)
            return {"total": total, "kept": len(kept), "made": eval("made")}
        """,
        run="train.py:train",
        resources={"memory": "300MiB"},
        recycle="off",
    )
    project.launch()
    assert tuple(project.trial()[["metric_total", "metric_kept", "metric_made"]]) == (190, 20, 7)
    [sightings] = project.results.glob("trials/*/*/*/sightings.jsonl")
    assert 1 < len(sightings.read_text().splitlines()) <= 10


def test_a_leak_within_an_epoch_is_given_per_batch(tmp_path):
    project = Project(tmp_path, isolation="fork", resources={"cpus": 1, "memory": "900MiB"})
    project.job(
        """
        import time, keras, numpy as np
        def batches():
            seen = []
            while True:
                seen.append(np.ones(4 << 20, "uint8"))
                time.sleep(0.02)
                yield np.ones((4, 1)), np.ones((4, 1))
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(batches(), steps_per_epoch=1000, verbose=0)
        """
    )
    project.launch(expect=1)
    error = project.trial().error
    assert float(re.search(r"([\d.]+) MiB each batch", error)[1]) == pytest.approx(4, abs=0.5)
    assert re.search(r"`batches.seen` .* added at train.py:5 .*[Rr]ecycl", error)
