"""Compares the cost of a search's 1,000th sample with that of its 100th, in real launches.

Two searches are run to just short of those samples, and kept. Each round extends a copy of each,
and takes the mean time from one trial's start to the next over the samples around the mark.
`--quality` compares what TPE finds with what it would find by weighing every earlier sample.
"""

import argparse
import json
import math
import shutil
from itertools import pairwise
from pathlib import Path

import optuna
import pyarrow.parquet as pq
from common import TFJOBS, WORK, fresh_project, machine, results_of, spread, timed

from tfjobs.manifest.search import Search
from tfjobs.planning.searching.sampling import Sample, propose

SCRIPT = """
import math
from tfjobs_worker import log
def train(rate, units, activation):
    for epoch in range(8):
        least = (math.log10(rate) + 3) ** 2 + 9 / units
        log(epoch=epoch, loss=least + len(activation) / (epoch + 1))
"""
SPACE = {
    "rate": {"min": 1e-5, "max": 0.1, "log": True},
    "units": {"min": 16, "max": 512},
    "activation": ["relu", "elu", "sigmoid"],
}
AROUND, WARM_UP = 25, 6  # The first trials of a launch wait for their fork parent.


def job(sampler: str, samples: int) -> dict:
    search = {"space": SPACE, "metric": "loss", "prune": True, "sampler": sampler}
    return {"run": "train.py:train", "isolation": "fork", "search": search | {"samples": samples}}


def launch(manifest: Path, executor: str, *options: object) -> None:
    timed([*TFJOBS, "launch", manifest, f"--executor={executor}", *options])


def begun_search(sampler: str, mark: int, executor: str) -> Path:
    name = f"samples-{sampler}-{mark}-{executor}"
    manifest, its_job = WORK / name / "manifest.json", job(sampler, mark - AROUND - WARM_UP)
    if not manifest.exists():
        fresh_project(name, SCRIPT, its_job)
    manifest.write_text(json.dumps({"name": "bench", "jobs": [its_job]}))
    launch(manifest, executor)
    return manifest


def seconds_for_a_sample(manifest: Path, sampler: str, mark: int, executor: str) -> float:
    out = WORK / "samples-extended"
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(results_of(manifest), out, symlinks=True)
    manifest.write_text(json.dumps({"name": "bench", "jobs": [job(sampler, mark + AROUND)]}))
    launch(manifest, executor, "--out", out)
    starts = sorted(pq.read_table(out / "history.parquet")["started_at"].to_pylist())
    if len(starts) != mark + AROUND:
        raise SystemExit(f"{out} has {len(starts)} runs, so the search did not go on where it was")
    return (starts[-1] - starts[-1 - 2 * AROUND]).total_seconds() / (2 * AROUND)


def cost(marks: list[int], rounds: int, executor: str) -> None:
    print(f"| sampler | ms at {marks[0]:,} | ms at {marks[1]:,} | ratio, within a round |")
    print("|---|---|---|---|")
    for sampler in ("random", "tpe"):
        begun = {mark: begun_search(sampler, mark, executor) for mark in marks}
        found: dict[int, list[float]] = {mark: [] for mark in marks}
        for turn in range(rounds):
            for mark in reversed(marks) if turn % 2 else marks:
                found[mark].append(
                    1000 * seconds_for_a_sample(begun[mark], sampler, mark, executor)
                )
        if rounds:
            early, late = found.values()
            ratios = [b / a for a, b in zip(early, late, strict=True)]
            print(f"| {sampler} | {spread(early)} | {spread(late)} | {spread(ratios, 2)} |")


OBJECTIVES = {
    "sphere": lambda x: sum((v - 1) ** 2 for v in x),
    "Rosenbrock": lambda x: sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in pairwise(x)),
    "Rastrigin": lambda x: sum(v * v + 10 - 10 * math.cos(2 * math.pi * v) for v in x),
}
NAMES = "abcde"


def best_of_tfjobs(objective, seed: int, samples: int) -> float:
    space = {name: {"min": -5.0, "max": 5.0} for name in NAMES}
    search = Search.model_validate({"space": space, "samples": samples, "metric": "loss"})
    tried: list[Sample] = []
    for _ in range(samples):
        values = propose(search, seed, tried)
        tried.append(Sample(values, score=objective([values[name] for name in NAMES])))
    return min(sample.score for sample in tried)


def best_of_optuna(objective, sampler, samples: int) -> float:
    study = optuna.create_study(sampler=sampler)
    study.optimize(lambda its: objective([its.suggest_float(n, -5, 5) for n in NAMES]), samples)
    return study.best_value


def quality(seeds: int, samples: int) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"| lowest of {samples} samples | tfjobs | TPE with all samples | random |")
    print("|---|---|---|---|")
    for name, objective in OBJECTIVES.items():
        found = [
            (
                best_of_tfjobs(objective, seed, samples),
                best_of_optuna(
                    objective, optuna.samplers.TPESampler(seed=seed, n_startup_trials=8), samples
                ),
                best_of_optuna(objective, optuna.samplers.RandomSampler(seed), samples),
            )
            for seed in range(seeds)
        ]
        cells = (spread(column, 2) for column in zip(*found, strict=True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--marks", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--rounds", type=int, default=3, help="or the seeds, with --quality")
    parser.add_argument("--executor", default="docker")
    parser.add_argument("--quality", type=int, metavar="SAMPLES")
    args = parser.parse_args()
    print(machine())
    if args.quality:
        quality(args.rounds, args.quality)
    else:
        cost(args.marks, args.rounds, args.executor)


if __name__ == "__main__":
    main()
