"""Recording scikit-learn's searches and cross-validation, whose scores Keras never sees."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from ..protocol import events
from ..recording.recorder import Recorder, scalars
from .imports import after_import

_REFIT = "refit"


def install(recorder: Recorder) -> None:
    after_import("sklearn.model_selection._validation", lambda m: _follow_splits(m, recorder))
    after_import("sklearn.model_selection._search", lambda m: _follow(m.BaseSearchCV, recorder))


def _named(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Names scores as validation metrics. A negated error gets its sign back, to match its name."""
    named = {
        f"val_{name.removeprefix('neg_')}": -value if name.startswith("neg_") else value
        for name, value in scores.items()
    }
    return dict(scalars(named))


def _follow_splits(validation: Any, recorder: Recorder) -> None:
    fit_and_score = validation._fit_and_score

    @functools.wraps(fit_and_score)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        recorder.write(events.SplitBegins())
        result = fit_and_score(*args, **kwargs)
        scores = result["test_scores"]
        named = _named(scores if isinstance(scores, Mapping) else {"score": scores})
        recorder.write(events.SplitScored(named))
        return result

    validation._fit_and_score = recorded


def _follow(base: Any, recorder: Recorder) -> None:
    fit = base.fit

    @functools.wraps(fit)
    def recorded(search: Any, *args: Any, **kwargs: Any) -> Any:
        recorder.write(events.SearchBegins(recorder.new_key(), objective=None, goal=None))
        # The splits say that they are no part of this candidate, which leaves the refit.
        recorder.write(events.CandidateBegins(_REFIT))
        try:
            fitted = fit(search, *args, **kwargs)
            if hasattr(search, "best_index_"):  # Several scorers and no `refit` choose no winner.
                recorder.write(events.Leader(_REFIT, _winners_scores(search)))
            return fitted
        finally:
            recorder.write(events.SearchEnded())

    base.fit = recorded


def _winners_scores(search: Any) -> dict[str, Any]:
    scores = {"score": search.best_score_} if hasattr(search, "best_score_") else {}
    for name, means in search.cv_results_.items():
        if name.startswith("mean_test_"):
            scores.setdefault(name.removeprefix("mean_test_"), means[search.best_index_])
    return _named(scores)
