"""What a fork parent does once, so that its children need not.

Nothing here may start TensorFlow's runtime, draw a random number or use up a name. Even building
a graph starts the runtime.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.metadata
import numbers
import os
import sys
from collections import abc
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .setup import take_turns_downloading

_MODULES = (
    "tensorflow",
    "keras",
    "numpy.random",
    "pyarrow.parquet",
    "pandas",
    "tfjobs_worker.integrations.keras.remedies",
    "tfjobs_worker.integrations.keras.resumable_calls",
    "tfjobs_worker.integrations.resuming",
    "tfjobs_worker.resume.loops.loop",
)
_RUNTIME = "libtensorflow_cc.so.2"
# This is XlaOpRegistry::RegisterCompilationKernels(), which reads no setting and starts no thread.
_REGISTER_COMPILATION_KERNELS = "_ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv"
_PLAIN_TYPES = (type(None), bool, int, float, str, bytes, tuple, list, dict, type)
_ABSTRACT_TYPES = (abc.Mapping, abc.MappingView, abc.Sequence, abc.Iterable, numbers.Number)


def preload() -> None:
    take_turns_downloading()
    for name in _MODULES:
        with suppress(ImportError):  # The trial that needs it will say so.
            importlib.import_module(name)
    steps = [_miss_in_the_op_registry, _fill_abstract_type_caches]
    # A script may still set TF_DISABLE_JIT_KERNELS, which decides what kernels a GPU has.
    if not os.environ.get("CUDA_VISIBLE_DEVICES"):
        steps += [_register_xla_kernels, _copy_the_kernel_registry]
    if tf := sys.modules.get("tensorflow"):
        for step in steps:
            with suppress(Exception):  # In a version that differs, each child does it.
                step(tf)


def _register_xla_kernels(tf: Any) -> None:
    """A child's first operation would do this, and so have to copy the registry again.

    It happens only once, so it must wait for any package that may bring XLA kernels of its own.
    """
    if not any(map(_may_bring_kernels, importlib.metadata.distributions())):
        getattr(ctypes.CDLL(_RUNTIME, os.RTLD_NOLOAD), _REGISTER_COMPILATION_KERNELS)()


def _may_bring_kernels(package: importlib.metadata.Distribution) -> bool:
    requirements = (line.lower() for line in package.requires or ())
    if not any(line.startswith("tensorflow") for line in requirements):
        return False
    is_tensorflow = f"{package.name}".replace("_", "-") in ("tensorflow", "tensorflow-cpu")
    return not is_tensorflow and any(".so" in path.suffixes for path in package.files or ())


def _copy_the_kernel_registry(tf: Any) -> None:
    """The first question about any kernel copies the list of them all."""
    kernels = importlib.import_module("tensorflow.python.framework.kernels")
    kernels.get_registered_kernels_for_op("NoOp")


def _miss_in_the_op_registry(tf: Any) -> None:
    """The first search for a name that is no op's, such as a function's, lists all the ops."""
    importlib.import_module("tensorflow.python.framework.op_def_registry").get("no such op")


def _fill_abstract_type_caches(tf: Any) -> None:
    """The first test of a type against one of these asks each of its hundreds of subclasses."""
    bases = (tf.Tensor, tf.Variable, tf.TensorSpec, tf.TensorShape, tf.DType, tf.Operation)
    array = sys.modules["numpy"].ndarray
    own = (tf.Variable, tf.TypeSpec, tf.__internal__.CompositeTensor)
    for cls in (*_PLAIN_TYPES, array, *(kind for base in bases for kind in _family_of(base))):
        for abstract in (*_ABSTRACT_TYPES, *own):
            issubclass(cls, abstract)


def _family_of(cls: type) -> Iterator[type]:
    yield cls
    subclass: type
    for subclass in type.__subclasses__(cls):
        yield from _family_of(subclass)
