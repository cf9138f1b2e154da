"""What capture, sampling and checkpoints cost a two-minute fit.

The same script runs under tfjobs and bare, in the same image with one core each, at the same
time. They swap cores every second, so that both meet the same noise. Each times its own `fit`.
"""

import argparse
import os
import re
import subprocess
import threading
from contextlib import suppress

import psutil
from common import TFJOBS, fresh_project, machine, results_of, spread, timed

SCRIPT = """
import time
import keras, numpy as np
x, y = np.random.rand(20_000, 784).astype("float32"), np.random.randint(10, size=20_000)
hidden = [keras.layers.Dense(512, activation="relu") for _ in range(2)]
model = keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
began = time.perf_counter()
model.fit(x, y, batch_size=128, epochs={epochs}, validation_split=0.1, verbose=2)
print("fit took", time.perf_counter() - began)
"""
THREADS = ("TF_NUM_INTRAOP_THREADS=1", "TF_NUM_INTEROP_THREADS=2", "OMP_NUM_THREADS=1")


def fit_seconds(printed: str) -> float:
    return float(re.findall(r"fit took (\S+)", printed)[0])


def swap_cores(sides: tuple[str, str], done: threading.Event) -> None:
    """A side is the processes whose command has that text in it."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    while not done.wait(1):
        cores.reverse()
        for process in psutil.process_iter(["cmdline"]):
            command = " ".join(process.info["cmdline"] or ())
            for side, core in zip(sides, cores, strict=True):
                with suppress(psutil.Error, OSError):
                    for thread in process.threads() if side in command else ():
                        os.sched_setaffinity(thread.id, {core})


def one_pair(epochs: int) -> tuple[float, float]:
    job = {"resources": {"cpus": 1, "memory": "2GiB"}}
    manifest = fresh_project("overhead", SCRIPT.format(epochs=epochs), job)
    image = timed([*TFJOBS, "build", manifest, "--executor=docker"])[1].split()[-1]
    bare = [
        "docker",
        "run",
        "--rm",
        "--cpus=1",
        "--memory=2g",
        f"-v{manifest.parent}:/bench-bare:ro",
    ]
    bare += [*(f"-e{setting}" for setting in THREADS), image, "python", "/bench-bare/train.py"]
    with subprocess.Popen(
        bare, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as peer:
        sides, done = (f"run {results_of(manifest)}", f"python {bare[-1]}"), threading.Event()
        threading.Thread(target=swap_cores, args=(sides, done), daemon=True).start()
        timed([*TFJOBS, "launch", manifest, "--executor=docker"])
        without = fit_seconds(peer.communicate()[0])
        done.set()
    [log] = results_of(manifest).glob("trials/*/*/*/log.txt")
    return fit_seconds(log.read_text()), without


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    epochs = round(120 * 8 / one_pair(8)[1] * 1.2)  # the first epoch is slower than the rest
    costs = []
    for _ in range(args.rounds):
        ours, bare = one_pair(epochs)
        costs.append(100 * (ours / bare - 1))
        print(f"{epochs} epochs: {ours:.1f} s under tfjobs, {bare:.1f} s bare", flush=True)
    print(f"{machine()}: the cost is {spread(costs)} percent")


if __name__ == "__main__":
    main()
