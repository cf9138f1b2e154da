"""The leak remedies that people trade, applied from outside a script.

Allocators and recycling are remedies too, but those are the host's to arrange.
"""

from __future__ import annotations

import gc
import random
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ...patching import patch_inherited
from .call import KerasCall


def apply_to_fit(remedies: Sequence[str], call: KerasCall) -> None:
    if "run_eagerly" in remedies and not call.model.run_eagerly:
        call.model.jit_compile = False
        call.model.run_eagerly = True
        call.model.train_function = call.model.test_function = call.model.predict_function = None
    if call.has_callback_list:
        return
    if "validation_callback" in remedies:
        _move_validation_into_a_callback(call)
    if "clear_session" in remedies:

        def clean_up(epoch: int, logs: Any = None) -> None:
            call.keras.backend.clear_session()
            gc.collect()

        call.arguments["callbacks"] = [*call.callbacks, call.callback(on_epoch_end=clean_up)]


def _move_validation_into_a_callback(call: KerasCall) -> None:
    given = call.arguments
    data, split = given["validation_data"], given["validation_split"]
    if data is None and split:
        import tensorflow as tf

        arrays = (given["x"], given["y"], given["sample_weight"])
        cut = int(len(tf.nest.flatten(given["x"])[0]) * (1.0 - split))  # Keras cuts here too.

        def part(rows: slice) -> Any:
            return tf.nest.map_structure(lambda a: None if a is None else a[rows], arrays)

        given["x"], given["y"], given["sample_weight"] = part(slice(cut))
        data = part(slice(cut, None))
    if data is None:
        return
    x, y, weights = (
        (*data, None, None)[:3] if isinstance(data, list | tuple) else (data, None, None)
    )
    users, every = call.callbacks, given["validation_freq"]
    options = {
        "batch_size": given["validation_batch_size"] or given["batch_size"],
        "steps": given["validation_steps"],
    }

    def validate(epoch: int, logs: Any = None) -> None:
        if (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every:
            scores = call.model.evaluate(
                x, y, sample_weight=weights, verbose=0, return_dict=True, **options
            )
            logs.update({f"val_{name}": value for name, value in scores.items()})

    # First, so that early stopping and TensorBoard find the val_ metrics in the logs.
    callback = call.callback(on_epoch_end=validate)
    callback.validation_data = data  # The replay guard must be able to see it.
    given.update(callbacks=[callback, *users], validation_data=None, validation_split=0.0)


def apply_to_keras(remedies: Sequence[str], keras: Any) -> None:
    for name, remedy in _PREDICT_REMEDIES.items():
        if name in remedies:
            _replace_predict(keras, remedy)


def _replace_predict(keras: Any, remedy: Callable[..., Any]) -> None:
    @patch_inherited(keras.Model, "predict")
    def predict_by_remedy(model: Any, x: Any, *args: Any, **options: Any) -> Any:
        import numpy as np
        import tensorflow as tf

        predict = predict_by_remedy.original
        arrays = all(isinstance(part, np.ndarray) for part in tf.nest.flatten(x))
        if args or not arrays or options.get("callbacks") or options.get("steps"):
            return predict(model, x, *args, **options)
        return remedy(keras, predict, model, x, options)


def _by_tensors(keras: Any, predict: Any, model: Any, x: Any, options: dict[str, Any]) -> Any:
    import tensorflow as tf

    return predict(model, tf.nest.map_structure(tf.convert_to_tensor, x), **options)


def _by_batches(keras: Any, predict: Any, model: Any, x: Any, options: dict[str, Any]) -> Any:
    import numpy as np
    import tensorflow as tf

    def batch(start: int) -> Any:
        return tf.nest.map_structure(lambda array: array[start : start + size], x)

    size, rows = options.get("batch_size") or 32, len(tf.nest.flatten(x)[0])
    parts = [model.predict_on_batch(batch(start)) for start in range(0, rows, size)]
    return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *parts)


_clones: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _by_a_clone(keras: Any, predict: Any, model: Any, x: Any, options: dict[str, Any]) -> Any:
    if not hasattr(model, "inputs") or not model.built:  # A subclassed model cannot be cloned.
        return predict(model, x, **options)
    if model not in _clones:
        state = random.getstate()  # New layers draw seeds.
        _clones[model] = keras.models.clone_model(model)
        random.setstate(state)
    _clones[model].set_weights(model.get_weights())
    return predict(_clones[model], x, **options)


_PREDICT_REMEDIES = {
    "predict_tensors": _by_tensors,
    "predict_on_batch": _by_batches,
    "predict_clone": _by_a_clone,
}
