"""The `nightly` example under a real cron daemon. scripts/nights.py checks each night."""

import os
import shutil
import subprocess
import sys

from support import ROOT


def test_a_few_of_the_thirty_nights(tmp_path, needs):
    needs(os.geteuid() == 0 and shutil.which("cron", path="/usr/sbin"), "root and Debian's cron")
    nights = ["new", "broken", "killed-preparing", "regression", "late"]
    command = [sys.executable, ROOT / "scripts" / "nights.py", *nights, "--folder", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    statuses = [line.split(" | ")[2] for line in done.stdout.splitlines()[2:]]
    assert statuses == ["0", "1", "137", "1", "124"]
