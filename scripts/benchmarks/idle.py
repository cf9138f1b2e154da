"""Compares a launch that has nothing to do, `status` and `plan` with those of an earlier commit.

Each version has a results folder of its own. It really launches the whole manifest, and is stopped
after some trials. Their run folders are then copied for the rest of its plan, under the other
trials' ids and values. The folders are kept for the next time.
"""

import argparse
import compileall
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from common import ROOT, TFJOBS, WORK, fresh_project, machine, results_of, spread, timed

SCRIPT = "def train(n):\n    return {'n': n}\n"
REAL, ADDED = 20, 4


@dataclass(frozen=True)
class Version:
    name: str
    source: Path
    trials: int

    @property
    def project(self) -> str:
        return f"idle-{self.name}-{self.trials}"

    @property
    def manifest(self) -> Path:
        return WORK / self.project / "manifest.json"

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": f"{self.source / 'runner'}:{self.source / 'jobs'}"}

    def command(self, name: str) -> list[str]:
        return [*TFJOBS, name, str(self.manifest), *["--executor=process"] * (name != "status")]

    def runs(self) -> set[Path]:
        return set(results_of(self.manifest).glob("trials/*/run-*/attempt-*"))


def checked_out(commit: str) -> Path:
    folder = WORK / f"source-{commit}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            sys.exit(archive.stderr.decode())
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


def make_folder(version: Version) -> None:
    job = {"run": "train.py:train", "grid": {"n": list(range(version.trials))}, "isolation": "fork"}
    results = results_of(fresh_project(version.project, SCRIPT, job))
    options = {"env": version.environment, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(version.command("launch"), **options) as launcher:
        while len(list(results.glob("trials/*/*/*/outcome.json"))) < REAL:
            if launcher.poll() is not None:
                sys.exit(f"the launch of {version.manifest} ended early")
            time.sleep(0.2)
        launcher.send_signal(signal.SIGINT)
    real = {}
    for folder in list((results / "trials").iterdir()):
        outcome = folder / "run-1" / "attempt-1" / "outcome.json"
        if outcome.exists() and json.loads(outcome.read_text())["verdict"] == "succeeded":
            real[folder.name] = folder
        else:
            shutil.rmtree(folder)
    originals = list(real.values())
    for index, trial in enumerate(json.loads((results / "plan.json").read_text())):
        if trial["id"] not in real:
            copy_trial(originals[index % len(originals)], trial, index)


def copy_trial(original: Path, trial: dict, sequence: int) -> None:
    run = shutil.copytree(original, original.with_name(trial["id"])) / "run-1"
    (run / "trial.json").write_text(json.dumps(trial))
    request, outcome = (run / "attempt-1" / name for name in ("request.json", "outcome.json"))
    asked = json.loads(request.read_text().replace(original.name, trial["id"]))
    asked["values"] |= trial["values"]
    request.write_text(json.dumps(asked | {"sequence": sequence} if "sequence" in asked else asked))
    ended = json.loads(outcome.read_text())
    outcome.write_text(json.dumps(ended | {"metrics": trial["values"]}))


def measure(version: Version, name: str, expected: str) -> tuple[float, float]:
    """Returns the command's seconds, and its processor time."""
    before = os.times()
    seconds, said = timed(version.command(name), env=version.environment)
    if expected not in f"\n{said}":
        sys.exit(f"{name} of {version.name} should have said {expected!r}:\n{said[-2000:]}")
    return seconds, sum(os.times()[2:4]) - sum(before[2:4])


def launch_a_few(version: Version) -> tuple[float, float]:
    """Removes some trials' folders, and times the launch that runs them again."""
    for folder in sorted((results_of(version.manifest) / "trials").iterdir())[:ADDED]:
        shutil.rmtree(folder)
    return measure(version, "launch", f"\n{ADDED} trials to run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="dd384ed", help="the commit to compare with")
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--anew", action="store_true", help="make this version's folder again")
    args = parser.parse_args()
    then = Version(args.against, checked_out(args.against), args.trials)
    now = Version("now", ROOT, args.trials)
    says = {
        "launch": "\n0 trials to run",
        "status": f"{args.trials:,} succeeded",
        "plan": "\n0 trials to run",
    }
    for version in (then, now):
        for package in ("runner", "jobs/tfjobs_worker"):  # An installation does this too.
            compileall.compile_dir(version.source / package, quiet=2)
        ready = WORK / f"{version.project}.ready"
        if not ready.exists() or (args.anew and version is now):
            ready.unlink(missing_ok=True)
            make_folder(version)
            measure(version, "launch", says["launch"])
            ready.touch()
    if args.rounds < 1:
        return
    # A run that was broken off may have left work, and a change of the code voids the cache.
    for version in (then, now, now):
        measure(version, "launch", says["status"])

    found = defaultdict(list)
    for turn in range(args.rounds):
        for name, expected in says.items():
            for version in (now, then) if turn % 2 else (then, now):
                runs = version.runs()
                found[name, version].append(measure(version, name, expected))
                if version.runs() != runs:
                    sys.exit(f"{name} of {version.name} ran a trial")
    for version in (then, now):
        found[f"launch, {ADDED} trials to run", version].append(launch_a_few(version))
    for version in (then, now):
        found["the launch after that", version].append(measure(version, "launch", says["launch"]))

    print(f"{machine()}, {args.trials:,} trials\n")
    print(f"| command | {then.name}, s | now, s | times as fast | by processor time |")
    print("|---|---|---|---|---|")
    for name in dict.fromkeys(name for name, _ in found):
        old, new = found[name, then], found[name, now]
        seconds = [spread([wall for wall, _ in its]) for its in (old, new)]
        ratios = [spread([a[i] / b[i] for a, b in zip(old, new, strict=True)]) for i in (0, 1)]
        print(f"| {' | '.join([name, *seconds, *ratios])} |")


if __name__ == "__main__":
    main()
