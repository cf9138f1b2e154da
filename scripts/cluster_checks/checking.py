"""What the checks on the test cluster share."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from kubernetes_cluster import NEEDED, cluster_state, put_the_image_on_the_node
from support import Project


def new_folder(given: Path | None) -> Path:
    if not cluster_state():
        sys.exit(f"this needs {NEEDED}")
    put_the_image_on_the_node()
    folder = Path(tempfile.mkdtemp(prefix="tfjobs-check-", dir=given))
    print(f"working in {folder}", flush=True)
    return folder


def launch_in_background(project: Project, *arguments: str) -> subprocess.Popen[bytes]:
    """Adds its output to `launch.log`, beside the project."""
    command = [*project.command, "launch", "manifest.json", "--executor", project.executor]
    with (project.root.parent / "launch.log").open("ab") as log:
        return subprocess.Popen([*command, *arguments], cwd=project.root, stdout=log, stderr=log)


def numbers_in(results: Path) -> list[pd.DataFrame]:
    """Returns the statuses, values and final metrics, and every recorded metric."""
    trials = pd.read_parquet(results / "trials.parquet")
    metrics = pd.read_parquet(results / "metrics.parquet")
    assert len(trials) and len(metrics)
    return [
        trials.filter(regex="^(trial_id|status|seed|param_|metric_)"),
        metrics.drop(columns="time"),
    ]


def has_the_same_numbers(one: Path, other: Path) -> bool:
    return all(map(pd.DataFrame.equals, numbers_in(one), numbers_in(other)))


def conclude(checks: Mapping[str, bool]) -> None:
    for claim, holds in checks.items():
        print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    sys.exit(0 if all(checks.values()) else 1)
