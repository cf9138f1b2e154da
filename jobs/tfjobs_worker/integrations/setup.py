"""Setting up NumPy, TensorFlow and Keras as they are imported: seeds, devices and downloads."""

from __future__ import annotations

import functools
import importlib
import os
import random
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..protocol import Request
from ..recording.counters import counters
from ..recording.recorder import Recorder
from ..resume.session import Session
from ..system.turns import turn
from .imports import after_import, bind_tensorflow_lazily, seeded_by_the_script
from .tensorflow import gpus

# NumPy and its BLAS read these as they load, and the last digits of results can depend on them.
_READ_ON_LOADING = re.compile("(OMP|OPENBLAS|GOTO|MKL|VECLIB|NPY)_")


def seed_generators(seed: int) -> None:
    """Seeds as `keras.utils.set_random_seed` does. Keras draws its own seeds from `random`."""
    random.seed(seed)
    random.seed = _noting_use(random.seed)
    after_import("numpy.random", lambda module: module.seed(seed))
    after_import("tensorflow", lambda tf: tf.random.set_seed(seed))


def _noting_use(seed: Callable[..., None]) -> Any:
    @functools.wraps(seed)
    def seed_and_note(*args: Any, **kwargs: Any) -> None:
        seeded_by_the_script.set()
        seed(*args, **kwargs)

    return seed_and_note


def seed_forked_children(seed: int) -> None:
    # Python reseeds each forked child from the clock, so a model built in one would never repeat.
    os.register_at_fork(
        before=lambda: counters.update(["forks"]),
        after_in_child=lambda: random.seed(f"{seed}/{counters['forks']}"),
    )


def prepare_tensorflow(request: Request, recorder: Recorder) -> None:
    def prepare(tf: Any) -> None:
        recorder.fact(tensorflow_version=tf.__version__)
        if request.gpus:
            recorder.at_end = lambda: recorder.fact(peak_gpu_memory_mib=gpus.peak_memory_mib())
        gpus.claim(tf, request)

    bind_tensorflow_lazily()
    after_import("tensorflow", prepare)


def note_settings_made_too_late(at_the_fork: Mapping[str, str], recorder: Recorder) -> None:
    changed = (name for name, value in os.environ.items() if at_the_fork.get(name) != value)
    if names := sorted(filter(_READ_ON_LOADING.match, changed)):
        recorder.note(
            "set-too-late",
            f"the script sets {', '.join(names)} too late, since under fork isolation NumPy is "
            'loaded before it runs. Use the job\'s "env".',
        )


def take_turns_downloading() -> None:
    """Trials share Keras's cache, and `get_file` is not safe to run twice at once."""

    def guard(module: Any) -> None:
        get_file = module.get_file

        @functools.wraps(get_file)
        def get_file_alone(*args: Any, **kwargs: Any) -> Any:
            cache = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
            cache.mkdir(parents=True, exist_ok=True)
            with turn(cache / ".tfjobs-download.lock"):
                return get_file(*args, **kwargs)

        module.get_file = get_file_alone

    after_import("keras.src.utils.file_utils", guard)
    for keras_2 in ("tf_keras.src", "keras.src", "keras"):
        after_import(f"{keras_2}.utils.data_utils", guard)


def start_session(request: Request, recorder: Recorder) -> Session:
    """Returns the session of this attempt. What checkpoints need is imported once it is used."""

    def resuming() -> Any:
        return importlib.import_module(".resuming", __package__)

    session = Session(request, recorder, lambda: resuming().Libraries())
    if session.store is not None:
        after_import("tensorflow", lambda tf: resuming().watch_tensorflow(tf, session))
        for name in ("keras", "tf_keras"):
            after_import(name, lambda keras: resuming().watch_keras(keras, session))
    return session
