import os
import time
from pathlib import Path

import pytest

from tfjobs.files import digests
from tfjobs.files.digests import Digests
from tfjobs.values import project
from tfjobs.values.project import Project

FILES = {"train.py": "LR = 1", "a.bin": "aaa", "m.json": '{"jobs": [{"run": "train.py"}]}'}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a project as a launch does, and returns it with the contents that were hashed."""
    (tmp_path / "p").mkdir()
    for name, text in FILES.items():
        (tmp_path / "p" / name).write_text(text)
    hashed, describe, digest = [], project._describe, project.digest_of
    monkeypatch.setattr(
        project, "_describe", lambda n, held: hashed.append(held) or describe(n, held)
    )
    monkeypatch.setattr(
        project, "digest_of", lambda p: hashed.append(Path(p).read_bytes()) or digest(p)
    )
    monkeypatch.setattr(digests, "_SETTLED_AFTER_S", -60)
    time.sleep(0.02)  # An edit must not share a tick with the first write.

    def read(edit_meanwhile=lambda: None):
        hashed.clear()
        found = Project.read(tmp_path / "p", known=Digests(tmp_path / "known"))
        edit_meanwhile()
        copied = found.copy_to(tmp_path / "snapshot")
        found.known.store()
        seen = hashed.copy()
        unaided = Project.read(tmp_path / "snapshot")
        assert vars(copied) == vars(unaided) | {"root": found.root, "known": found.known}
        return seen

    return read


def test_only_a_changed_file_is_hashed_again_even_if_it_keeps_its_size_and_mtime(read, tmp_path):
    assert (len(read()), read()) == (3, [])
    before = (path := tmp_path / "p/a.bin").stat()
    path.write_text("bbb")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (read(), read()) == ([b"bbb"], [])
    assert read(lambda: (tmp_path / "p/train.py").write_text("LR = 22")) == [b"LR = 22"]


def test_a_file_that_was_written_just_now_is_not_trusted_to_stay(read, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_AFTER_S", 3600)
    assert read() == read() != []


@pytest.mark.parametrize("damage", [lambda held: held[:-5], lambda _: b"", lambda _: b"[1]"])
def test_a_damaged_record_is_made_anew(read, tmp_path, damage):
    read()
    (tmp_path / "known").write_bytes(damage((tmp_path / "known").read_bytes()))
    assert (len(read()), read()) == (3, [])
