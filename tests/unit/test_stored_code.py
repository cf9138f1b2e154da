import ast
import os

import pytest

from tfjobs.commands.debug.export import with_import
from tfjobs.core.files import remove_tree
from tfjobs.results.code import CodeStore, LaunchedCode
from tfjobs.results.folder import ResultsFolder
from tfjobs.source.project import Project


def launch(store, snapshot, launch_id, files):
    (snapshot / "empty").mkdir(parents=True)
    for name, text in files.items():
        (snapshot / name).write_text(text)
    (snapshot / "run.sh").chmod(0o755)
    tree = store.add_tree(snapshot, Project.read(snapshot).long_digests)
    store.record(launch_id, LaunchedCode(tree, [], {}, {}))
    remove_tree(snapshot)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_each_content_is_kept_once_and_for_as_long_as_a_launch_needs_it(
    tmp_path, monkeypatch, has_hard_links
):
    def refuse(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    store = CodeStore(ResultsFolder(tmp_path))
    for launch_id, text in (("1", "old"), ("2", "new"), ("3", "new")):
        files = {"a.py": text, "run.sh": "same", os.fsdecode(b"caf\xe9"): "same"}
        for stored in tmp_path.glob("code/files/*") if launch_id == "3" else ():
            stored.write_text("")  # As after a power cut.
        launch(store, tmp_path / "snapshot", launch_id, files)
    assert [len(os.listdir(tmp_path / "code" / part)) for part in ("files", "trees")] == [3, 2]

    for path in store.unneeded({"2"}):
        path.unlink()
    assert store.of_launch("1") is None
    assert len(os.listdir(tmp_path / "code/files")) == 2
    store.restore(store.of_launch("2").tree, back := tmp_path / "back")
    assert {p.name: p.read_text() for p in back.iterdir() if p.is_file()} == files
    assert (back / "empty").is_dir()
    assert [p.name for p in back.iterdir() if p.is_file() and os.access(p, os.X_OK)] == ["run.sh"]


@pytest.mark.parametrize(
    ("script", "lines_added"),
    [
        (b"import os\nlast = 1", 0),
        (b'\xef\xbb\xbf"""A doc."""\r\nlast = 1\r\n', 0),
        (b"#!/bin/python\n# coding: latin-1\nx = '\xe9'\nlast = 1", 0),
        (b"'A doc.'\nfrom __future__ import (\n  annotations)  # Why.\nlast = 1", 0),
        (b"@print\ndef f(): pass\nlast = 1", 1),
        (b"try:\n  pass\nfinally:\n  pass\nlast = 1", 1),
    ],
)
def test_an_exports_import_comes_before_all_that_runs(script, lines_added):
    before, after = ast.parse(script), ast.parse(edited := with_import(script, "first"))
    compile(edited, "script", "exec")
    assert after.body[-1].lineno == before.body[-1].lineno + lines_added
    assert ast.get_docstring(after) == ast.get_docstring(before)
    place = [ast.unparse(statement) for statement in after.body].index("import first")
    assert all(isinstance(s, ast.Expr | ast.ImportFrom) for s in after.body[:place])
    del after.body[place]
    assert ast.dump(after) == ast.dump(before)
