"""Trains N small models in a loop, and prints the memory after each, as tfjobs measures it."""

import gc
import re
import sys
from pathlib import Path

import keras
from small_model import train

for _ in range(int(sys.argv[1])):
    train()
    if sys.argv[2] == "clean":
        keras.backend.clear_session()
        gc.collect()
    status = Path("/proc/self/status").read_text()
    print(sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) / 1024)
