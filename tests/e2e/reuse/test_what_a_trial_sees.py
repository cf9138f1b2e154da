"""A trial finds what plain Python would, or fails and says what to add to the manifest."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from support import files_holding

SEES_IGNORED_FILES = """
    import ctypes, glob, json, mmap, os, pathlib, shutil, subprocess
    import generated

    def shell(command):
        return subprocess.run(command, shell=True, capture_output=True, text=True).stdout
    def in_c(path):
        libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(100)
        libc.read(libc.open(path.encode(), 0), buffer, 99)
        return buffer.value.decode()

    seen = {
        "rows": sum(int(open(path).read()) for path in glob.glob("rows/*.csv")),
        "walked": sorted(f"{top}/{name}" for top, _, names in os.walk("data") for name in names),
        "exists": [os.path.exists(name) for name in ("pretrained.h5", "none.h5")],
        "stat": [os.path.getsize("data/a/1.txt"), os.path.getmtime("data/a")],
        "link": [os.path.islink("data"), open("data/latest/1.txt").read()],
        "resolved": pathlib.Path("pretrained.h5").resolve().parent == pathlib.Path.cwd(),
        "mapped": mmap.mmap(os.open("data/b/2.txt", 0), 0, prot=mmap.PROT_READ)[:].decode(),
        "in_c": in_c("data/b/3.txt"),
        "shell": shell("cp data/b/4.txt copied && cat copied && ./tool.h5"),
        "imported": generated.VALUE,
        "absolute": open(f"{PROJECT}/data/b/2.txt").read(),
    }
    with open("pretrained.h5", "a") as file:
        file.write("+tuned")
    os.rename("data/b", "moved")
    os.remove("data/a/1.txt")
    seen["changed"] = [open("pretrained.h5").read(), open("moved/5.txt").read()]
    seen["removed"] = os.listdir("data/a")
    shutil.rmtree("moved")
    print(json.dumps(seen))
"""


def with_ignored_files(project):
    project.write(".gitignore", "rows/*\n!rows/sample.csv\n*.h5\ndata/\ngenerated.py\n")
    project.write(".tfjobsignore", "*.pem\n")
    files = {"rows/sample.csv": "1", "rows/full.csv": "110", "pretrained.h5": "weights"}
    files |= {"data/a/1.txt": "PRIVATE-1", "generated.py": "VALUE = 7"}
    files |= {f"data/b/{n}.txt": f"PRIVATE-{n}" for n in range(2, 7)}
    for name, text in files.items():
        project.write(name, text)
    project.write("tool.h5", "#!/bin/sh\necho ran\n").chmod(0o755)
    (project.root / "data/latest").symlink_to("a")
    os.utime(project.root / "data/a", (1000, 1000))


@pytest.mark.parametrize("env", [{}, {"TFJOBS_TRACK_READS": "0"}], ids=["tracked", "untracked"])
def test_ignored_files_are_as_under_plain_python_and_stay_out_of_the_results(small, env):
    with_ignored_files(small)
    script = SEES_IGNORED_FILES.replace("{PROJECT}", str(small.root))
    small.job(script, env=env, repeats=3)
    small.write("data/key.pem", "hidden")
    small.launch("--parallel", "1")

    logs = {path.read_text() for path in small.results.glob("trials/*/*/*/log.txt")}
    assert (small.root / "pretrained.h5").read_text() == "weights"
    for files in small.table().files_path:
        kept = {p.name: p.read_text() for p in (small.results / files).rglob("*") if p.is_file()}
        assert kept == {"pretrained.h5": "weights+tuned", "copied": "PRIVATE-4"}
    assert files_holding("PRIVATE-6", small.results) == []
    assert small.plan() == ["done"] * 3
    (small.root / "data/key.pem").unlink()
    plain = subprocess.check_output([sys.executable, "train.py"], cwd=small.root, text=True)
    assert logs == {plain}
    assert json.loads(plain)["rows"] == 111


def test_a_trial_runs_again_for_the_ignored_files_that_it_used(small):
    with_ignored_files(small)
    ways = {
        "read": "open('data/b/2.txt').read()",
        "listed": "os.listdir('data/b')",
        "globbed": "glob.glob('data/b/*.csv')",
        "probed": "os.path.exists('new.h5')",
        "neither": "0",
    }
    small.jobs({name: f"import glob, os; {code}" for name, code in ways.items()})
    small.launch()

    (small.root / "data/b/2.txt").touch()
    small.write("data/a/unread.txt", "")
    assert small.reasons() == {}
    small.write("data/b/2.txt", "PRIVATE-X")
    small.write("data/b/7.txt", "")
    small.write("new.h5", "")
    assert small.reasons() == {
        "read": "data/b/2.txt changed",
        "listed": "data/b/* matches other names",
        "probed": "new.h5 added",
    }
    small.launch()
    small.write(".tfjobsignore", "2.txt\n")
    assert small.reasons().keys() >= {"read"}


def test_a_checkpoint_holds_no_ignored_file_and_keeps_what_was_written_above(project):
    with_ignored_files(project)
    script = """
        import os
        from tfjobs_worker import log, rounds
        os.makedirs("../saved", exist_ok=True)
        total = 0
        for n in rounds(4):
            total += len(open(f"data/b/{n + 2}.txt").read())
            open(f"../saved/{n}", "w").write("model")
            os.remove(f"data/b/{n + 2}.txt")
            left, saved = len(os.listdir("data/b")), len(os.listdir("../saved"))
            log(epoch=n, total=total, left=left, saved=saved)
        raise RuntimeError("so that the checkpoints stay")
    """
    project.job(script, recycle={"every_epochs": 2})
    project.launch(expect=1)
    row = project.trial()
    assert (row.partial_total, row.partial_left, row.partial_saved) == (36, 1, 4)
    assert row.recycles and list(project.results.glob("trials/*/*/checkpoints/*"))
    assert files_holding("PRIVATE-", project.results) == []


WALKS_SHARED_FOLDERS = """
    import json, os, pathlib, shutil, subprocess, tarfile

    def found(start):
        lines = subprocess.check_output(["find", start, "-type", "f", "-name", "*.txt"], text=True)
        return sorted(lines.split())
    def walked(start):
        return sorted(n for _, _, names in os.walk(start) for n in names if n.endswith(".txt"))

    seen = [os.path.islink("data"), os.path.relpath(os.path.realpath("data/a"))]
    if os.path.exists("logs"):
        shutil.rmtree("logs")
    seen.append(os.path.exists("logs"))
    os.makedirs("logs/first")
    subprocess.run("rm -rf logs && mkdir logs", shell=True, check=True)
    open("logs/new.txt", "w").close()
    with tarfile.open("all.tar", "w") as tar:
        tar.add("logs")
        seen.append(tar.getnames())
    seen += [found("."), found("data"), walked("."), walked("../beside")]
    seen.append(sorted(map(str, pathlib.Path().rglob("*.txt"))))
    print(json.dumps(seen))
