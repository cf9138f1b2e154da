"""Runs a batch on the cluster under seeded faults, and compares it with a calm local run."""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import requests
from checking import conclude, has_the_same_numbers, launch_in_background, new_folder

from kubernetes_cluster import PodProject
from support import ROOT, Project

FAULTS = ["pod", "pod", "pod by force", "pod by force", "launcher", "launcher", "launcher"]
FAULTS += ["apiserver", "kubelet", "store"]
ROUNDS = 40
# The ledger is on a claim, so it shows what really ran, whatever tfjobs has recorded. Each
# entry is a new file, since tfjobs takes no checkpoints of a script that appends to its outputs.
SCRIPT = f"""
    import os, random, time, uuid
    from tfjobs_worker import log, rounds

    N = 0

    def note(what):
        open(f"ledger/{{N}} {{os.uname().nodename}} {{what}} {{uuid.uuid4()}}", "w").close()

    note("began")
    state = {{"total": float(N)}}
    for n in rounds({ROUNDS}, keep={{"state": state}}):
        state["total"] += random.random()
        log(epoch=n, total=state["total"])
        with open("rounds.txt", "a") as file:
            file.write(f"{{n}} {{state['total']}}\\n")
        note(n)
        time.sleep(float(os.environ["PAUSE_S"]))
"""


def write_study(project: Project, trials: int, pause_s: float) -> None:
    keys = {"grid": {"N": list(range(trials))}, "env": {"PAUSE_S": str(pause_s)}}
    project.job(SCRIPT, **keys, outputs=["ledger"], checkpoints={"every": "0.5s"})


class Storm:
    def __init__(self, project: PodProject, seed: int) -> None:
        self._project, self._random = project, random.Random(seed)
        self.launcher = launch_in_background(project)
        self.landed: Counter[str] = Counter()
        self.gave_up = 0  # How often a launcher ended by itself before the batch did.

    def rage(self, count: int) -> None:
        faults: list[str] = []
        while self.landed.total() < count:
            faults = faults or self._random.sample(FAULTS, len(FAULTS))
            time.sleep(self._random.uniform(2, 10))
            if self.launcher.poll() == 0:
                sys.exit(f"the batch ended after {self.landed.total()} faults; raise --trials")
            if self.launcher.poll() is not None:
                self.gave_up += 1
                self.launcher = launch_in_background(self._project)
            with suppress(requests.RequestException):  # The API server may still be down.
                if self._strike(faults[-1]):
                    self.landed[faults.pop()] += 1

    def _strike(self, fault: str) -> bool:
        """Returns whether there was something to strike."""
        namespace = self._project.namespace
        pods = namespace.running_pods()
        if fault == "launcher":
            self.launcher.kill()
            self.launcher.wait()
            time.sleep(self._random.uniform(0, 5))
            self.launcher = launch_in_background(self._project)
        elif not pods:
            return False
        elif fault.startswith("pod"):
            namespace.delete_pod(self._random.choice(pods), by_force=fault != "pod")
        else:
            return not subprocess.call([ROOT / "scripts" / "test-kubernetes", "restart", fault])
        return True


def written_files(project: Project) -> list[dict[str, bytes]]:
    folders = (project.results / path for path in project.table().files_path)
    return [{file.name: file.read_bytes() for file in folder.iterdir()} for folder in folders]


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.starts: Counter[int] = Counter()  # By trial.
        self.rounds: dict[str, list[int]] = defaultdict(list)  # By pod.
        for entry in folder.iterdir():
            trial, pod, what, _ = entry.name.split()
            if what == "began":
                self.starts[int(trial)] += 1
            else:
                self.rounds[pod].append(int(what))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()
    folder = new_folder(args.folder)
    calm, stormy = Project(folder / "calm"), PodProject(folder / "stormy")
    stormy.block["max_queued"] = 3
    write_study(calm, args.trials, 0)
    write_study(stormy, args.trials, 0.5)
    calm.launch()

    storm = Storm(stormy, args.seed)
    try:
        storm.rage(args.faults)
        status = storm.launcher.wait()
    finally:
        storm.launcher.terminate()
    outcomes, trials = stormy.outcomes(), stormy.table()
    endings = Counter(outcome["cause"] or outcome["verdict"] for outcome in outcomes)
    ledger = Ledger(stormy.root / "ledger")
    repeated = sum(map(len, ledger.rounds.values())) - ROUNDS * len(trials)
    resumed = sum(min(rounds) > 0 for rounds in ledger.rounds.values())
    print(f"faults: {dict(storm.landed)}\nattempts: {dict(endings)}")
    print(f"{repeated} rounds were run again, of {ROUNDS * len(trials)}")
    print(f"{resumed} pods went on from a checkpoint")
    print(f"{storm.gave_up} launchers gave up")
    stormy.run("clean", "--yes")
    checks = {
        "the last launch succeeded": status == 0,
        "the numbers are the undisturbed run's": has_the_same_numbers(calm.results, stormy.results),
        "so are the files": written_files(calm) == written_files(stormy),
        "each trial has one run": sorted(stormy.table("history").trial_id)
        == sorted(trials.trial_id),
        "each succeeded once, and was otherwise lost": endings
        == {"succeeded": len(trials), "lost": len(outcomes) - len(trials)},
        "no attempt ran twice": all(
            0 < ledger.starts[trial.param_N] <= trial.attempts for trial in trials.itertuples()
        ),
        "lost trials went on from checkpoints": resumed > 0 and all(trials.resumed_exactly),
        "`clean` left nothing": not (stormy.stored() or stormy.in_the_namespace()),
    }
    stormy.namespace.delete()
    conclude(checks)


if __name__ == "__main__":
    main()
