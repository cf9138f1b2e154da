"""A pod's files on their way to the results. A folder plays the store."""

import io
import os
import shutil
import tarfile
import uuid
from types import SimpleNamespace

import pytest

from tfjobs.executors.kubernetes.inbound import Mirror
from tfjobs_worker.courier.receiving import Received, checkpoints_in
from tfjobs_worker.courier.sending import Sender
from tfjobs_worker.courier.shared_folder import SharedFolder
from tfjobs_worker.protocol import AttemptFiles, write_record
from tfjobs_worker.protocol.transport.archives import pack, unpack
from tfjobs_worker.protocol.transport.bucket import Bucket
from tfjobs_worker.protocol.transport.shipments import GO_ON, Keys


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def attempt(tmp_path):
    """An attempt that has begun from checkpoint 0-1, with both ends of its route."""
    keys, shared = Keys(uuid.uuid4().hex), SharedFolder(tmp_path / "pod")
    (tmp_path / "store" / keys.folder).mkdir(parents=True)
    bucket = Bucket((tmp_path / "store").as_uri())
    bucket.write(keys.wish, GO_ON)
    run, results = tmp_path / "pod" / "run-1", tmp_path / "results" / "run-1"
    for folder in (run, results):
        write(folder / "checkpoints" / "0-1" / "state", "1")
        (folder / "files").mkdir()
    write(run / "attempt-2" / "log.txt")
    stamps = checkpoints_in(run / "checkpoints")
    write_record(shared.received, Received(str(run / "attempt-2"), {}, stamps))
    mirror, sender = Mirror(bucket, keys), Sender(bucket, keys, shared)

    def fetch():
        mirror.freeze(tmp_path / "scratch")
        mirror.deliver(AttemptFiles(results / "attempt-2"))
        return contents(results)

    return SimpleNamespace(run=run, bucket=bucket, keys=keys, ship=sender.ship, fetch=fetch)


def test_a_checkpoint_arrives_whole_or_not_at_all(attempt, monkeypatch):
    write(attempt.run / "checkpoints" / "0-2" / "state", "2")
    write(attempt.run / "checkpoints" / "partial" / "state", "half")
    attempt.ship(is_last=False)
    write(attempt.run / "checkpoints" / "0-3" / "state", "3")
    shutil.rmtree(attempt.run / "checkpoints" / "0-1")
    shutil.rmtree(attempt.run / "checkpoints" / "0-2")

    def break_off(key, *_):
        attempt.bucket.write(key, b"half")
        raise OSError("the store went away")

    monkeypatch.setattr(attempt.bucket, "upload", break_off)
    with pytest.raises(OSError, match="went away"):
        attempt.ship(is_last=False)
    assert attempt.fetch() == {
        "attempt-2/log.txt": "x",
        "checkpoints/0-1/state": "1",
        "checkpoints/0-2/state": "2",
    }


def test_an_exit_travels_only_with_the_files_and_a_zombie_is_ignored(attempt):
    write(attempt.run / "attempt-2" / "exit.json")
    write(attempt.run / "files" / "model")
    attempt.ship(is_last=False)
    before = attempt.fetch()
    assert before.keys() == {"attempt-2/log.txt", "checkpoints/0-1/state"}
    write(attempt.run / "checkpoints" / "0-9" / "state")
    attempt.ship(is_last=True)
    assert attempt.fetch() == before
    attempt.bucket.delete_folder(attempt.keys.folder)
    with pytest.raises(FileNotFoundError, match="wish"):
        attempt.ship(is_last=True)


def test_the_last_shipment_has_any_record_and_drops_outdated_checkpoints(attempt):
    for step in (2, 3, 4):
        write(attempt.run / "checkpoints" / f"0-{step}" / "state", str(step))
        shutil.rmtree(attempt.run / "checkpoints" / f"0-{step - 1}")
        attempt.ship(is_last=False)
    assert len(attempt.bucket.sizes(attempt.keys.folder)) == 3  # With the wish and the records.
    for name in ("attempt-2/exit.json", "attempt-2/new/kind", "files/a/b", "files/__pycache__/c"):
        write(attempt.run / name)
    attempt.ship(is_last=True)
    assert attempt.fetch().keys() == {
        *("attempt-2/log.txt", "attempt-2/exit.json", "attempt-2/new/kind"),
        *("checkpoints/0-4/state", "files/a/b"),
    }


def test_an_archive_keeps_links_modes_times_and_odd_names(tmp_path):
    script = tmp_path / "from" / os.fsdecode(b"caf\xe9 \xc3\xbc") / "run"
    write(script)
    script.chmod(0o755)
    os.utime(script, (5.25, 5.25))
    (tmp_path / "from" / "link").symlink_to("/elsewhere")
    os.mkfifo(tmp_path / "from" / "pipe")
    pack(archive := io.BytesIO(), tmp_path / "from")
    unpack(io.BytesIO(archive.getvalue()), tmp_path / "to")
    status = (tmp_path / "to" / script.parent.name / "run").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o755, 5.25)
    assert os.readlink(tmp_path / "to" / "link") == "/elsewhere"
    assert not (tmp_path / "to" / "pipe").exists()


@pytest.mark.parametrize("name", ["../outside", "link/outside"])
def test_an_archive_writes_nothing_outside_its_folder(tmp_path, name):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo(name))
    with pytest.raises(ValueError, match="leads out"):
        unpack(io.BytesIO(archive.getvalue()), tmp_path / "to")
    assert not (tmp_path / "outside").exists()
