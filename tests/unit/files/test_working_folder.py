import errno
import json
import mmap
import os
import random
import shutil
import tempfile
import time
import types
from pathlib import Path

import pytest

from tfjobs.core.files import remove_large_tree
from tfjobs.files import copies
from tfjobs.files.placed import Placed
from tfjobs.values.project import Project
from tfjobs_worker.protocol import Reads, read_record

PROJECT = {"train.py": "LR = 1", "a.txt": "a", "lib/b.txt": "b", "lib/deep/c.txt": "c", "d/e": "e"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def begin(tmp_path):
    write(tmp_path / "snapshot", PROJECT)
    folders, begun = copies.WorkingFolders(tmp_path / "snapshot", tmp_path / "pools"), []

    def begin(rewritten=None, links=None):
        begun.append(tmp_path / f"run-{len(begun)}" / "files" / "project")
        record = tmp_path / f"record-{len(begun)}"
        folders.fill(begun[-1], record, rewritten or {}, links or {})
        return begun[-1], record

    return begin


def test_the_trials_own_links_still_lead_to_their_files(begin, tmp_path):
    write(tmp_path / "raw", {"x": "data"})
    work, record = begin(links={"inputs/prepare": tmp_path / "raw", "../raw": tmp_path / "raw"})
    targets = {
        "absolute": work / "inputs/prepare/x",
        "lib/relative": "../../raw/x",
        "chained": "absolute",
        "folder": "inputs/prepare",
        "copy": "a.txt",
        "copies": "d",
    }
    for name, target in targets.items():
        (work / name).symlink_to(target)
    for _ in range(2):  # A launcher may die before it notes that this was done.
        copies.take_back(work, record, reuse=True)
        names = ("absolute", "lib/relative", "chained", "folder/x", "copy", "copies/e")
        assert [(work / name).read_text() for name in names] == ["data"] * 4 + ["a", "e"]
        assert contents(work) == {"a.txt": "a", "d/e": "e"} and not (work / "inputs").exists()
    assert contents(begin()[0]) == PROJECT


def test_a_copy_that_is_broken_off_leaves_nothing_in_the_run(begin, tmp_path, monkeypatch):
    def copy_until_the_last(source, target, copy=copies.copy_file):
        if len(list(tmp_path.rglob("*.txt"))) == 5:
            raise KeyboardInterrupt
        copy(source, target)

    monkeypatch.setattr(copies, "copy_file", copy_until_the_last)
    with pytest.raises(KeyboardInterrupt):
        begin()
    assert contents(tmp_path / "run-0") == {}


def test_removing_a_large_tree_follows_no_link_out_of_it(tmp_path):
    write(tmp_path, {"kept/a": "a"} | {f"copies/d/{number}": "" for number in range(250)})
    (tmp_path / "copies/folder").symlink_to(tmp_path / "kept")
    (tmp_path / "copies/d/file").symlink_to(tmp_path / "kept/a")
    remove_large_tree(tmp_path / "copies")
    assert os.listdir(tmp_path) == ["kept"] and contents(tmp_path) == {"kept/a": "a"}


def test_an_untouched_file_is_reused_and_the_trials_own_stay(begin, tmp_path):
    links = {"../shared/x": tmp_path / "snapshot", "lib/data": tmp_path / "snapshot"}
    work, record = begin({"train.py": b"LR = 2"}, links)
    with (work / "lib/deep/c.txt").open() as held:  # so that its inode is not handed out again
        write(work, {"lib/model": "m", "lib/deep/__pycache__/c.pyc": "stale"})
        (work / "logs").mkdir()
        copies.take_back(work, record, reuse=True)
        left = sorted(str(path.relative_to(work.parent)) for path in work.parent.rglob("*"))
        assert left == ["project", "project/lib", "project/lib/model", "project/logs"]
        work, _ = begin()
        assert contents(work) == PROJECT
        assert os.path.samestat(os.fstat(held.fileno()), (work / "lib/deep/c.txt").stat())


def test_a_write_of_the_same_size_in_the_same_tick_is_seen(begin, monkeypatch):
    def with_a_stopped_clock(real):
        def stat(*arguments, **options):
            status = real(*arguments, **options)
            fields = {name: getattr(status, name) for name in dir(status) if name[:3] == "st_"}
            return types.SimpleNamespace(**fields | {"st_mtime_ns": 7, "st_ctime_ns": 7})

        return stat

    monkeypatch.setattr(os, "stat", with_a_stopped_clock(os.stat))
    monkeypatch.setattr(os, "lstat", with_a_stopped_clock(os.lstat))
    for _ in range(2):  # in a new copy, and in a reused one
        work, record = begin({"train.py": b"LR = 2"})
        assert contents(work) == PROJECT | {"train.py": "LR = 2"}
        write(work, {"lib/b.txt": "X", "train.py": "LR = 3"})
        copies.take_back(work, record, reuse=True)
        assert contents(work) == {"lib/b.txt": "X", "train.py": "LR = 3"}


def test_a_write_through_mmap_is_seen_on_tmpfs_which_gives_it_no_timestamp(needs):
    needs(os.path.isdir("/dev/shm"), "/dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        top, work = Path(name), Path(name, "work")
        write(top / "snapshot", PROJECT)
        folders = copies.WorkingFolders(top / "snapshot", top / "pools")
        folders.fill(work, top / "record", {}, {})
        copies.take_back(work, top / "record", reuse=True)
        time.sleep(0.05)  # past the tick in which the files were made
        folders.fill(work, top / "record", {}, {})
        with (work / "lib/b.txt").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0] += 1
        copies.take_back(work, top / "record", reuse=True)
        assert contents(work) == {"lib/b.txt": "c"}


def test_a_process_that_lingers_does_not_reach_the_next_trial(begin):
    work, record = begin()
    with (work / "lib/b.txt").open("r+") as lingering:
        copies.take_back(work, record, reuse=False)
        assert contents(work) == {}
        work, _ = begin()
        lingering.write("late")
    assert contents(work) == PROJECT


@pytest.mark.parametrize("damage", [os.unlink, lambda record: record.write_text('{"pool')])
def test_without_its_record_everything_is_kept(begin, damage):
    work, record = begin()
    damage(record)
    copies.take_back(work, record, reuse=True)
    assert contents(work) == PROJECT


@pytest.mark.parametrize("folder", ["", "assets/"])
def test_a_later_trial_makes_as_many_calls_in_a_large_project_as_in_a_small(
    tmp_path, monkeypatch, folder
):
    def calls_with(count):
        top, calls = tmp_path / str(count), []
        write(top / "snapshot", PROJECT | {f"{folder}{n}": "" for n in range(count)})
        folders = copies.WorkingFolders(top / "snapshot", top / "pools")
        with monkeypatch.context() as patch:
            for name in ("lstat", "rename", "unlink", "utime"):
                real = getattr(os, name)
                patch.setattr(os, name, lambda *a, _f=real, **k: calls.append(a) or _f(*a, **k))
            for work in (top / "first", top / "second"):
                calls.clear()
                folders.fill(work, top / "record", {"train.py": b"LR = 2"}, {})
                write(work, {f"{folder}0": "changed", f"{folder}new": "new"})
                reads = Reads(replaced=[f"{folder}0", f"{folder}new"])
                copies.take_back(work, top / "record", reuse=True, reads=reads)
        assert contents(work) == {f"{folder}0": "changed", f"{folder}new": "new"}
        return len(calls)

    assert calls_with(500) < calls_with(5) + 10


def test_each_trial_finds_the_folders_with_the_times_that_they_have_at_the_desk(tmp_path):
    write(tmp_path / "desk", PROJECT)
    times = {"lib": 3, "lib/deep": 2, "d": 1}
    for name, seconds in times.items():
        os.utime(tmp_path / "desk" / name, (seconds, seconds))
    Project.read(tmp_path / "desk").copy_to(tmp_path / "snapshot")
    folders = copies.WorkingFolders(tmp_path / "snapshot", tmp_path / "pools")
    for work in (tmp_path / "first", tmp_path / "second"):
        folders.fill(work, tmp_path / "record", {"lib/b.txt": b""}, {})
        assert {name: (work / name).stat().st_mtime for name in times} == times
        write(work, {"lib/deep/new": ""})
        shutil.rmtree(work / "d")
        reads = Reads(replaced=["lib/deep/new"], read=["d", "d/e"])
        copies.take_back(work, tmp_path / "record", reuse=True, reads=reads)


def test_a_full_disk_costs_the_spare_and_none_of_the_trials_files(begin, monkeypatch):
    def without_space(path, *_, real=os.mkdir):
        if str(path).endswith(".own/lib"):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path)

    work, record = begin()
    write(work, written := {"a.txt": "changed", "lib/model": "m"})
    monkeypatch.setattr(os, "mkdir", without_space)
    copies.take_back(work, record, reuse=True)
    assert contents(work) == written and contents(begin()[0]) == PROJECT


