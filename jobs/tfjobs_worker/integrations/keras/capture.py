"""Recording every Keras `fit` and `evaluate`, for Keras 2 and 3 alike."""

from __future__ import annotations

import functools
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...patching import replace_method
from ...protocol import events
from ...recording import metrics_file, places
from ...recording.recorder import Recorder, scalars
from ...resume.session import Session
from .. import keras_tuner as keras_tuner_search
from .. import matplotlib as figures
from .. import sklearn_metrics, sklearn_search
from ..imports import after_import
from . import models as keras_models
from .call import FitRecording, KerasCall

_thread = threading.local()


def install(session: Session, before_fit: Callable[[KerasCall], None]) -> None:
    test_score = _TestScore(session.recorder)

    def fit(call: KerasCall) -> Any:
        from . import remedies
        from .resumable_calls import resumable_fit

        before_fit(call)
        test_score.fitting(call.arguments["x"])
        sklearn_metrics.fit_begins()
        metrics_file.note_if_early(session.request, session.recorder)
        began = time.monotonic()
        key = keras_models.before_fit(session.recorder, call.model, call.arguments, call.callbacks)
        remedies.apply_to_fit(session.request.remedies, call)
        recording = FitRecording(session.recorder, call, key)
        history, trained = resumable_fit(session, call, recording)
        keras_models.after_fit(session.recorder, call.model, key)
        if trained:
            session.recorder.sample_after("fit", "", time.monotonic() - began)
        return history

    def evaluate(call: KerasCall) -> Any:
        from .resumable_calls import resumable_evaluate

        key, place = keras_models.identify(session.recorder, call.model), places.place()

        def run() -> Any:
            call_id = session.recorder.begin_call(key)

            def record(logs: Any = None) -> None:
                marks = keras_models.weight_marks(call.model)
                scores = dict(scalars(logs or {}))
                session.recorder.record(
                    events.Evaluated(
                        values=scores, call=call_id, model=key, place=place, marks=marks
                    )
                )

            return call.run(call.callback(on_test_end=record))

        test_score.evaluating(call.arguments["x"])
        return resumable_evaluate(session, call, run)

    def patch(keras: Any) -> None:
        _intercept(keras, "fit", fit)
        _intercept(keras, "evaluate", evaluate)
        if session.request.remedies:
            from . import remedies

            remedies.apply_to_keras(session.request.remedies, keras)

    after_import("keras", patch)
    after_import("tf_keras", patch)
    keras_tuner_search.install(session.recorder)
    sklearn_search.install(session.recorder)
    sklearn_metrics.install(session.recorder)
    figures.install(session.recorder, Path(session.request.work_dir))


@contextmanager
def _inside_a_call() -> Iterator[None]:
    _thread.busy = True
    try:
        yield
    finally:
        _thread.busy = False


def _intercept(keras: Any, name: str, handle: Callable[[KerasCall], Any]) -> None:
    method = getattr(keras.Model, name)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def intercepted(model: Any, *args: Any, **kwargs: Any) -> Any:
        # Validation, and whatever a callback evaluates or fits, is no result of the trial.
        if getattr(_thread, "busy", False):
            return method(model, *args, **kwargs)
        bound = signature.bind(model, *args, **kwargs)
        bound.apply_defaults()
        _, *named = bound.arguments.items()
        arguments = dict(named)
        arguments.update(arguments.pop("kwargs", {}))
        with _inside_a_call():
            return handle(KerasCall(keras, method, model, arguments))

    replace_method(keras.Model, name, intercepted)


class _TestScore:
    """The last `evaluate` gives the test score. This notices when that is hardly what was meant."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._training_data: Callable[[], Any] | None = None
        self._evaluated = self._evaluated_other_data = False

    def fitting(self, data: Any) -> None:
        self._training_data, self._evaluated_other_data = None, False
        with suppress(TypeError):  # A list or a dict of inputs cannot be referred to weakly.
            self._training_data = weakref.ref(data)
        if self._evaluated:
            self._recorder.fact(test_score_doubt="came before the last fit")

    def evaluating(self, data: Any) -> None:
        is_training_data = self._training_data is not None and self._training_data() is data
        displaces = is_training_data and self._evaluated_other_data
        self._recorder.fact(test_score_doubt="ran on the training data" if displaces else None)
        self._evaluated = True
        self._evaluated_other_data |= not is_training_data