"""


def test_data_and_outputs_are_folders_to_whatever_walks_or_removes_them(small):
    for name in ("data/a/1.txt", "data/2.txt", "logs/old.txt", "../beside/sub/3.txt"):
        small.write(name, "")
    small.defaults |= {"data": ["data", "../beside"], "outputs": ["logs"]}
    small.jobs({"walks": WALKS_SHARED_FOLDERS, "moves": "import os; os.rename('logs', 'before')"})
    small.launch("--parallel", "1", expect=1)

    assert os.listdir(small.root / "logs") == ["new.txt"]
    assert os.listdir(small.files("walks")) == ["all.tar"]
    assert "moves or replaces logs" in small.trial("moves").error
    log = small.log("walks")
    shutil.rmtree(small.results)
    assert log == subprocess.check_output([sys.executable, "walks.py"], cwd=small.root, text=True)


def test_a_file_is_not_written_by_one_path_and_read_by_another(small):
    small.write("model", "old")
    small.job(f"open('model', 'w').write('new'); open('{small.root}/model').read()")
    small.launch(expect=1)
    assert "Use a relative path for both" in small.trial().error


def test_what_exists_here_but_not_for_the_trial_fails_it_with_the_entry_to_add(small):
    above = small.root.parent
    for name in ("data/a.csv", "labels.csv", "settings.py", "elsewhere/rows/1.csv"):
        (above / name).parent.mkdir(parents=True, exist_ok=True)
        (above / name).write_text("5")
    outside = f"{above}/elsewhere/rows"
    ways = {
        "globbed": ("len(glob.glob('../data/*.csv'))", "../data"),
        "walked": ("len(list(os.walk('../data')))", "../data"),
        "probed": ("int(os.path.exists('../labels.csv'))", "../labels.csv"),
        "beside": ("len(glob.glob('../*.csv'))", "../labels.csv"),
        "opened": ("len(open('../data/a.csv').read())", "../data"),
        "absolute": (f"len(glob.glob('{outside}/*.csv'))", outside),
        "imports": ("(sys.path.append('..'), __import__('colorsys'), 1)[2]", None),
        "module": ("(sys.path.append('..'), __import__('settings'), 1)[2]", "../settings.py"),
        "nowhere": ("1 - os.path.exists('../nothing')", None),
    }
    if small.executor == "process":
        ways["absolute"] = ways["absolute"][0], None
    scripts = {name: f"import glob, os, sys; log(n={code})" for name, (code, _) in ways.items()}
    small.jobs(scripts)
    small.launch(expect=1)
    for name, (_, entry) in ways.items():
        row = small.trial(name)
        assert row.status == ("failed" if entry else "succeeded"), row.error
        assert not entry or f'"data": ["{entry}"]' in row.error

    small.jobs(scripts, {name: {"data": [entry]} for name, (_, entry) in ways.items() if entry})
    small.launch()
    assert list(small.table().metric_n) == [1] * len(ways)


def test_what_a_trial_writes_above_its_folder_is_kept(small):
    (small.root.parent / "checkpoints").mkdir()
    script = """
        import os
        for folder in ("../checkpoints", "../models", "../../higher"):
            os.makedirs(folder, exist_ok=True)
            open(f"{folder}/best.keras", "w").write(folder)
        os.symlink("../models/best.keras", "relative")
        os.symlink(os.path.abspath("../checkpoints"), "absolute")
    """
    small.jobs({"makes": script, "expects": "open('../checkpoints/best.keras', 'w')"})
    small.launch(expect=1)
    expected = {
        "_parent/checkpoints/best.keras": "../checkpoints",
        "_parent/_parent/higher/best.keras": "../../higher",
        "relative": "../models",
        "absolute/best.keras": "../checkpoints",
    }
    assert {name: (small.files("makes") / name).read_text() for name in expected} == expected
    assert '"outputs": ["../checkpoints"]' in small.trial("expects").error
    assert os.listdir(small.root.parent / "checkpoints") == []


def test_a_live_database_is_read_with_its_log(small):
    small.write(".gitignore", "ignored.db*\n")
    (small.root / "folder").mkdir()
    paths = {name: f"{name}.db" for name in ("copied", "ignored", "listed")}
    paths |= {"within": "folder/events.db", "above": "../above.db"}
    script = """
        import sqlite3
        log(rows=sqlite3.connect({!r}).execute("select count(*) from t").fetchone()[0])
    """
    data = {"listed": ["listed.db"], "within": ["folder"], "above": ["../above.db"]}
    small.jobs(
        {name: script.format(path) for name, path in paths.items()},
        {name: {"data": its} for name, its in data.items()},
    )
    # Closing any descriptor of a file drops this process's locks on it, so nothing else opens them.
    writers = [sqlite3.connect(small.root / path) for path in paths.values()]
    for count in (100, 150):
        for writer in writers:
            writer.executescript("pragma journal_mode=wal; create table if not exists t(x)")
            writer.executemany("insert into t values(?)", [(0,)] * (100 if count == 100 else 50))
            writer.commit()
        assert "your own" not in small.launch().output
        assert list(small.table().metric_rows) == [count] * len(paths)
        assert small.reasons() == {}
    for writer in writers:
        with closing(writer):
            assert writer.execute("select count(*) from t").fetchone() == (150,)


def test_the_newest_file_is_the_one_that_plain_python_picks(small):
    small.write(".gitignore", "lent/\n")
    for folder in ("copied", "lent", "given"):
        for name in "ba":
            small.write(f"{folder}/{name}", name)
            time.sleep(0.02)
    ways = {
        "mtime": "max(glob.glob('copied/*'), key=os.path.getmtime)",
        "ctime": "max(glob.glob('copied/*'), key=os.path.getctime)",
        "index": "max(glob.glob('lent/*'), key=lambda p: (os.stat(p)[8], os.stat(p).st_mtime_ns))",
        "entry": "max(os.scandir('given'), key=lambda e: e.stat().st_mtime).path",
        "shell": "'copied/' + os.popen('ls -t copied').read().split()[0]",
    }
    scripts = {
        name: f"import glob, os; log(newest=open({code}).read())" for name, code in ways.items()
    }
    small.jobs(scripts | {"reads": "open('copied/b').read()"}, {"entry": {"data": ["given"]}})
    for newest in "ab":
        small.launch()
        assert list(small.table().metric_newest[:-1]) == [newest] * len(ways)
        for folder in ("copied", "lent", "given"):
            (small.root / folder / "b").touch()
        assert small.reasons().keys() == ways.keys()


def test_only_files_that_a_trial_read_are_stored(small):
    small.write(".env", "API_KEY=UNREAD-123456")
    small.write("id_rsa", "UNREAD-key")
    small.write("settings.txt", "token: FAKE9f8e7d6c5b4a")
    small.write("rows.csv", "READ-rows")
    code = "import os; os.listdir(), os.path.exists('.env'), open('rows.csv'), open('settings.txt')"
    small.jobs({"train": code}, {"train": {"pass_env": ["API_TOKEN"]}})
    small.launch(env=os.environ | {"API_TOKEN": "FAKE9f8e7d6c5b4a"})
    assert files_holding("UNREAD", small.results) == files_holding("FAKE9f8e", small.results) == []
    assert len(files_holding("READ-rows", small.results)) == 1
