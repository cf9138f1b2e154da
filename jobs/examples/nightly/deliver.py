"""Stands in for whatever delivers a day's data: `python deliver.py 1` writes raw/today.csv.

Each row is a point, and whether it lies inside the unit circle.
"""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("day", type=int)
parser.add_argument("--rows", type=int, default=2500)
parser.add_argument("--dead-sensor", action="store_true", help="y is always 0")
parser.add_argument("--cut-off", action="store_true", help="the file ends within a row")
args = parser.parse_args()

x, y = np.random.default_rng(args.day).uniform(-1.3, 1.3, size=(2, args.rows))
rows = zip(x, y * (not args.dead_sensor), np.hypot(x, y) < 1, strict=True)
lines = ["day,x,y,inside", *(f"{args.day},{x:.4f},{y:.4f},{int(inside)}" for x, y, inside in rows)]
raw = Path(__file__).with_name("raw")
raw.mkdir(exist_ok=True)
(raw / "today.csv").write_text("\n".join(lines)[: -10 if args.cut_off else None])
