"""Turns the day's CSV file into arrays. It writes them to its working folder."""

import numpy as np

from tfjobs_worker import log

table = np.loadtxt("raw/today.csv", delimiter=",", skiprows=1, dtype="float32")
np.savez("data.npz", day=int(table[0, 0]), points=table[:, 1:3], inside=table[:, 3])
log(rows=len(table))
