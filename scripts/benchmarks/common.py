"""Helpers that the benchmarks share."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median, stdev

from scipy.stats import t as students_t

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# The environments of the tools that tfjobs is compared with are kept here.
WORK = Path(tempfile.gettempdir(), "tfjobs-bench")
TFJOBS = [sys.executable, "-m", "tfjobs"]


def timed(command: Sequence[object], **options) -> tuple[float, str]:
    """Runs a command, and returns the seconds it took and what it printed."""
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return time.perf_counter() - began, done.stdout


def fresh_project(name: str, script: Path | str, job: dict, **top) -> Path:
    """Returns the manifest of a project with no results yet."""
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(script.read_text() if isinstance(script, Path) else script)
    manifest = {"name": "bench", **top, "jobs": [{"run": "train.py", **job}]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder / "manifest.json"


def results_of(manifest: Path) -> Path:
    return manifest.parent / "tfjobs-results" / "bench"


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def interval(values: Sequence[float], digits: int = 1) -> str:
    """Returns the mean, and its 95% confidence interval."""
    middle, error = mean(values), stdev(values) / len(values) ** 0.5
    margin = students_t.ppf(0.975, len(values) - 1) * error
    return f"{middle:.{digits}f} ({middle - margin:.{digits}f} to {middle + margin:.{digits}f})"


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2] for line in lines if "model name" in line), "").strip()
    return f"{len(os.sched_getaffinity(0))} cores of {model}"
