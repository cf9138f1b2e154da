"""Recording what the user's own code gets from `sklearn.metrics`. The host decides what counts."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from .. import user_code
from ..protocol import events
from ..recording import call_sites
from ..recording.recorder import Recorder, scalars
from .imports import after_import

_ENDINGS = ("_score", "_error", "_loss", "_deviance")
_OTHERS = ("auc", "matthews_corrcoef", "classification_report", "precision_recall_fscore_support")
_IN_A_REPORT = {"precision": "precision_score", "recall": "recall_score", "f1-score": "f1_score"}
_MOST_CLASSES = 20  # More would bury a table in columns.
_Result = tuple[str, str, Any]  # The name of a score, how it was averaged, and its value.
_calls_since_fit: Counter[str] = Counter()


def install(recorder: Recorder) -> None:
    def patch(metrics: Any) -> None:
        for name in metrics.__all__:
            if name.endswith(_ENDINGS) or name in _OTHERS:
                setattr(metrics, name, _recorded(getattr(metrics, name), recorder))

    after_import("sklearn.metrics", patch)


def fit_begins() -> None:
    _calls_since_fit.clear()


def _recorded(function: Callable[..., Any], recorder: Recorder) -> Callable[..., Any]:
    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if user_code.current().has_frame(caller := sys._getframe(1)):
            where = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
            with suppress(Exception):  # The script has its result, whatever it is.
                _record(recorder, where, function, args, kwargs, result)
        return result

    recorded.__module__ = "sklearn.metrics"  # So pickle finds it, as for a scorer sent to a pool.
    return recorded


def _record(
    recorder: Recorder, where: str, function: Any, args: Any, kwargs: Any, result: Any
) -> None:
    site = call_sites.identity() + function.__name__
    _calls_since_fit[site] += 1
    if _calls_since_fit[site] > 2:  # Two show that it is in a loop, which may be a long one.
        return
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    if function.__name__ == "classification_report" and isinstance(result, str):
        with warnings.catch_warnings():  # The script has just been shown them.
            warnings.simplefilter("ignore")
            result = function(**{**call.arguments, "output_dict": True})
    data = next(iter(call.arguments.values()))
    rows = int(data.shape[0]) if hasattr(data, "shape") else len(data)
    within, split = call_sites.repeaters(), call_sites.split_of_data()
    for name, average, value in _results(function.__name__, call.arguments, result):
        values = dict(scalars({"": value}))
        if 0 < len(values) <= _MOST_CLASSES:
            recorder.write(events.Computed(name, average, values, site, where, within, split, rows))


def _results(function: str, arguments: Mapping[str, Any], result: Any) -> Iterator[_Result]:
    average = arguments.get("average", "") or "per_class" * ("average" in arguments)
    if function == "classification_report":
        if not isinstance(accuracy := result.get("accuracy", {}), Mapping):
            yield "accuracy_score", "", accuracy
        for how in ("macro", "weighted"):
            for key, name in _IN_A_REPORT.items():
                yield f"{name}_{how}", "", result[f"{how} avg"][key]
    elif function == "precision_recall_fscore_support":
        f_score = "f1_score" if arguments["beta"] == 1 else "fbeta_score"
        for name, value in zip(("precision_score", "recall_score", f_score), result, strict=False):
            yield name, average, value
    elif arguments.get("squared") is False:  # This is how older releases give the root.
        yield f"root_{function}", "", result
    elif arguments.get("normalize") is False:
        yield f"{function}_total", "", result
    else:
        yield function, average, result
