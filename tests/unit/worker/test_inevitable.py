"""An error counts as inevitable only if no value could have avoided it."""

import linecache
import runpy
import traceback

import pytest

from tfjobs_worker.run.inevitable import is_inevitable

INEVITABLE = [
    "import no_such_package",
    "from os import no_such_name",
    "print(N, typo)",
    "raise ValueError('not written yet')",
    "import os\nos.path.jion('a')",
    "open('gone.csv')",
    "PATH = 'gone.csv'\nwith open(PATH) as file:\n    pass",
    "import sys\ndef main():\n    return typo\nif __name__ == '__main__':\n    sys.exit(main())",
    "def a():\n    if N:\n        return\ndef b():\n    a()\n    typo\nb()",
]
# Each of these fails with N = 0, and succeeds with N = 1.
AVOIDABLE = [
    "1 / N",
    "assert N",
    "if not N:\n    import no_such_package",
    "if not N:\n    raise ValueError('bad')",
    "if N:\n    model = 1\nprint(model)",
    "N or typo",
    "1 if N else typo",
    "[typo for _ in range(1 - N)]",
    "for _ in range(1 - N):\n    typo",
    "while not N:\n    typo",
    "match N:\n    case 0:\n        typo",
    "try:\n    1 / N\nexcept ZeroDivisionError:\n    typo",
    "def f():\n    if N:\n        return\n    raise ValueError('bad')\nf()",
    "import sys\nif N:\n    sys.exit(0)\ntypo",
    "def a():\n    typo\ndef b():\n    pass\n[a, b][N]()",
    "def a():\n    typo\nif N:\n    a = print\na()",
    "def a():\n    typo\nlist(map(lambda _: a(), range(1 - N)))",
    "class A:\n    def f(self):\n        typo\nclass B:\n    f = print\n[A, B][N]().f()",
    "import os, sys\nlibrary = [os, sys][N]\nlibrary.argv",
    "open(['gone.csv', __file__][N]).close()",
    "PATH = 'gone.csv'\nif N:\n    PATH = __file__\nopen(PATH).close()",
    "if N:\n    open('made.csv', 'w').close()\nopen('made.csv').close()",
    "if N:\n    globals()['typo'] = 1\ntypo",
    "def f(x):\n    return x\nf(1 / N)",
]


def verdict(tmp_path, text, n=0, values=None):
    """Returns None if the script succeeds."""
    script = tmp_path / "train.py"
    script.write_text(f"N = {n}\n{text}\n")
    linecache.clearcache()
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit:
        pass
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(script)]
        return is_inevitable(error, frames, values)
    return None


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", INEVITABLE)
def test_a_plain_fault_is_inevitable(tmp_path, text):
    assert verdict(tmp_path, text) is True


@pytest.mark.parametrize("text", AVOIDABLE)
def test_what_a_value_can_avoid_is_not(tmp_path, text):
    assert (verdict(tmp_path, text, 0), verdict(tmp_path, text, 1)) == (False, None)


def test_a_path_that_a_value_gave_is_not(tmp_path):
    assert verdict(tmp_path, "DATA = 'gone.csv'\nopen(DATA)", values={"data": "gone.csv"}) is False
