import ast
import os

import pytest

from tfjobs.commands.debugging.export import with_import
from tfjobs.store.code import DamagedCodeError, LaunchedCode, restore
from tfjobs.store.objects import Kind, Store
from tfjobs.values.project import Project


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_stored_files_come_back_and_the_others_come_from_the_project(
    tmp_path, monkeypatch, has_hard_links
):
    def refuse(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    store, root, odd = Store(tmp_path / "results"), tmp_path / "project", os.fsdecode(b"caf\xe9")
    (root / "empty").mkdir(parents=True)
    files = {"a.py": "old", "run.sh": "same", odd: "same", "kept": "1", "edited": "2"}
    for name, text in files.items():
        (root / name).write_text(text)
    (root / "run.sh").chmod(0o755)
    snapshot = Project.read(root).copy_to(copy := tmp_path / "snapshot").snapshot
    code = LaunchedCode(store.put(Kind.READS, snapshot), [], {}, {})
    store.folder(Kind.FILE).mkdir(parents=True)
    store.path(Kind.FILE, snapshot.digests["a.py"]).touch()  # As after a power cut.
    for name in ("a.py", "run.sh", odd):
        store.put_file(snapshot.digests[name], copy / name)
        (root / name).unlink()
    (root / "edited").write_text("3")
    assert len(os.listdir(store.folder(Kind.FILE))) == 2

    assert restore(store, code, root, back := tmp_path / "back", ["a.py"]) == ["edited"]
    assert {p.name: p.read_text() for p in back.iterdir() if p.is_file()} == files | {"edited": "3"}
    assert (back / "empty").is_dir()
    assert [p.name for p in back.iterdir() if p.is_file() and os.access(p, os.X_OK)] == ["run.sh"]
    for path in store.unneeded({Kind.FILE: [snapshot.digests["run.sh"]]}):
        path.unlink()
    with pytest.raises(DamagedCodeError, match=r"a\.py"):
        restore(store, code, root, tmp_path / "again", ["a.py"])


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
