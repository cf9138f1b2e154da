"""Measures what a large ignored folder adds to a launch, and how often large `data` is read."""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil
from common import TFJOBS, fresh_project, machine, spread, timed
from project import SCRIPT, first_launch

GIB = 2**30
READS_ALL = """
import os
from tfjobs_worker import log

files = (f"{top}/{name}" for top, _, names in os.walk("big") for name in names)
log(size=sum(len(open(path, "rb").read()) for path in files))
"""


def fill(folder: Path, files: int, size: int) -> None:
    for number in range(files):
        path = folder / str(number // 1000) / f"{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size // files))


def read_by_the_launcher(manifest: Path, *options: str) -> tuple[float, float]:
    """Returns the seconds of a launch, and the GiB that it and its children have read."""
    began, command = time.perf_counter(), [*TFJOBS, "launch", manifest, "-q", *options]
    before = psutil.Process().io_counters().read_chars
    subprocess.run(command, check=True)
    return time.perf_counter() - began, (psutil.Process().io_counters().read_chars - before) / GIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--gib", type=float, default=5)
    parser.add_argument("--executors", nargs="+", default=["docker", "process"])
    args = parser.parse_args()
    job = {"grid": {"N": list(range(4))}}
    without, large = (fresh_project(name, SCRIPT, job) for name in ("not-ignored", "ignored"))
    (large.parent / ".gitignore").write_text("big/\n")
    fill(large.parent / "big", args.files, int(args.gib * GIB))
    print(machine())
    for executor in args.executors:
        timed([*TFJOBS, "build", without, "--executor", executor])
        added = [
            first_launch(large, executor) - first_launch(without, executor)
            for _ in range(args.rounds)
        ]
        print(f"{executor}: an ignored folder that no trial reads adds {spread(added, 2)} s")

    (large.parent / "train.py").write_text(READS_ALL)
    large.write_text(json.dumps({"name": "bench", "jobs": [{"run": "train.py"}]}))
    print(f"a trial that reads all of it, ignored: {first_launch(large, 'process'):.1f} s")

    (large.parent / "train.py").write_text(SCRIPT)
    large.write_text(
        json.dumps({"name": "data", "jobs": [{"run": "train.py", "data": ["big"], **job}]})
    )
    for name, options in (("first", []), ("second", []), ("--fresh", ["--fresh"])):
        seconds, gib = read_by_the_launcher(large, "--executor", "process", *options)
        print(f"as data, the {name} launch: {seconds:.1f} s, {gib:.2f} GiB read")
    (large.parent / "train.py").write_text(f"N = 0\n{READS_ALL}")
    seconds, _ = read_by_the_launcher(
        large, "--executor", "process", "--out", f"{large.parent}-out"
    )
    print(f"four trials that read all of it, as data: {seconds:.1f} s")
    shutil.rmtree(f"{large.parent}-out")
    shutil.rmtree(large.parent)


if __name__ == "__main__":
    main()
