"""What the live view costs: the CPU time of drawing it, in a launch and in `status --watch`.

It launches the dropout study on a terminal. The arguments go to `tfjobs launch`, so that
`full.json` chooses the whole study.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import pexpect
from common import ROOT, WORK, machine

# This is the command line, with a count of the CPU time that the view's entry points take.
COUNTING = """
import atexit, sys, time
from tfjobs import cli
from tfjobs.launching.live import follower, screen

spent = []
def count(owner, name):
    method = getattr(owner, name)
    def counted(*arguments):
        began = time.thread_time()
        result = method(*arguments)
        spent.append(time.thread_time() - began)
        return result
    setattr(owner, name, counted)
count(screen.Screen, "__init__"), count(screen.Screen, "draw"), count(follower.Follower, "rows")
atexit.register(lambda: print(f"spent {sum(spent)} s"))
cli.main()
"""


def start(folder: Path, *arguments: str) -> pexpect.spawn:
    env = {**os.environ, "TERM": "xterm-256color"}
    return pexpect.spawn(sys.executable, ["-c", COUNTING, *arguments], cwd=folder, env=env)


def main() -> None:
    folder = WORK / "live-view"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "jobs/examples/dropout_study", folder)
    launch = start(folder, "launch", "--out", "results", *sys.argv[1:])
    launch.expect(r"\d+ running", timeout=None)
    began = time.monotonic()
    unfinished = {"the launch": launch, "status --watch": start(folder, "status", "-w", "results")}
    spent = {}
    while unfinished:  # Both are read in turn, since a full terminal would hold its writer up.
        for name, child in list(unfinished.items()):
            if child.expect([pexpect.TIMEOUT, r"spent (\S+) s"], timeout=0.5):
                spent[name] = float(unfinished.pop(name).match[1])
    took = time.monotonic() - began
    print(f"The study took {took:.0f} s on {machine()}.")
    for name, seconds in spent.items():
        print(f"The view in {name}: {seconds:.2f} s of CPU, {seconds / took:.2%} of one core.")


if __name__ == "__main__":
    main()
