import pytest

from tfjobs.launching.environment import withheld_among
from tfjobs.values.program import Program
from tfjobs.values.variables import certain_reads


def reads(text, function=None, values=()):
    sources = {"train.py": f"import os\n{text}".encode(), "conf.py": b"import os\nos.getenv('C')"}
    program = Program.read(sources, "train.py", as_main=not function)
    return certain_reads(program, function, values)


@pytest.mark.parametrize(
    "text",
    [
        "x = os.environ['A']",
        "if 'A' in os.environ: pass",
        "os.environ.setdefault('A', '1')",
        "from os import getenv as get\nprint(end=get('A') or get('B'))",
        "def main():\n return os.getenv('A')\nif __name__ == '__main__':\n main()",
        "class Config:\n a = os.getenv('A')",
        "os.environ['B'] = '1'\nos.getenv('A'), os.getenv('B')",
    ],
)
def test_a_read_that_always_happens_is_found(text):
    assert list(reads(text)) == ["A"]


@pytest.mark.parametrize(
    "text",
    [
        "if x:\n os.getenv('A')",
        "if x:\n import conf",
        "def unused():\n os.getenv('A')",
        "def lazy():\n yield os.getenv('A')\nlazy()",
        "x = os.getenv('A') if y else 0",
        "if x:\n exit()\nos.getenv('A')",
        "os.environ.update(x)\nos.getenv('A')",
        "env = os.environ\nenv['A'] = '1'\nos.getenv('A')",
        "environ = {}\nenviron.get('A')",
        "LR = float(os.getenv('A', 0.1))",
    ],
)
def test_a_read_that_may_not_happen_or_not_matter_is_left_to_the_worker(text):
    assert reads(text, values=["lr"]) == {}


def test_imports_and_the_jobs_function_are_followed():
    found = reads("import conf\ndef train():\n os.getenv('A')", function="train")
    assert found == {"C": "conf.py:2", "A": "train.py:4"}


def test_a_prefix_that_a_trial_looked_for_covers_new_variables():
    assert withheld_among(["APP_*", "LR"], {"APP_X", "LR", "LRU"}) == ["APP_X", "LR"]
