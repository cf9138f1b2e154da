"""Integer keys of config files, and quick refusals of files and amounts that are too large."""

import pytest

from support import Project
from tfjobs.core.units import parse_duration, parse_size
from tfjobs.manifest import Job
from tfjobs.values.config_formats import TooLarge, load_yaml
from tfjobs.values.routing import route_job

pytestmark = pytest.mark.quick

MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60)
)
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
LOAD = "import yaml\nfrom tfjobs_worker import log\nc = yaml.safe_load(open('c.yaml'))\n"
# The images have no PyYAML. This reads the last of each integer key, which is all that is needed.
READER = """
import re
from tfjobs_worker import log
pairs = re.findall(r"[ {](\\d): (\\d)", open("c.yaml").read())
c = {"weights": {int(key): int(value) for key, value in pairs}}
"""


@pytest.mark.slow
def test_an_integer_key_can_be_set_and_unrelated_files_are_left_alone(tmp_path, executor):
    project = Project(tmp_path, executor)
    load = READER if executor == "docker" else LOAD
    project.write("c.yaml", "base: &base {0: 1, 1: 4}\nweights: {<<: *base}\n")
    project.write("merges.yaml", MERGES)
    project.write("environment.yml", MERGES)
    reads = {"direct": "c['weights'][1]", "whole": "max(dict(c['weights']).values())"}
    for name, read in reads.items():
        project.write(f"{name}.py", f"{load}log(w={read})")
    project.manifest(*({"run": f"{name}.py", "params": {"weights.1": 9}} for name in reads))
    project.launch(timeout=120)
    assert list(project.table().metric_w) == [9, 9]


def test_an_integer_key_that_nothing_reads_is_refused(project):
    project.write("c.yaml", "weights: {0: 1, 1: 5}\n")
    project.job(f"{LOAD}log(w=c['weights'][0], other=[1, 2][1])", params={"weights.1": 9})
    assert "nothing reads weights.1 at c.yaml:1" in project.launch(expect=2).stderr


@pytest.mark.parametrize("keys", [{}, {"config": "c.yaml"}])
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param(MERGES, "c.yaml has aliases or merge keys that expand", id="merges"),
        pytest.param(ALIASES, "more than 200,000 items", id="aliases"),
        pytest.param("a: &a {<<: *a}\n", "more than 200,000 items", id="endless"),
        pytest.param("#" * 300_000, "c.yaml has 293 KiB, and a config file may have", id="long"),
    ],
)
def test_a_file_over_a_limit_is_named_with_the_limit(project, text, limit, keys):
    project.write("c.yaml", f"lr: 1\n{text}")
    project.job(f"{LOAD}log(w=c['lr'])", params={"lr": 9}, **keys)
    assert limit in project.launch(expect=2, timeout=60).stderr
    with pytest.raises(TooLarge):
        load_yaml(project.root / "c.yaml")


@pytest.mark.parametrize(
    ("run", "source"),
    [
        ("train.py", LOAD + "log(w=c['lr'])"),
        ("train.py:main", LOAD + "def main(): c['lr']"),
        ("train.py", "import hydra\n@hydra.main('.', 'c')\ndef main(c): c.lr"),
    ],
)
def test_a_huge_file_is_refused_by_its_size_alone(run, source):
    job = Job.model_construct(name="j", run=run, params={"lr": 9})
    routes = route_job({"train.py": source.encode()}, job, sizes={"c.yaml": 900 << 20})
    assert "c.yaml has 900 MiB, and a config file may have up to 256 KiB" in routes.problems["lr"]


def test_absurd_amounts_are_usage_errors(project):
    huge = "9" * 400
    search = {"space": {"a": {"min": 0, "max": int(huge)}}, "samples": 1, "metric": "loss"}
    project.job("", resources={"memory": f"{huge}g"}, timeout=f"{huge}s", search=search)
    errors = project.launch(expect=2).stderr
    for words in ("from 1 byte to 1,024 TiB", "at most 100 years", "max: expected a number"):
        assert words in errors
    assert huge not in errors
    for parse, text in (
        (parse_size, "0.0001k"),
        (parse_size, "9999999t"),
        (parse_duration, "9999w"),
    ):
        with pytest.raises(ValueError, match=r"out of range|too long"):
            parse(text)
