"""What the guest of scripts/check-cgroup-v2 checks."""

import json
import os
from pathlib import Path

import pandas as pd

import tfjobs
from tfjobs.commands.setup.doctor import examine
from tfjobs.executors import machine

MIB = 1 << 20
RESULTS = Path("/results")
failed = []


def check(what, found, expected):
    print(f"{'ok' if found == expected else 'FAILED':8}{what}: {found}")
    if found != expected:
        failed.append(what)


def first_attempt(trial, record):
    path = RESULTS / "trials" / trial.trial_id / "run-1" / "attempt-1" / record
    return json.loads(path.read_text())


def check_doctor():
    findings = {finding.topic: finding for finding in examine()}
    print(findings["executor"].text, findings["engine"].text, sep="; ")
    check("the engine has cgroup v2", "cgroup v2" in findings["engine"].text, True)
    levels = [str(findings[topic].level) for topic in ("container", "files", "memory", "cpus")]
    check("doctor's container, files, memory and cpus", levels, ["ok"] * 4)


def check_trials():
    trials = tfjobs.launch("manifest.json", out=RESULTS, parallel=1).trials.set_index("job")
    limits, unseen, large, leak = (trials.loc[job] for job in ("limits", "unseen", "large", "leak"))

    found = [limits[f"metric_{name}"] for name in ("memory.max", "memory.swap.max", "cpu.max")]
    check("limits", found, [str(300 * MIB), "0", "50000 100000"])
    stopped_for = first_attempt(unseen, "exit.json")["stopped_for"]
    check(
        "the supervisor reads the kill counter", [stopped_for, unseen.cause], ["out_of_memory"] * 2
    )
    found = (
        first_attempt(large, "outcome.json")["cause"],
        large.status,
        int(large.memory_limit_mib),
    )
    check("retried with more", found, ("out_of_memory", "succeeded", 600))
    samples = pd.read_parquet(RESULTS / "memory.parquet")
    peak = samples[samples.trial_id == large.trial_id].memory_mib.max()
    check(f"samples of 400 MiB reach {peak:.0f} MiB", bool(400 < peak < 500), True)
    found = (leak.status, int(leak.metric_total), bool(leak.attempts - 1 == leak.recycles > 0))
    check("a leak is recycled", found, ("succeeded", 190, True))


def check_a_limited_launcher():
    """As on a login node, the limits are on a slice above the launcher's own cgroup."""
    user = Path("/sys/fs/cgroup/user")
    (user / "session").mkdir(parents=True)
    (user / "memory.max").write_text(str(1024 * MIB))
    (user / "cpu.max").write_text("100000 100000")
    (user / "session" / "cgroup.procs").write_text(str(os.getpid()))
    check("a slice's limits", (machine.local_memory() // MIB, machine.local_cpus()), (1024, 1))


check_doctor()
check_trials()
check_a_limited_launcher()
print(f"failed: {', '.join(failed)}" if failed else "every check passed")