def test_the_copy_of_an_attempt_that_outlives_its_launch_is_still_taken_out(begin, tmp_path):
    work, record = begin()
    write(work, {"model": "m"})
    copies.WorkingFolders(tmp_path / "snapshot", tmp_path / "pools")
    copies.take_back(work, record, reuse=True, reads=Reads(replaced=["model"]))
    assert contents(work) == {"model": "m"}


def test_the_record_of_format_1_is_understood(begin):
    work, record = begin()
    placed = read_record(record, Placed)
    record.write_text(
        json.dumps({"pool": "gone", "copies": read_record(Path(placed.base), Placed).copies})
    )
    write(work, {"lib/b.txt": "changed"})
    copies.take_back(work, record, reuse=True)
    assert contents(work) == {"lib/b.txt": "changed"}


def act_as_a_trial(work, rng):
    """Changes the folder at random, and returns the files that have to survive and its reads."""
    written, reads = {}, Reads(read=rng.sample([*PROJECT, "new", "lib/new", "out/deep/new"], 3))
    for name in reads.read:
        before = (work / name).stat() if name in PROJECT else None
        if before and rng.random() < 0.3:
            (work / name).unlink()
            continue
        written[name] = "X" * len(PROJECT.get(name, "new"))
        write(work, {name: written[name]})
        if before and rng.random() < 0.5:
            os.utime(work / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    if rng.random() < 0.3:
        shutil.move(work / "d", work / "moved")
        reads.trees.extend(["d", "moved"])
        written.pop("d/e", None)
        written |= {f"moved/{name}": text for name, text in contents(work / "moved").items()}
    return written, reads


@pytest.mark.parametrize("are_reads_known", [False, True])
def test_a_crash_at_any_step_loses_nothing_and_leaks_nothing(begin, monkeypatch, are_reads_known):
    class Crash(BaseException):
        pass

    def crashing(real, steps_left):
        def step(*arguments, **options):
            if next(steps_left, None) is None:
                raise Crash
            return real(*arguments, **options)

        return step

    rng, crashes = random.Random(0), 0
    for _ in range(150):
        rewritten = dict.fromkeys(rng.sample(["train.py", "lib/b.txt"], rng.randrange(2)), "?")
        work, record = begin({name: text.encode() for name, text in rewritten.items()})
        assert contents(work) == PROJECT | rewritten
        (written, reads), steps_left = act_as_a_trial(work, rng), iter(range(rng.randrange(24)))
        reads = reads if are_reads_known else None
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "mkdir", "rmdir", "unlink"):
                patch.setattr(os, name, crashing(getattr(os, name), steps_left))
            try:
                copies.take_back(work, record, reuse=True, reads=reads)
            except Crash:
                crashes += 1
        copies.take_back(work, record, reuse=True, reads=reads)
        assert contents(work) == written
    assert 30 < crashes < 140
