"""Measures what tracking reads and the live view cost the dropout study.

Two launches differ by more than that, so the parts are measured within one, in processor time:
the supervisor's thread that hears of each call on a path, and the launcher's functions that
record reads and draw the view. What a call costs the caller besides comes from a tight loop of
calls, with and without tracking.
"""

import argparse
import functools
import json
import os
import pty
import re
import shutil
import threading
import time
from collections import Counter
from statistics import median

from common import ROOT, WORK, fresh_project, machine, spread

import tfjobs
from tfjobs.launching.live.progress import Progress
from tfjobs.launching.run import Options, run_launch
from tfjobs.launching.starting.staging import Stager
from tfjobs.manifest import load_manifest
from tfjobs.reuse.judge import RunJudge
from tfjobs.reuse.recording import Recording

LISTENER = '''
def listener():
    """Returns how often the supervisor's busiest other thread has waited, and its seconds."""
    import glob, os, re
    found = [(0, 0.0)]
    for task in glob.glob(f"/proc/{os.getppid()}/task/*"):
        if os.path.basename(task) != str(os.getppid()):
            switches = re.findall(r"ctxt_switches:\\s+(\\d+)", open(f"{task}/status").read())
            seconds = int(open(f"{task}/schedstat").read().split()[0]) / 1e9
            found.append((sum(map(int, switches)), seconds))
    return max(found)
'''
PROBE = """
import os, statistics, time
def probe():
    on_the_clock, computing = [], []
    for _ in range(200):
        began = time.perf_counter(), time.thread_time()
        for _ in range(50):
            os.stat("/")
        on_the_clock.append((time.perf_counter() - began[0]) / 50)
        computing.append((time.thread_time() - began[1]) / 50)
    return {"clock": statistics.median(on_the_clock), "cpu": statistics.median(computing)}
"""
HOST_PARTS = {
    "host": [
        (Recording, "add"),
        (Stager, "_store_baseline"),
        (Stager, "_untracked"),
        (RunJudge, "__init__"),
        (RunJudge, "store"),
    ],
    "view": [(Progress, name) for name in ("begin", "show", "finished", "end")],
}
spent: Counter[str] = Counter()


def count_time(part: str, owner: type, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def timed(*args, **kwargs):
        began = time.thread_time()
        try:
            return original(*args, **kwargs)
        finally:
            spent[part] += time.thread_time() - began

    setattr(owner, name, timed)


def callers_seconds_a_call(executor: str) -> float:
    """Returns the processor time that tracking adds to a call, besides the listener's own."""
    seconds = {}
    for switch in "01":
        job = {"run": "train.py:probe", "env": {"TFJOBS_TRACK_READS": switch}}
        manifest = fresh_project("tracking-probe", PROBE, job)
        seconds[switch] = tfjobs.launch(manifest, executor=executor, quiet=True).trials
    clock, cpu = (seconds["1"][n][0] - seconds["0"][n][0] for n in ("metric_clock", "metric_cpu"))
    print(
        f"a tracked call takes {clock * 1e6:.1f} us longer, {cpu * 1e6:.1f} of them in its caller",
        flush=True,
    )
    return cpu


def launch_on_a_terminal(manifest, executor: str):
    controller, terminal = pty.openpty()
    drawn = []

    def read() -> None:
        while True:
            drawn.append(os.read(controller, 65536))

    threading.Thread(target=read, daemon=True).start()
    os.environ.update(TERM="xterm-256color", COLUMNS="100", LINES="40")
    stream = open(terminal, "w", closefd=False)  # noqa: SIM115
    summary = run_launch(load_manifest(manifest), Options(executor=executor), Progress(stream))
    if summary.exit_status or b"best so far" not in b"".join(drawn):
        raise SystemExit("the study failed, or no live view was drawn")
    return tfjobs.load(summary.results)


def one_round(executor: str, a_call: float) -> float:
    """Returns the cost in percent of the trials' processor time."""
    shutil.rmtree(study := WORK / "tracking", ignore_errors=True)
    shutil.copytree(
        ROOT / "jobs/examples/dropout_study", study, ignore=shutil.ignore_patterns("tfjobs-results")
    )
    with (study / "train.py").open("a") as script:
        script.write(
            f"{LISTENER}\nprint('listener', [*listener(), __import__('time').process_time()])\n"
        )
    spent.clear()
    results = launch_on_a_terminal(study / "manifest.json", executor)
    logs = [log.read_text() for log in results.path.glob("trials/*/*/*/log.txt")]
    heard = [json.loads(re.findall(r"listener (\[.*\])", log)[0]) for log in logs]
    calls, listening, computing = zip(*heard, strict=True)
    if min(calls) < 300:
        raise SystemExit("reads were not tracked, so their cost was not measured")
    spent["listener"] = sum(listening)
    spent["callers"] = a_call * sum(calls)
    whole = sum(computing)
    print(
        f"{len(heard)} trials computed for {whole:.1f} s, {median(calls):,.0f} calls "
        f"each; seconds: {', '.join(f'{part} {took:.2f}' for part, took in spent.items())}",
        flush=True,
    )
    return 100 * spent.total() / whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--executor", default="docker")
    given = parser.parse_args()
    a_call = callers_seconds_a_call(given.executor)
    for part, functions in HOST_PARTS.items():
        for owner, name in functions:
            count_time(part, owner, name)
    costs = [one_round(given.executor, a_call) for _ in range(given.rounds)]
    print(f"{machine()}, {given.executor}: the cost is {spread(costs, 2)} percent")


if __name__ == "__main__":
    main()
