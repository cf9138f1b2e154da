"""Whether `tfjobs diagnose` names planted leaks, and a real one. See docs/reference/diagnose.md.

Arguments choose among the leaks. TFJOBS_BENCH_EXECUTOR chooses the executor.
"""

import json
import os
import re
import shutil
import sys

from common import HERE, ROOT, TFJOBS, WORK, fresh_project, timed

SCRIPT = HERE / "planted_leaks.py"
CLEAN = ["none_in_fit", "none_by_hand", "none_between_fits"]
REAL = "many_models"


def planted() -> dict[str, tuple[str, str]]:
    """Returns the line and the kind of each leak, as the script's comments give them."""
    found = {}
    for number, line in enumerate(SCRIPT.read_text().splitlines(), 1):
        if mark := re.search(r"# ([\w, ]+): (\w+)$", line):
            found.update(dict.fromkeys(mark[1].split(", "), (f"train.py:{number}", mark[2])))
    return found


def first_culprit(name: str) -> tuple[dict, float]:
    if name == REAL:
        source, leftovers = ROOT / "jobs" / "examples" / REAL, shutil.ignore_patterns("tfjobs-*")
        shutil.copytree(source, WORK / REAL, dirs_exist_ok=True, ignore=leftovers)
        manifest = WORK / REAL / "one_loop.json"
    else:
        job = {"params": {"leak": name}, "resources": {"cpus": 1, "memory": "2GiB"}}
        manifest = fresh_project(f"culprit-{name}", SCRIPT, job)
    executor = os.environ.get("TFJOBS_BENCH_EXECUTOR", "auto")
    seconds, printed = timed([*TFJOBS, "diagnose", manifest, "--json", f"--executor={executor}"])
    return next(iter(json.loads(printed)["culprits"]), {}), seconds


def main() -> None:
    expected = {**planted(), **dict.fromkeys(CLEAN, (None, None))}
    wrong = 0
    for name in sys.argv[1:] or [*expected, REAL]:
        culprit, seconds = first_culprit(name)
        line, kind = expected.get(name) or (culprit.get("where"), "tensorflow")
        is_right = (culprit.get("where"), culprit.get("kind")) == (line, kind)
        wrong += not is_right
        verdict = "right" if is_right else f"WRONG, not {kind} at {line}"
        print(f"{name:20} {seconds:3.0f}s  {verdict}  {culprit or 'no culprit'}", flush=True)
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
