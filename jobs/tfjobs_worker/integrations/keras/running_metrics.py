"""The running totals of a model's compiled metrics.

They matter within an epoch, and between calls of `train_on_batch` where that does not reset them.
A fresh process has their variables only once the model has seen a batch.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ...patching import replace_method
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
    def forgetting(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def forget(model: Any, *args: Any, **kwargs: Any) -> Any:
            _pending.pop(model, None)
            return method(model, *args, **kwargs)

        return forget

    def adding(method: Callable[..., Any]) -> Callable[..., Any]:
        can_reset = "reset_metrics" in method.__code__.co_names

        @functools.wraps(method)
        def add(model: Any, *args: Any, **kwargs: Any) -> Any:
            if model in _pending and not (can_reset and kwargs.get("reset_metrics", True)):
                totals = _pending.pop(model)
                batch = (*args[:2], *(kwargs[name] for name in ("x", "y") if name in kwargs))
                model.test_step(batch)  # This makes the variables.
                restore(model, totals)
                if is_pending(model):
                    session.mismatch("the totals of a model's metrics could not be restored")
            return method(model, *args, **kwargs)

        return add

    for name in ("train_on_batch", "test_on_batch"):
        replace_method(keras.Model, name, adding(getattr(keras.Model, name)))
    for name in ("reset_metrics", "compile"):
        replace_method(keras.Model, name, forgetting(getattr(keras.Model, name)))
