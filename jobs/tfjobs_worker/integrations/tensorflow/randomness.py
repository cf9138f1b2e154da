"""TensorFlow's and Keras's global generators, and the random state that cannot be reached."""

from __future__ import annotations

import copy
import random
import sys
import traceback
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...patching import patch
from ..imports import tensorflow_context
from . import random_ops

_STATEFUL_OPS = "tensorflow.python.ops.stateful_random_ops"
# Stateful random ops traced so far, by where: "model" or "data". Their counters live in kernels.
traced_random_ops: Counter[str] = Counter()
_fresh_seeds: dict[int, Any] = {}  # Those in force, each with the seed that it stands in for.


def count_random_ops(tf: Any) -> None:
    @patch(sys.modules["tensorflow.python.framework.random_seed"], "get_seed")
    def counted(op_seed: Any) -> Any:
        is_for_data = ".data." in sys._getframe(1).f_globals["__name__"]
        if tf.inside_function() and _is_keras_2_shuffling_arrays():
            is_for_data = True
        elif tf.inside_function():
            is_for_data = _is_in_a_pipeline(tf.compat.v1.get_default_graph())
            traced_random_ops["data" if is_for_data else "model"] += 1
        if not is_for_data:
            random_ops.note_seed(tf, op_seed)
        return counted.original(op_seed)


def _is_keras_2_shuffling_arrays() -> bool:
    """That op is made anew for each fit, and a resumed fit winds it forward."""
    return any(
        frame.f_code.co_name == "permutation"
        and frame.f_globals["__name__"].endswith(".engine.data_adapter")
        for frame, _ in traceback.walk_stack(None)
    )


def _is_in_a_pipeline(graph: Any) -> bool:
    if not graph.building_function:
        return False
    return graph.name.startswith("Dataset_") or _is_in_a_pipeline(graph.outer_graph)


def _users_seed(seed: Any) -> Any:
    return _users_seed(_fresh_seeds[seed]) if seed in _fresh_seeds else seed


def _keras_state() -> Any:
    return sys.modules.get("keras.src.backend.common.global_state")


def _keras_2_backend() -> Any:
    names = ("tf_keras.src.backend", "keras.src.backend", "keras.backend")
    found = (module for module in map(sys.modules.get, names) if hasattr(module, "_SEED_GENERATOR"))
    return next(found, None)


@dataclass(frozen=True)
class _Keras3:
    seed: int | None
    generator: Any
    name_counters: dict[str, int]
    """The numbers behind "dense_3", which become the names of metrics."""

    @classmethod
    def capture(cls, keras: Any) -> _Keras3:
        generator = keras.get_global_attribute("global_seed_generator")
        return cls(
            keras.get_global_attribute("global_random_seed"),
            generator and generator.state.numpy(),
            dict(keras.get_global_attribute("object_name_uids") or {}),
        )

    def restore(self, keras: Any) -> None:
        keras.set_global_attribute("global_random_seed", self.seed)
        if self.generator is None:
            keras.set_global_attribute("global_seed_generator", None)
        else:
            generators = sys.modules["keras.src.random.seed_generator"]
            generators.global_seed_generator().state.assign(self.generator)
        keras.set_global_attribute("object_name_uids", defaultdict(int, self.name_counters))


@dataclass(frozen=True)
class _Keras2:
    generator: random.Random | None
    name_counters: dict[Any, int]

    @classmethod
    def capture(cls, backend: Any) -> _Keras2:
        generator = getattr(backend._SEED_GENERATOR, "generator", None)
        return cls(copy.copy(generator), dict(backend.get_default_graph_uid_map()))

    def restore(self, backend: Any) -> None:
        backend._SEED_GENERATOR.generator = self.generator
        names = backend.get_default_graph_uid_map()
        names.clear()
        names.update(self.name_counters)


@dataclass(frozen=True)
class GlobalGenerators:
    seed: int | None
    """What `tf.random.set_seed` was last given."""
    op_seeds: Any
    """The state from which TensorFlow derives the seed of each eager op."""
    tensorflow: Any
    keras_3: _Keras3 | None
    keras_2: _Keras2 | None

    @classmethod
    def capture(cls) -> GlobalGenerators:
        context, keras, backend = tensorflow_context(), _keras_state(), _keras_2_backend()
        op_seeds = getattr(context, "_rng", None)
        tensorflow = getattr(sys.modules.get(_STATEFUL_OPS), "global_generator", None)
        return cls(
            _users_seed(getattr(context, "_seed", None)),
            op_seeds and op_seeds.getstate(),
            tensorflow and tensorflow.state.numpy(),
            keras and _Keras3.capture(keras),
            backend and _Keras2.capture(backend),
        )

    def restore(self) -> None:
        if self.keras_3 is not None:
            self.keras_3.restore(_keras_state())
        if self.keras_2 is not None:
            self.keras_2.restore(_keras_2_backend())
        if self.tensorflow is not None:
            sys.modules[_STATEFUL_OPS].get_global_generator().reset(self.tensorflow)
        if self.op_seeds is not None:
            tensorflow_context()._rng.setstate(self.op_seeds)
            if self.seed != _users_seed(tensorflow_context()._seed):
                tensorflow_context()._seed = self.seed


@contextmanager
def fresh_kernel_seeds(place: str) -> Iterator[None]:
    """Ops traced within do not start over with the noise and the order of the first epoch."""
    context = tensorflow_context()
    seed = context._seed
    context._seed = derived = zlib.crc32(f"{seed}/{place}".encode()) >> 1
    _fresh_seeds[derived] = seed
    try:
        yield
    finally:
        _fresh_seeds.pop(derived, None)
        if context._seed == derived:
            context._seed = seed
