"""After any edit, a plain launch has the numbers of a `--fresh` one.

Each trial looks at a few paths, each in its own way, and reports a digest of all that it saw.
TFJOBS_TEST_EDIT_ROUNDS and TFJOBS_TEST_EDIT_SEED give a longer or another series of edits.
"""

import os
import random
import shutil

import tfjobs
from support import BASE_IMAGE, Project

ROUNDS = int(os.environ.get("TFJOBS_TEST_EDIT_ROUNDS", 3))
SEED = int(os.environ.get("TFJOBS_TEST_EDIT_SEED", 0))
TRIALS = 8

SCRIPT = """
    import ctypes, glob, hashlib, importlib, inspect, mmap, multiprocessing, os, shutil
    import subprocess, sys

    libc = ctypes.CDLL(None)

    def shell(command, path):
        return subprocess.run(["sh", "-c", command, path], capture_output=True).stdout
    def module_of(path):
        return importlib.import_module(path.partition(".")[0].replace("/", "."))
    def text(path):
        return open(path).read()
    def mapped(path):
        return mmap.mmap(os.open(path, os.O_RDONLY), 0, prot=mmap.PROT_READ)[:]
    def in_c(path):
        buffer = ctypes.create_string_buffer(200)
        libc.read(libc.open(path.encode(), 0), buffer, 199)
        return buffer.value
    def moved(path):
        top, _, rest = path.partition("/")
        os.rename(top, "moved")
        try:
            return text(os.path.join("moved", rest).rstrip("/"))
        finally:
            os.rename("moved", top)
    def linked(path):
        os.symlink(path, link := f"link-{len(path)}")
        return text(link)
    def from_within(path):
        return text(os.path.join("/proc/self/cwd", os.path.dirname(path), "../sub/..", path))
    def by_descriptor(path):
        folder = os.open(os.path.dirname(path) or ".", os.O_PATH)
        return os.read(os.open(os.path.basename(path), os.O_RDONLY, dir_fd=folder), 200)
    def forked(path):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(text, [path])
    def appended(path):
        with open(path, "a") as file:
            return file.tell()

    WAYS = {
        **{way.__name__: way for way in (text, mapped, in_c, moved, linked, from_within)},
        **{way.__name__: way for way in (by_descriptor, forked, appended)},
        "exists": os.path.exists,
        "is_a_folder": os.path.isdir,
        "size": lambda path: os.path.isfile(path) and len(open(path, "rb").read()),
        "may_run": lambda path: libc.access(path.encode(), os.X_OK),
        "globbed": lambda path: sorted(glob.glob(os.path.dirname(path) + "/*.txt")),
        "listed": lambda path: sorted(os.listdir(os.path.dirname(path) or "sub")),
        "written": lambda path: open(path, "w").close(),
        "made": os.mkdir,
        "copied": lambda path: text(shutil.copy(path, "copy")),
        "cat": lambda path: shell('cd / && cat "$OLDPWD/$0"', path),
        "test": lambda path: shell('test -f "$0" && echo yes', path),
        "stat": lambda path: shell('test -f "$0" && stat -c %s "$0"', path),
        "imported": lambda path: module_of(path).VALUE,
        "docstring": lambda path: module_of(path).__doc__,
        "source": lambda path: inspect.getsource(module_of(path)),
    }

    def train(steps):
        sys.path.append(os.path.abspath("lib"))
        seen = []
        for way, path in steps:
            try:
                seen.append(WAYS[way](path))
            except Exception as error:
                seen.append(type(error).__name__)
        return {"seen": hashlib.sha256(repr(seen).encode()).hexdigest()}
"""
ON_FILES = (
    "text mapped in_c moved linked from_within by_descriptor forked appended exists is_a_folder "
    "size may_run globbed listed written made copied cat test stat"
)
ON_MODULES = "imported imported docstring source text exists stat"
FILES = ["a.txt", "notes.md", "run.log", "sub/b.txt", "sub/c.json", "sub/deep/d.txt", "new/e.txt"]
MODULES = ["one.py", "two.py", "sub/three.py"]
# An import of `one` or `two` finds the first of these before the module, and the second after it.
SHADOWS = ["one/__init__.py", "lib/two.py"]


def random_steps(rng):
    on_files = [(rng.choice(ON_FILES.split()), rng.choice(FILES)) for _ in range(2)]
    return [*on_files, (rng.choice(ON_MODULES.split()), rng.choice(MODULES))]


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def content_for(name, rng):
    if name.endswith(".py"):
        return f'"""Text {rng.randrange(2)}."""\nVALUE = {rng.randrange(3)}\n'
    return "x" * rng.randrange(1, 3) + str(rng.randrange(3))


def edit(root, rng):
    """Makes one random edit, and returns what it was."""
    name = rng.choice(FILES + MODULES * 2 + SHADOWS)
    path, other = root / name, root / rng.choice(FILES)
    kind = rng.choice(["write"] * 4 + ["comment"] * 3 + ["remove", "rename", "mode", "link", "dir"])
    if kind == "comment" and path.is_file():
        path.write_text(f"# {rng.random()}\n\n{path.read_text()}")
    elif kind == "mode" and path.is_file():
        path.chmod(path.stat().st_mode ^ 0o100)
    elif kind == "rename" and path.is_file() and other.parent.is_dir() and not other.is_dir():
        path.rename(other)
    elif kind == "remove":
        remove(path.parent if path.parent != root and rng.random() < 0.3 else path)
    else:
        remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "dir":
            path.mkdir()
        elif kind == "link" and other.is_file() and not name.endswith(".py"):
            path.symlink_to(other)
        else:
            kind = "write"
            path.write_text(content_for(name, rng))
    return kind, name


def test_no_series_of_edits_leaves_a_stale_result(tmp_path, executor):
    rng = random.Random(f"{SEED} {executor}")
    project = Project(tmp_path / "project", executor, resources={"cpus": 0.5})
    for name in FILES[:-1] + MODULES:
        project.write(name, content_for(name, rng))
    project.job(
        SCRIPT,
        run="train.py:train",
        grid={"steps": [random_steps(rng) for _ in range(TRIALS)]},
        **({"software": {"image": BASE_IMAGE}} if executor == "docker" else {}),
    )

    def launch(**options):
        trials = tfjobs.launch(
            project.root / "manifest.json", executor=executor, quiet=True, **options
        ).trials
        assert set(trials.status) == {"succeeded"}, list(trials.error)
        return trials

    before, edits, reused, changed = launch(), [], 0, 0
    for _ in range(ROUNDS):
        edits.append([edit(project.root, rng) for _ in range(rng.randint(1, 3))])
        after, fresh = launch(), launch(out=tmp_path / "fresh", fresh=True)
        stale = after.values_json[after.metric_seen != fresh.metric_seen]
        assert list(stale) == [], edits
        reused += sum(after.started_at == before.started_at)
        changed += sum(after.metric_seen != before.metric_seen)
        before = after
    print(f"of {ROUNDS * TRIALS} results, {reused} were reused and {changed} changed")
    assert reused and changed  # Otherwise the comparison has shown nothing.
