import codecs
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfjobs import UsageError
from tfjobs.core.units import parse_duration, parse_size
from tfjobs.manifest import json_schema, load_manifest, text
from tfjobs.manifest.releases import tensorflow_for
from tfjobs.planning.trials import expand

CLEAN = '{\n"jobs": [\n{"run": "train.py", "params": {"url": "a//b#é", "s": ",]"}}\n]\n}'
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)


def search(space, **keys):
    return {"search": {"space": space, "samples": 2, "metric": "loss", **keys}}


@pytest.fixture
def load(tmp_path):
    (tmp_path / "train.py").touch()

    def load(content):
        raw = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
        (tmp_path / "m.json").write_bytes(raw)
        manifest = load_manifest(tmp_path / "m.json")
        manifest.document.raise_problems()
        return manifest

    return load


@pytest.fixture
def problem(load):
    def problem(content):
        with pytest.raises(UsageError) as refusal:
            load(content)
        return str(refusal.value)

    return problem


@pytest.mark.parametrize(
    "raw",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", ' // "x": 1,\r').encode(),
        CLEAN.replace("\n", " # it's\n/* [\n */").encode(),
        CLEAN.replace("}\n", "}, // last\n").replace("]\n", "],\n").encode(),
        CLEAN.replace(": ", ":\N{NO-BREAK SPACE}").encode(),
    ],
)
def test_however_it_is_saved_it_means_the_same(load, raw):
    assert load(raw).jobs[0].params == {"url": "a//b#é", "s": ",]"}


@given(json_values, st.sampled_from([None, 2]), st.booleans())
def test_plain_json_is_read_as_json_reads_it(value, indent, escape):
    raw = json.dumps([value], indent=indent, ensure_ascii=escape).encode()
    document = text.parse("m.json", raw)
    assert (document.content, document.problems) == ([value], {})


def read_by_other_means(raw):
    """Raises ValueError for anything but JSON with comments, odd spaces and trailing commas."""

    def outside_strings(pattern, source):
        either = rf'("(?:[^"\\]|\\.)*")|{pattern}'
        return re.sub(either, lambda found: found[1] or " ", source)

    source = raw.decode(json.detect_encoding(raw)).replace("\r", "\n")
    source = outside_strings(r"(?:#|//).*|/\*(?s:.*?)\*/|[\s\ufeff\u200b\x1a]", source)
    if re.search(r"[\[{]\s*,", re.sub(r'"(?:[^"\\]|\\.)*"', "0", source)):
        raise ValueError("a comma that trails nothing")
    return json.loads(outside_strings(r",(?=\s*[\]}])", source))


PIECES = [*'{}[],:"\\/*#\n 1-e.', "true", '"a"', "/*", "*/", "//"]
soups = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
almost_json = st.builds(
    lambda whole, at, piece: whole[:at] + piece + whole[at:],
    st.sampled_from(['{"a": [1, {"b": true}], "c": "d"}', "[[], {}, -1.5e1]"]),
    st.integers(0, 33),
    st.sampled_from(PIECES),
)


