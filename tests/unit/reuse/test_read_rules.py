"""The parts of read tracking that need no trial."""

import os
import site
import sys

import pytest

from tfjobs.files.snapshot import Snapshot
from tfjobs.reuse.footprint import Footprint
from tfjobs.reuse.python_text import code_digest, reads_the_date
from tfjobs.store.folder import ResultsFolder
from tfjobs.store.objects import Kind
from tfjobs_worker.protocol import Reads
from tfjobs_worker.system.installed import installed_folders
from tfjobs_worker.tracking import project_paths
from tfjobs_worker.tracking.project_paths import ProjectPaths


@pytest.mark.parametrize(
    ("before", "after", "is_the_same"),
    [
        (b"x = f(1, 'a')\n", b'\xef\xbb\xbf# Why.\r\nx = f(\r\n  1, "a",\r\n)\r\n', True),
        (b"x = '\xc3\xa9'", b"# coding: latin-1\nx = '\xe9'", True),
        (b"x = '\xc3\xa9'", b"# coding: latin-1\nx = '\xc3\xa9'", False),
        (b"x = 1", b"x = 1.0", False),
        (b"x = 1", b"x = True", False),
        (b"f'{x=}'", b"f'{x = }'", False),
        (b"'Usage: a [--lr=1]'", b"'Usage: a [--lr=2]'", False),
        (b"if a:\n  b\n  c", b"if a:\n  b\nc", False),
    ],
)
def test_only_comments_and_formatting_leave_the_code_the_same(before, after, is_the_same):
    assert code_digest(before) and code_digest(after)
    assert (code_digest(before) == code_digest(after)) == is_the_same


@pytest.mark.parametrize(
    "source", [b"def (", b"\0", b"x = frame.f_lineno", b"x = os.stat(__file__).st_size"]
)
def test_code_whose_layout_may_matter_has_no_digest(source):
    assert code_digest(source) == ""


def contents(*files, folders=()):
    return Snapshot(dict.fromkeys(files, "1"), dict.fromkeys(files, 0o600), list(folders))


@pytest.mark.parametrize(
    ("reads", "before", "after", "expected"),
    [
        (Reads(read=["Caf\u00e9.CSV"]), contents("cafe\u0301.csv"), contents(), ["cafe\u0301.csv"]),
        (Reads(replaced=["out/a"]), contents(folders=["out"]), contents(), ["out"]),
        (Reads(replaced=["a"]), contents(), Snapshot({"a": "1"}, {"a": 0o400}), ["a"]),
        (
            Reads(read=["d"]),
            contents(folders=["d", "d/e"]),
            contents("d/e/f", folders=["d", "d/e"]),
            [],
        ),
        (Reads(trees=[""]), contents(), contents("a"), ["a"]),
        (Reads(modules=["m"]), contents(), contents("m.abi3.so", "m.txt", "mm.py"), ["m.abi3.so"]),
    ],
)
def test_which_edits_concern_a_trial(reads, before, after, expected):
    edits = before.edits_until(after)
    assert Footprint(reads).concerning(edits, before, after, lambda _: False) == expected


def test_a_name_that_is_no_text_survives_being_stored(tmp_path):
    store, name = ResultsFolder(tmp_path).store, os.fsdecode(b"caf\xe9")
    for record in (Reads(read=[name]), contents(name)):
        assert store.get(Kind.READS, store.put(Kind.READS, record), type(record)) == record


def test_packages_are_passed_over_unless_they_lead_into_the_project(tmp_path, monkeypatch):
    for name in ("work/own-packages", "desk/own-packages", "desk/.venv/site-packages"):
        (tmp_path / name).mkdir(parents=True)
    packages = tmp_path / "desk/.venv/site-packages"
    monkeypatch.setattr(sys, "path", [str(tmp_path / "desk/own-packages"), str(packages)])
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(packages)])
    tops = str(tmp_path / "work"), str(tmp_path / "desk")
    assert installed_folders.__wrapped__(*tops)[1:] == (f"{packages}/",)
    (packages / "lab").symlink_to(tmp_path / "desk/lab")
    assert installed_folders.__wrapped__(*tops) == ()


def test_a_path_is_recorded_under_the_projects_name_for_it(tmp_path, monkeypatch):
    (work := tmp_path / "work").joinpath("conf").mkdir(parents=True)
    (tmp_path / "alias").symlink_to(work / "conf")
    (work / "data").symlink_to(tmp_path / "elsewhere")
    (work / "loop").symlink_to("loop/loop")
    paths = ProjectPaths(str(work), str(tmp_path / "desk"))
    for path in ("alias/a", "alias/../b", "work//./c", "desk/d", "work/data/1", "work/made/2", "e"):
        paths.record("read", paths.resolve(f"{tmp_path}/{path}"))
    paths.record("modules", paths.resolve(f"{work}/data", follows_links=False))
    paths.record("looked_at", paths.resolve(f"{work}/loop"))

    found = paths.reads()
    assert (found.read, found.modules) == (["b", "c", "conf/a", "d"], ["data"])
    assert found.trees == ["data", "loop", "made"]
    monkeypatch.setattr(project_paths, "_MOST_PATHS", 4)
    assert paths.is_complete
    paths.record("read", f"{work}/one more")
    assert not paths.is_complete


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b"open(f'{date.today()}.csv')", True),
        (b"pd.Timestamp('now')", True),
        (b"time.strftime('%F')", True),
        (b"os.popen('date +%F')", True),
        (b"began = time.time(); print('date', df['date'], now)", False),
    ],
)
def test_whether_code_reads_the_date(source, expected):
    assert reads_the_date(source) == expected
