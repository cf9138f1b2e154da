"""Runs the dropout study on each named engine, and compares its rows with the unnamed engine's.

eval "$(scripts/test-engine start)"
python scripts/compare_engines.py podman podman-rootless docker-26 docker-rootless
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
STUDY = ROOT / "jobs" / "examples" / "dropout_study" / "manifest.json"
ENGINE = ROOT / "scripts" / "test-engine"
TFJOBS = [sys.executable, "-m", "tfjobs"]
# All that a trial computed, and nothing that depends on the clock or on memory.
COMPARED = {
    "trials": r"^(trial_id|seed|status|attempts|image|allocator|(param|metric|used)_.*)$",
    "metrics": r"^(trial_id|call|phase|epoch|name|value)$",
}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def rows(results: Path, table: str) -> pd.DataFrame:
    chosen = pd.read_parquet(results / f"{table}.parquet").filter(regex=COMPARED[table])
    return chosen.sort_values(list(chosen.columns), ignore_index=True)


def copy_images(name: str, image: str) -> None:
    """The study's image is found only beside the one that it is built on."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").touch()
        Path(folder, "manifest.json").write_text('{"jobs": [{"run": "train.py"}]}')
        plain = output_of(*TFJOBS, "build", Path(folder, "manifest.json")).split()[-1]
    output_of(ENGINE, "load", name, plain, image)


def compare(name: str, reference: Path, folder: Path) -> None:
    output_of(ENGINE, "start", name)
    copy_images(name, rows(reference, "trials").image[0])
    as_its_user = (ENGINE, "run", name)
    user = int(output_of(*as_its_user, "id", "-u"))
    shutil.chown(folder, user)
    results = folder / "results"
    output_of(*as_its_user, *TFJOBS, "launch", STUDY, "--out", results)

    for table in COMPARED:
        pd.testing.assert_frame_equal(
            rows(results, table), rows(reference, table), check_exact=True
        )
    assert {path.lstat().st_uid for path in results.rglob("*")} == {user}
    label = f"label=tfjobs.results={results}"
    assert not output_of(*as_its_user, "docker", "ps", "--all", "--quiet", "--filter", label)
    counts = ", ".join(f"{len(rows(results, table))} rows of {table}" for table in COMPARED)
    print(f"{name}: the same {counts}; every file is its user's; no container is left", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--reference", type=Path, help="the study's results, if it has run already")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reference = options.reference or Path(scratch, "results")
        if not options.reference:
            output_of(*TFJOBS, "launch", STUDY, "--out", reference)
        for name in options.names:
            with tempfile.TemporaryDirectory() as folder:
                compare(name, reference, Path(folder))


if __name__ == "__main__":
    main()
