"""How long after its deadline a launch ends, when one of its trials ignores SIGTERM."""

import subprocess
import sys
import time

from common import TFJOBS, fresh_project, machine

DEADLINE_S, LIMIT_S = 15, 30
TRAIN = """
import signal, time
def train(is_deaf):
    signal.signal(signal.SIGTERM, signal.SIG_IGN if is_deaf else signal.SIG_DFL)
    time.sleep(100)
"""


def main() -> None:
    job = {"run": "train.py:train", "grid": {"is_deaf": [False, True]}}
    command = [*TFJOBS, "launch", str(fresh_project("deadline", TRAIN, job)), "--quiet"]
    command += ["--executor=process", "--parallel=2", f"--deadline={DEADLINE_S}s"]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    took = time.perf_counter() - began
    print(f"A launch with a deadline of {DEADLINE_S} s took {took:.1f} s, on {machine()}.")
    if done.returncode != 124 or took > LIMIT_S:
        sys.exit(f"It should exit 124 within {LIMIT_S} s:\n{done.stdout}{done.stderr}")


if __name__ == "__main__":
    main()
