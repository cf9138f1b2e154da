"""Trains N small models, each in a bare fork, several at a time. Nothing is recorded."""

import gc
import os
import sys

from small_model import train


def wait_for_one() -> None:
    if os.wait()[1]:
        sys.exit("a child failed")


models, at_once = map(int, sys.argv[1:])
gc.freeze()  # Otherwise each child's collections would copy every page of the parent.
for number in range(models):
    if number >= at_once:
        wait_for_one()
    if os.fork() == 0:
        train()
        os._exit(0)
for _ in range(min(models, at_once)):
    wait_for_one()
os._exit(0)
