"""Measures how the launcher's time, memory and processor use grow with trials and metric rows."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from common import TFJOBS, fresh_project, machine, results_of

TRIVIAL = "def train(n):\n    return {'n': n}\n"
CHATTY = """
from tfjobs_worker import log
def train(n):
    for epoch in range(10_000):
        log(epoch=epoch, **{f"m{i}": n + epoch / (i + 1) for i in range(50)})
"""
BUSY = """
import keras, numpy as np
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(np.random.rand(4096, 64), np.random.rand(4096), epochs=100_000, verbose=2)
"""


def measured(*arguments: object) -> tuple[float, float]:
    """Runs tfjobs, and returns the seconds it took and its peak resident memory in MiB."""
    began = time.perf_counter()
    launcher = subprocess.Popen([*TFJOBS, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(launcher.pid, 0)
    if status:
        sys.exit(f"tfjobs {arguments} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def grid_project(name: str, script: str, trials: int, isolation: str) -> Path:
    job = {"run": "train.py:train", "grid": {"n": list(range(trials))}, "isolation": isolation}
    manifest = fresh_project(name, script, job)
    measured("build", manifest, "--executor=docker")
    return manifest


def growth(sizes: list[int]) -> None:
    found = []
    for trials in sizes:
        manifest = grid_project(f"scale-{trials}", TRIVIAL, trials, "fork")
        launch = ("launch", manifest, "--executor=docker")
        steps = {"plan": ("plan", manifest), "launch": launch, "collect": ("collect", manifest)}
        found.append({name: measured(*arguments) for name, arguments in steps.items()})
    print(f"| command | {sizes[0]:,} trials | {sizes[1]:,} trials | growth | peak MiB |")
    print("|---|---|---|---|---|")
    for name, (few, _) in found[0].items():
        many, peak = found[1][name]
        print(
            f"| {name} | {few:.1f} s | {many:.1f} s | {many / few:.1f}x | {peak:.0f} |", flush=True
        )


def many_rows() -> None:
    manifest = grid_project("rows", CHATTY, 20, "container")
    _, launching = measured("launch", manifest, "--executor=docker")
    seconds, collecting = measured("collect", manifest)
    rows = pq.read_metadata(results_of(manifest) / "metrics.parquet").num_rows
    print(
        f"{rows:,} rows: launch {launching:.0f} MiB; collect {collecting:.0f} MiB, {seconds:.1f} s"
    )


def while_trials_train(isolation: str, seconds: int = 15) -> None:
    manifest = fresh_project("busy", BUSY, {"repeats": 2, "isolation": isolation})
    terminal, its_end = os.openpty()  # With a terminal, the cost of the live display counts too.
    os.set_blocking(terminal, False)
    command = [*TFJOBS, "launch", str(manifest), "--executor=docker"]
    with subprocess.Popen(command, stdout=its_end, env={**os.environ, "TERM": "xterm"}) as launcher:
        time.sleep(8)
        share = psutil.Process(launcher.pid).cpu_percent(seconds)
        os.read(terminal, 1 << 20)
        launcher.terminate()
    print(f"while trials train under {isolation} isolation: {share:.1f}% of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs=2, default=[1000, 10_000])
    args = parser.parse_args()
    print(machine())
    growth(args.trials)
    many_rows()
    for isolation in ("container", "fork"):
        while_trials_train(isolation)


if __name__ == "__main__":
    main()
