"""Recording every Keras `fit` and `evaluate`, for Keras 2 and 3 alike."""

from __future__ import annotations

import inspect
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...patching import patch_inherited
from ...protocol import events
from ...recording import metrics_file, places
from ...recording.recorder import Recorder, scalars
from ...resume.session import Session
from .. import scores
from ..imports import after_keras_import
from . import models as keras_models
from .call import FitRecording, KerasCall

_thread = threading.local()


def install(session: Session, give_values: Callable[[KerasCall], None]) -> None:
    recorder, test_score = session.recorder, _TestScore(session.recorder)

    def fit(call: KerasCall) -> Any:
        """All that happens around one of the script's fits, in the order that it must have."""
        from . import remedies
        from .resumable_calls import resumable_fit

        # 1. The trial's values come first, since every later step must see the real arguments.
        give_values(call)
        # 2. Scores from before this fit are marked as such. This needs the data as the script gave
        #    it, which a remedy may split.
        test_score.fitting(call.arguments["x"])
        scores.fit_begins()
        metrics_file.note_if_early(session.request, recorder)
        began = time.monotonic()
        # 3. The model is described with the script's own callbacks and validation data.
        key = keras_models.before_fit(recorder, call.model, call.arguments, call.callbacks)
        # 4. Remedies change the call. A checkpoint must cover the callbacks that they add.
        remedies.apply_to_fit(session.request.remedies, call)
        # 5. The fit runs and its epochs are recorded, or it is restored from a checkpoint.
        history, trained = resumable_fit(session, call, FitRecording(recorder, call, key))
        # 6. Only now is the model sure to be built, so that its weights can be described.
        keras_models.after_fit(recorder, call.model, key)
        # 7. Memory is sampled last. A restored fit says nothing about leaks.
        if trained:
            recorder.sample_after("fit", "", time.monotonic() - began)
        return history

    def evaluate(call: KerasCall) -> Any:
        from .resumable_calls import resumable_evaluate

        key, place = keras_models.identify(recorder, call.model), places.place()

        def run() -> Any:
            call_id = recorder.begin_call(key)

            def record(logs: Any = None) -> None:
                marks = keras_models.weight_marks(call.model)
                values = dict(scalars(logs or {}))
                recorder.record(
                    events.Evaluated(
                        values=values, call=call_id, model=key, place=place, marks=marks
                    )
                )

            return call.run(call.callback(on_test_end=record))

        test_score.evaluating(call.arguments["x"])
        return resumable_evaluate(session, call, run)

    def intercept_all(keras: Any) -> None:
        _intercept(keras, "fit", fit)
        _intercept(keras, "evaluate", evaluate)
        if session.request.remedies:
            from . import remedies

            remedies.apply_to_keras(session.request.remedies, keras)

    after_keras_import(intercept_all)


def _intercept(keras: Any, name: str, handle: Callable[[KerasCall], Any]) -> None:
    signature = inspect.signature(getattr(keras.Model, name))

    @patch_inherited(keras.Model, name)
    def intercepted(model: Any, *args: Any, **kwargs: Any) -> Any:
        method = intercepted.original
        # Validation, and whatever a callback evaluates or fits, is no result of the trial.
        if getattr(_thread, "busy", False):
            return method(model, *args, **kwargs)
        bound = signature.bind(model, *args, **kwargs)
        bound.apply_defaults()
        _, *named = bound.arguments.items()
        arguments = dict(named)
        arguments.update(arguments.pop("kwargs", {}))
        _thread.busy = True
        try:
            return handle(KerasCall(keras, method, model, arguments))
        finally:
            _thread.busy = False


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
