"""The disk that nightly launches take, with new data each night and `--clean`.

Each night prepares the data and trains on it, and each trial writes a model of 1 MiB.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from tfjobs.commands.launching import launch

PREPARE = "import shutil\nshutil.copytree('raw', 'clean')\n"
TRAIN = """
import os, random
def train(rate):
    with open("model.bin", "wb") as file:
        file.write(os.urandom(2**20))
    return {"accuracy": random.Random(open("inputs/prepare/clean/0.csv").read()).random() * rate}
"""
MANIFEST = {
    "jobs": [
        {"run": "prepare.py", "data": ["raw"]},
        {"run": "train.py:train", "needs": ["prepare"], "grid": {"rate": [0.8, 0.9, 1]}},
    ]
}


def blocks_by_part(results: Path) -> Counter[str]:
    """Returns the KiB on disk of each entry of the folder, counting folders' own blocks too."""
    used: Counter[str] = Counter()
    for path in results.rglob("*"):
        part = path.relative_to(results).parts[0]
        used["tables" if part.endswith(".parquet") else part] += path.lstat().st_blocks // 2
    return used


def main(nights: int, keep: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, rng = Path(folder), random.Random(0)
        (root / "raw").mkdir()
        texts = {"prepare.py": PREPARE, "train.py": TRAIN, "manifest.json": json.dumps(MANIFEST)}
        texts |= {f"module_{n}.py": f"N = {n}" for n in range(30)}
        for name, text in (texts | {f"raw/{n}.csv": "0" for n in range(50)}).items():
            (root / name).write_text(text)
        for night in range(1, nights + 1):
            (root / "raw/0.csv").write_text(str(rng.random()))
            if night % 7 == 0:
                (root / "train.py").write_text(f"{TRAIN}WEEK = {night}")
            options = {"out": root / "results", "executor": "process", "clean": keep}
            began = time.process_time()
            assert launch.run(root / "manifest.json", True, None, False, **options) == 0
            if night % max(nights // 4, 1) == 0 or night == nights:
                used, cpu_s = blocks_by_part(root / "results"), time.process_time() - began
                files = sum(len(names) for _, _, names in os.walk(root / "results"))
                parts = ", ".join(f"{part} {kib:,}" for part, kib in used.most_common(9))
                print(f"night {night}: {used.total():,} KiB in {files} files ({parts})", end="")
                print(f"; the launcher took {cpu_s:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--keep", default="7")
    main(**vars(parser.parse_args()))
