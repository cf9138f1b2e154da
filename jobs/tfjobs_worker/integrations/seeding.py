"""Seeding the global generators of Python, NumPy and TensorFlow."""

from __future__ import annotations

import os
import random
from typing import Any

from ..patching import patch
from ..recording.counters import counters
from .imports import after_import, seeded_by_the_script


def seed_generators(seed: int) -> None:
    """Seeds as `keras.utils.set_random_seed` does. Keras draws its own seeds from `random`."""
    random.seed(seed)
    after_import("numpy.random", lambda module: module.seed(seed))
    after_import("tensorflow", lambda tf: tf.random.set_seed(seed))

    @patch(random, "seed")
    def seed_and_note(*args: Any, **kwargs: Any) -> None:
        seeded_by_the_script.set()
        seed_and_note.original(*args, **kwargs)


def seed_forked_children(seed: int) -> None:
    # Python reseeds each forked child from the clock, so a model built in one would never repeat.
    os.register_at_fork(
        before=lambda: counters.update(["forks"]),
        after_in_child=lambda: random.seed(f"{seed}/{counters['forks']}"),
    )
