"""Which computed, printed and written numbers become scores, without TensorFlow."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tfjobs.manifest.metrics import MetricSources
from tfjobs.scoring.journal import summarise
from tfjobs.scoring.scores import score
from tfjobs_worker.protocol import events
from tfjobs_worker.protocol.secrets import Secrets
from tfjobs_worker.recording import metrics_file
from tfjobs_worker.recording.patterns import PatternSearch, number_in


def fit(key, place="loop", within=("folds",), loss=1.0, during=()):
    return [
        events.NewModel(key, place, {}, {}, "c", f"new {key}"),
        events.FitBegins(key, 1, 0, list(within)),
        events.CallBegins(key, key),
        events.EpochEnded(values={"loss": loss}, call=key, epoch=0),
        *during,
        events.FitEnded(key, 1, f"trained {key}"),
    ]


def alone(key, **options):
    return fit(key, place=key, within=(), **options)


def f1(value, site="a", within=(), split="", average="binary"):
    return [events.Computed("f1", average, {"": value}, site, site, list(within), split, 10)]


def in_fold(value, **options):
    return f1(value, within=["folds"], **options)


def printed(*values):
    return [events.Printed("auc", list(values))]


def scored(*parts, choice="auto", ending="finished"):
    summary = summarise([*(event for part in parts for event in part), events.End(ending)])
    metrics = score(summary.metrics, summary.training, choice).metrics
    notes = " ".join(map(str, summary.notes))
    return {name: v for name, v in metrics.items() if name != "loss"}, notes


FOLDS = [fit("0"), in_fold(1), fit("1"), in_fold(3)]
CASES = {
    "no model": ([f1(1)], {"f1": 1}, ""),
    "once in a loop of its own": ([alone("m"), f1(1, within=["x"])], {}, "a loop"),
    "twice from one place": ([alone("m"), f1(1), f1(2)], {}, "a loop"),
    "before training": ([f1(1), alone("m")], {}, "training went on"),
    "before and after": ([f1(1), alone("m"), f1(2, "b")], {"f1": 2}, ""),
    "between two fits": ([alone("m"), f1(1), alone("m")[1:]], {}, "training went on"),
    "of an earlier model": ([alone("m"), f1(1), alone("n")], {}, ""),
    "printed and then saved": ([alone("m"), f1(1), f1(1, "b")], {"f1": 1}, ""),
    "unclear": ([alone("m"), f1(1), f1(2, "b")], {"f1_call1": 1, "f1_call2": 2}, "not clear"),
    "test before validation": (
        [alone("m"), f1(1, split="test"), f1(2, "b", split="val")],
        {"f1": 1, "val_f1": 2},
        "",
    ),
    "two averages": (
        [alone("m"), f1(1, average="macro"), f1(2, "b", average="micro")],
        {"f1_macro": 1, "f1_micro": 2},
        "",
    ),
    "in each fold": (FOLDS, {"f1": 2}, ""),
    "and after the folds": ([*FOLDS, f1(7, "b")], {"f1": 7}, ""),
    "in some folds": ([*FOLDS, fit("2")], {}, "only some"),
    "equal in one fold only": (
        [fit("0"), in_fold(1), in_fold(1, site="b"), fit("1"), in_fold(3), in_fold(5, site="b")],
        {"f1_call1": 2, "f1_call2": 3},
        "not clear",
    ),
    "printed in each fold": ([fit("0"), printed(1), fit("1"), printed(3)], {"auc": 2}, ""),
    "and then their summary": ([fit("0"), printed(1), fit("1"), printed(3, 9)], {"auc": 9}, ""),
    "printed at each epoch": ([alone("m", during=printed(1, 2))], {"auc": 2}, ""),
    "printed twice": ([alone("m"), printed(1, 2)], {"auc": 2}, "several different"),
    "printed ahead of each fit": (
        [printed(1), fit("0"), printed(3), fit("1")],
        {"auc": 3},
        "could not be shared out",
    ),
    "no number at the end": ([alone("m"), printed(1, None)], {}, "matched no number"),
}


@pytest.mark.parametrize(("parts", "metrics", "note"), CASES.values(), ids=CASES)
def test_what_becomes_a_score(parts, metrics, note):
    found, notes = scored(*parts)
    assert found == metrics
    assert note in notes if note else not notes


def test_the_best_model_is_chosen_as_before_and_keeps_its_own_score():
    models = [alone("m", loss=0.1), f1(1), alone("n", loss=0.2), f1(3, "b")]
    assert scored(*models, choice="best")[0] == {"f1": 1}
    assert scored(*models, choice="last")[0] == {"f1": 3}


def test_a_failed_trial_has_the_mean_of_the_folds_that_it_finished():
    assert scored(*FOLDS, fit("2")[:-1], ending="error")[0] == {"f1": 2}


@given(st.lists(st.integers(0, 60)))
def test_matches_do_not_depend_on_how_the_output_is_cut(cuts):
    text = "é AUC: \x1b[1m0.5\x1b[0m\rAUC: 1e-3, AUC: n/a\nAUC: 123456\n".encode()
    search, edges = (
        PatternSearch({"auc": r"AUC: (\S+)"}, Secrets({"PIN": "123456"})),
        [0, *sorted(cuts), None],
    )
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        search.feed(text[start:end])
    assert search.take() == printed(0.5, 0.001, None, None)


def test_only_a_whole_number_is_read():
    read = map(
        number_in, ["93.1%", "-.5).", "np.float64(2)", "1,234", "0,93", "3/4", "1.2.3", "5k"]
    )
    assert list(read) == [93.1, -0.5, 2, None, None, None, None, None]
    assert math.isnan(number_in("NaN"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff{"auc": 2, "name": "x"}'),
        ("a.jsonl", '{"auc": 1}\n{"auc": 2}\n\n'),
        ("a.csv", ",auc,name\r\n0,2,y\r\n"),
        ("a.csv", "metric,value\nauc,2\n"),
    ],
)
def test_each_kind_of_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert metrics_file.read(tmp_path / name) == {"auc": 2}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"file": "../m.json"}, "outside the working folder"),
        ({"file": "m.txt"}, "try `patterns`"),
        ({"patterns": {"a": "("}}, "not a regular expression"),
        ({"patterns": {"a": "AUC"}}, "exactly one group"),
        ({"patterns": {"a": r"AUC\n(.*)"}}, "spans lines"),
    ],
)
def test_a_metrics_key_that_is_refused(given, expected):
    with pytest.raises(ValidationError, match=expected):
        MetricSources(**given)