@settings(max_examples=500)
@given((soups | almost_json).map(str.encode) | st.binary(max_size=30))
def test_anything_else_is_refused_with_a_line(raw):
    try:
        expected = read_by_other_means(raw)
    except ValueError:
        with pytest.raises(UsageError, match=r"^m\.json:[1-9]\d*: "):
            text.parse("m.json", raw)
    else:
        assert text.parse("m.json", raw).content == expected


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"", "it is empty"),
        (b"[]", "expected an object"),
        (b"{\n'jobs': []}", "m.json:2: not valid JSON"),
        ("{“jobs”: []}".encode(), "plain double quotes"),
        (b'{"a": True}', "write true"),
        (b'{"a": 1\n"b": 2}', "a comma may be missing"),
        (b'{"a": [,]}', "not valid JSON"),
        (b'{"a": 1', "is a bracket open"),
        (b'{\n"name": "caf\xe9"}', "m.json:2: this is not UTF-8"),
        (b"[" * 65, "64 levels"),
        (b" " * 10_000_001, "10 MB"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_text_that_cannot_be_read(problem, raw, expected):
    assert expected in problem(raw)


def test_every_mistake_is_reported_at_once_with_its_place_and_a_fix(problem):
    said = problem(b"""{
        "jobs": [
            {"run": "trian.py",
             "repeat": 3,
             "grid": {"a": []},
             "resources": {"memory": 4096},
             "data": ["nowhere"],
             "memory": "1g",
             "seed": 1, "seed": 2},
            {"run": "train.py", "params": {"a": 1}, "grid": {"a": [1]}}
        ]
    }""").splitlines()
    expected = [
        ":3: jobs[0].run: 'trian.py' does not exist; did you mean 'train.py'?",
        ":4: jobs[0].repeat: unknown key; did you mean 'repeats'?",
        ":5: jobs[0].grid.a: an empty list gives no trials",
        ":6: jobs[0].resources.memory: 4096 is not a size; give a unit",
        ":7: jobs[0].data[0]: 'nowhere' does not exist",
        ":8: jobs[0].memory: belongs in `resources`",
        ":9: jobs[0].seed: given twice, first on line 9",
        ":10: jobs[1].grid.a: is also in `params`",
    ]
    assert len(said) == len(expected)
    assert all(part in line for part, line in zip(expected, said, strict=True)), said


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"repeats": "3"}, "expected a whole number"),
        ({"repeats": True}, "expected a whole number"),
        ({"grid": {"a": [1, 1]}}, "listed twice"),
        ({"cases": []}, "empty list"),
        (search({"a": {"min": 2, "max": 2}}), "`min` must be below `max`"),
        ({"timeout": 90}, "give a unit"),
        ({"run": "train.py --epochs 3"}, "arguments go in `params`"),
        ({"data": ["."]}, "holds the project itself"),
        ({"params": {"lr": 1, "LR": 2}}, "the same name"),
        ({"software": {"tensorflow": 2.2}}, "in quotes"),
        ({"software": {"tensorflow": "2.11"}}, 'the nearest is "2.12"'),
        ({"software": {"tensorflow": "1.15"}}, "tf.compat.v1"),
        ({"software": {"image": "x", "apt": ["ed"]}}, "ready `image`"),
        ({"software": {"apt": ["ed; rm"]}}, "apt package"),
        ({"software": {"requirements": ["-e ."]}}, "not a requirement"),
        ({"software": {"tensorflow": "2.19", "requirements": ["tensorflow>2.20"]}}, "rules out"),
        ({"resources": {"memory": "2g", "max_memory": "1g"}}, "below `memory`"),
        ({"remedies": ["glibc", "jemalloc"]}, "exclude each other"),
        ({"recycle": "never"}, '"auto", "off"'),
        ({"recycle": {"every_epoch": 2}}, "did you mean 'every_epochs'"),
        ({"checks": [{"metric": "x", "max_regression": 1}]}, '"goal"'),
        ({"repeats": 100_001}, "over 100,000 trials"),
        (search({"x": {"min": 2, "max": 1}}), "search.space.x: `min` must be below"),
        (search({"x": {"min": 0, "max": 9, "log": True}}), "above 0"),
        (search({"x": {"min": 0, "max": 1}}), "write 0.0 and 1.0"),
        (search({"x": {"min": "1", "max": 2}}), "search.space.x.min: expected a number"),
        (search({"x": {"min": 1, "max": 2, "stepp": 1}}), "did you mean 'step'"),
        (search({"x": 3}), "search.space.x: expected a list"),
        (search({"x": [1]}, metric="gap"), '"goal"'),
        (search({"x": [1]}, samples=10**6), "over 100,000 trials"),
        ({**search({"x": [1]}), "params": {"x": 2}}, "is also given a value"),
        ({"repeats": 1e9}, "over 100,000 trials"),
        ({"repeats": 2.5}, "expected a whole number"),
        ({"grid": {name: list(range(100)) for name in "abcdefghij"}}, "over 100,000 trials"),
    ],
)
def test_a_job_that_is_refused(problem, keys, expected):
    assert expected in problem({"jobs": [{"run": "train.py", **keys}]})


