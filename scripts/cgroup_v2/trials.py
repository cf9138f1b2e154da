"""The trials of manifest.json, which gives each 300 MiB."""

import subprocess
import sys
import time
from pathlib import Path

from tfjobs_worker import log, rounds

leaked = []


def limits():
    files = ("memory.max", "memory.swap.max", "cpu.max")
    return {name: Path("/sys/fs/cgroup", name).read_text().strip() for name in files}


def unseen():
    """A child is killed for memory that no process maps, so only the kernel's counter can tell."""
    fill = "import os; f = os.memfd_create(''); [os.write(f, bytes(2**20)) for _ in range(400)]"
    subprocess.run([sys.executable, "-c", fill])


def large():
    held = b"x" * (400 << 20)
    time.sleep(5)
    return {"held": len(held) >> 20}


def leak():
    import numpy as np

    total = 0
    for n in rounds(20):
        leaked.append(np.ones(2 << 20))
        total += n
        log(epoch=n, total=total)
