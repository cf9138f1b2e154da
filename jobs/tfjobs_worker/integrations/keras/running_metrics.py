"""The running totals of a model's compiled metrics.

They matter within an epoch, and between calls of `train_on_batch` where that does not reset them.
A fresh process has their variables only once the model has seen a batch.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ...patching import patch_inherited
from ...resume.session import Session

Totals = list[Any]
_pending: weakref.WeakKeyDictionary[Any, Totals] = weakref.WeakKeyDictionary()


def _variables(model: Any) -> list[Any]:
    return [variable for metric in model.metrics for variable in metric.variables]


def read(model: Any) -> Totals:
    if model in _pending:
        return _pending[model]
    return [np.asarray(variable.numpy()) for variable in _variables(model)]


def restore(model: Any, totals: Totals) -> None:
    """Assigns the totals now, or else before the model's next single batch."""
    _pending[model] = totals
    _assign_pending(model)


def is_pending(model: Any) -> bool:
    return model in _pending


def _assign_pending(model: Any) -> None:
    variables, totals = _variables(model), _pending[model]
    if [tuple(variable.shape) for variable in variables] == [total.shape for total in totals]:
        for variable, total in zip(variables, _pending.pop(model), strict=True):
            variable.assign(total)


def watch(keras: Any, session: Session) -> None:
    def forget_on(name: str) -> None:
        @patch_inherited(keras.Model, name)
        def forget(model: Any, *args: Any, **kwargs: Any) -> Any:
            _pending.pop(model, None)
            return forget.original(model, *args, **kwargs)

    def restore_before(name: str) -> None:
        can_reset = "reset_metrics" in getattr(keras.Model, name).__code__.co_names

        @patch_inherited(keras.Model, name)
        def add(model: Any, *args: Any, **kwargs: Any) -> Any:
            if model in _pending and not (can_reset and kwargs.get("reset_metrics", True)):
                totals = _pending.pop(model)
                batch = (*args[:2], *(kwargs[key] for key in ("x", "y") if key in kwargs))
                model.test_step(batch)  # This makes the variables.
                restore(model, totals)
                if is_pending(model):
                    session.mismatch("the totals of a model's metrics could not be restored")
            return add.original(model, *args, **kwargs)

    for name in ("train_on_batch", "test_on_batch"):
        restore_before(name)
    for name in ("reset_metrics", "compile"):
        forget_on(name)
