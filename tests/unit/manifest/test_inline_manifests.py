import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfjobs.core.errors import UsageError
from tfjobs.manifest.inline import manifest_from, parse_value, split_values


def parse_values(words):
    typed = split_values(words).items()
    return {name: [parse_value(name, text) for text in texts] for name, texts in typed}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1,1e-3,.5,-2,5.", [0.1, 0.001, 0.5, -2, 5.0]),
        ("adam,it's,a=b", ["adam", "it's", "a=b"]),
        ("true,False,None", [True, False, None]),
        ("[8,4],(3,3),{'a':1}", [[8, 4], (3, 3), {"a": 1}]),
        ("\"a,b\",'1'", ["a,b", "1"]),
        ("007,2024_01,1.2.3,nan", ["007", "2024_01", "1.2.3", "nan"]),
    ],
)
def test_values_are_read_as_they_would_be_typed(text, values):
    assert repr(parse_values([f"x={text}"])) == repr({"x": values})


PLAIN = st.none() | st.booleans() | st.integers() | st.text("a,'\"[]\\ ") | st.floats(-1e30, 1e30)


@given(st.lists(st.recursive(PLAIN, st.lists, max_leaves=5), min_size=1, max_size=4))
def test_any_json_survives_the_command_line(values):
    assert parse_values(["x=" + ",".join(map(json.dumps, values))]) == {"x": values}


@pytest.mark.parametrize("words", [["lr"], ["=1"], ["a=1,"], ["a="], ["a=[1"], ["a=1", "a=2"]])
def test_slips_are_refused(words):
    with pytest.raises(UsageError):
        parse_values(words)


def test_a_dict_may_hold_arrays_ranges_and_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").touch()
    grid = {"x": np.array([0.5, 1]), "y": range(2), "z": (np.int64(3),)}
    manifest = manifest_from({"jobs": [{"run": tmp_path / "a.py", "grid": grid}]}, "dict")
    assert (manifest.name, manifest.root) == ("a", tmp_path.resolve())
    assert manifest.jobs[0].grid == {"x": [0.5, 1.0], "y": [0, 1], "z": [3]}


@pytest.mark.parametrize(
    ("value", "message"), [({0: 1.0}, "the key 0 is not text"), (len, "cannot be sent")]
)
def test_a_dict_is_refused_where_json_would_change_it(value, message):
    with pytest.raises(UsageError, match=rf"jobs\[0\].params.x: .*{message}"):
        manifest_from({"jobs": [{"run": "a", "params": {"x": value}}]}, "dict")