def test_a_script_outside_the_manifests_folder_is_refused(problem):
    assert "outside the manifest's folder" in problem({"jobs": [{"run": __file__}]})


def test_max_memory_may_equal_memory_but_not_be_less(load, problem):
    def manifest(most):
        return {"jobs": [{"run": "train.py", "resources": {"memory": "2g", "max_memory": most}}]}

    assert load(manifest("2g")).jobs[0].resources.max_memory == 2**31
    assert "is below `memory`" in problem(manifest("1g"))


def test_a_jobs_own_values_and_variables_replace_the_defaults(load):
    defaults = {"params": {"a": 0, "b": 0}, "grid": {"c": [0]}, "env": {"A": "0", "B": "0"}}
    own = {"run": "train.py", "params": {"a": 1}, "grid": {"c": [1]}, "env": {"A": "1"}}
    [job] = load({"defaults": defaults, "jobs": [own]}).jobs
    assert (job.params, job.grid, job.env) == ({"a": 1, "b": 0}, {"c": [1]}, {"A": "1", "B": "0"})


def test_defaults_are_merged_by_key_and_cases_cross_the_grid(load):
    defaults = {"run": "train.py", "params": {"a": 0, "b": 0}, "resources": {"cpus": 2}, "seed": 5}
    job = {"grid": {"a": [1, 2]}, "cases": [{"b": 1}, {}], "resources": {"memory": "1g"}}
    software = {"tensorflow": "2.19"}
    [job] = load({"software": software, "defaults": defaults, "jobs": [{**job, "repeats": 2}]}).jobs

    assert (job.name, job.resources.cpus, job.resources.memory) == ("train", 2, 2**30)
    assert job.software.tensorflow == "2.19"
    assert [(t.values["b"], t.values["a"], t.seed) for t in expand(job, "")] == [
        (b, a, seed) for b in (1, 0) for a in (1, 2) for seed in (5, 6)
    ]


@pytest.mark.parametrize(
    ("software", "version"),
    [
        ({}, "2.22.0"),
        ({"tensorflow": "2.19"}, "2.19.1"),
        ({"tensorflow": "2.19.0"}, "2.19.0"),
        ({"tensorflow": "2.30"}, "2.30.0"),
        ({"requirements": ["tensorflow==2.19.0"]}, "2.19.0"),
        ({"requirements": ["TensorFlow_CPU<2.18"]}, "2.17.1"),
        ({"tensorflow": "2.12"}, "2.12.1"),
        ({"requirements": ["tensorflow<2.16"]}, "2.15.1"),
        ({"requirements": ["tensorflow-gpu==2.12.0"]}, "2.12.0"),
    ],
)
def test_which_tensorflow_is_installed(load, software, version):
    [job] = load({"software": software, "jobs": [{"run": "train.py"}]}).jobs
    assert tensorflow_for(job.software) == version


def test_units():
    assert {parse_size(size) for size in ("4g", "4GB", "4Gi", "4 GiB", "4096mb")} == {4 * 2**30}
    assert {parse_duration(span) for span in ("90m", "1.5h", "1h 30m", "90 minutes")} == {5400}
    for wrong in ("4", "4 gigs", "-1g", "0g", "1,5g"):
        with pytest.raises(ValueError, match="not a size"):
            parse_size(wrong)


def test_the_schema_describes_what_people_write():
    job = json_schema()["$defs"]["JobKeys"]["properties"]
    assert job["max_age"]["description"] == "Results older than this are made again."
    assert job["timeout"]["anyOf"][0]["type"] == "string"
    assert {"enum": ["auto", "off"], "type": "string"} in job["recycle"]["anyOf"]
