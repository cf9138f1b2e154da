"""Measures what a large project adds to a launch of quick trials."""

import argparse
import os
import random
import shutil
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd
from common import TFJOBS, fresh_project, machine, results_of, spread, timed

SCRIPT = """
from pathlib import Path
from tfjobs_worker import log

N = 0
Path("result.txt").write_text(str(N))
log(score=N)
"""
SUFFIXES = (".png", ".csv", ".txt", ".npy")


def project_of(files: int, mib: int, trials: int, per_folder: int) -> Path:
    manifest = fresh_project(f"project-{files}", SCRIPT, {"grid": {"N": list(range(trials))}})
    rng = random.Random(0)
    for number in range(files):
        path = manifest.parent / "assets" / str(number // per_folder) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(rng.choice(SUFFIXES)).write_bytes(rng.randbytes(mib * 2**20 // files))
    return manifest


def first_launch(manifest: Path, executor: str) -> float:
    """Returns the seconds of a launch that has to read, store and copy the whole project."""
    shutil.rmtree(results_of(manifest), ignore_errors=True)
    os.sync()  # Otherwise it would wait for the writes of the launch before.
    return timed([*TFJOBS, "launch", manifest, "--executor", executor])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--files", type=int, default=9000)
    parser.add_argument("--mib", type=int, default=140)
    parser.add_argument("--per-folder", type=int, default=100)
    parser.add_argument("--executors", nargs="+", default=["docker", "process"])
    args = parser.parse_args()
    projects = {
        name: project_of(files, args.mib, args.trials, args.per_folder)
        for name, files in (("empty", 0), ("large", args.files))
    }
    time.sleep(5)  # A file that was written just now is hashed twice.
    print(machine())
    for executor in args.executors:
        timed([*TFJOBS, "build", projects["empty"], "--executor", executor])
        seconds = defaultdict(list)
        for number in range(args.rounds):
            for name in list(projects)[:: -1 if number % 2 else 1]:
                seconds[name].append(first_launch(projects[name], executor))
        for name, manifest in projects.items():
            trials = pd.read_parquet(results_of(manifest) / "trials.parquet")
            overhead = trials[["setup_s", "teardown_s"]].median().round(3).to_dict()
            print(f"{executor}, {name}: {spread(seconds[name])} s; the median trial: {overhead}")
        ratios = [a / b for a, b in zip(seconds["large"], seconds["empty"], strict=True)]
        print(f"{executor}: the large project takes {spread(ratios, 2)} times as long", flush=True)


if __name__ == "__main__":
    main()
