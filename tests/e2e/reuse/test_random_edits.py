"""After any edits, a launch has plain Python's result for each trial, or a failure with its cause.

Each trial looks at a few paths and variables, each in its own way, and reports a digest of all that
it saw. Plain Python runs it in a fresh copy of the project and its surroundings.
TFJOBS_TEST_EDIT_ROUNDS and TFJOBS_TEST_EDIT_SEED give a longer or another series of edits.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter

import tfjobs
from support import BASE_IMAGE, Project

ROUNDS = int(os.environ.get("TFJOBS_TEST_EDIT_ROUNDS", 3))
SEED = int(os.environ.get("TFJOBS_TEST_EDIT_SEED", 0))
TRIALS = 12
ROUNDS_WITH_THE_SAME_TRIALS = 20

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

    WAYS["walked"] = lambda path: sorted(
        (top, sorted(names)) for top, _, names in os.walk(os.path.dirname(path) or "sub")
    )
    WAYS["variable"] = os.environ.get

    def train(steps, n):
        sys.path.append(os.path.abspath("lib"))
        seen = []
        for way, path in steps:
            try:
                seen.append(WAYS[way](path))
            except Exception as error:
                seen.append(type(error).__name__)
        open("out/shared", "w").write(digest := hashlib.sha256(repr(seen).encode()).hexdigest())
        shutil.copy("out/shared", f"out/{n}")
        shutil.copy("out/shared", "seen")
        return {"seen": open("seen").read()}
"""
# Each of these two jobs only links to what the one before has left.
LINKS = "import os; os.symlink('inputs/{}/seen', 'seen')"
PLAIN = "import sys, json, train; print(train.train(*json.loads(sys.argv[1]))['seen'])"
CAUSES = re.compile(r'exists here but not where the trial runs\. Give the job "data"|pass_env')
ON_FILES = (
    "text mapped in_c moved linked from_within by_descriptor forked appended exists is_a_folder "
    "size may_run globbed listed walked written made copied cat test stat"
)
ON_MODULES = "imported imported docstring source text exists stat"
FILES = ["a.txt", "notes.md", "run.log", "sub/b.txt", "sub/c.json", "sub/deep/d.txt", "new/e.txt"]
MODULES = ["one.py", "two.py", "sub/three.py"]
OUTSIDE = ["../up.txt", "../beside/f.txt", "{absolute}/g.txt"]
ON_OUTSIDE = "text in_c exists size cat forked"
VARIABLES = ["PASSED", "SOMETIMES_SET"]
PATTERNS = ["*.txt", "sub/", "sub/deep/", "new", "*.log", "two.py", "sub/*", "*.md"]
# An import of `one` or `two` finds the first of these before the module, and the second after it.
SHADOWS = ["one/__init__.py", "lib/two.py"]


def random_steps(rng, absolute):
    steps = [(rng.choice(ON_FILES.split()), rng.choice(FILES)) for _ in range(2)]
    steps.append((rng.choice(ON_MODULES.split()), rng.choice(MODULES)))
    if rng.random() < 0.4:
        steps.append(
            (rng.choice(ON_OUTSIDE.split()), rng.choice(OUTSIDE).format(absolute=absolute))
        )
    if rng.random() < 0.3:
        steps.append(("variable", rng.choice(VARIABLES)))
    return steps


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
            path.symlink_to(os.path.relpath(other, path.parent))
        else:
            kind = "write"
            path.write_text(content_for(name, rng))
    return kind, name


class World:
    """A project, the folder around it, and a folder that scripts know by its absolute path."""

    def __init__(self, top, executor, rng, monkeypatch):
        self.top, self.rng, self.monkeypatch = top, rng, monkeypatch
        self.project = Project(top / "place-0" / "project", executor, resources={"cpus": 0.5})
        self.absolute, self.data = top / "absolute", []
        (self.project.root.parent / "beside").mkdir()
        self.absolute.mkdir()
        for name in FILES[:-1] + MODULES:
            self.project.write(name, content_for(name, rng))
        self.project.write("train.py", SCRIPT)
        self.project.write("first.py", LINKS.format("train"))
        self.project.write("second.py", LINKS.format("first"))
        self.ignore()
        self.set_a_variable("PASSED")

    def choose_trials(self):
        self.steps = [random_steps(self.rng, self.absolute) for _ in range(TRIALS)]
        self.steps[0] = self.steps[0][:3]  # The linking jobs need one that cannot fail.
        self.write_manifest()

    def write_manifest(self):
        cases = [{"steps": steps, "n": n} for n, steps in enumerate(self.steps)]
        keys = {"run": "train.py:train", "outputs": ["out"], "pass_env": ["PASSED"]}
        self.project.manifest(
            {"name": "train", **keys, "cases": cases[:1]},
            {"name": "more", **keys, "cases": cases[1:], "data": self.data},
            {"run": "first.py", "needs": ["train"]},
            {"run": "second.py", "needs": ["first"]},
            **({"software": {"image": BASE_IMAGE}} if self.project.executor == "docker" else {}),
        )

    def edit_the_project(self):
        return edit(self.project.root, self.rng)

    def ignore(self):
        patterns = self.rng.sample(PATTERNS, self.rng.randrange(4))
        return self.project.write(".gitignore", "\n".join(patterns)).read_text()

    def edit_outside(self):
        path = self.project.root / self.rng.choice(OUTSIDE).format(absolute=self.absolute)
        if path.exists() and self.rng.random() < 0.6:
            return path.unlink()
        return path.write_text(content_for("", self.rng))

    def list_other_data(self):
        self.data = self.rng.sample(["../beside", str(self.absolute)], self.rng.randrange(3))
        self.write_manifest()
        return self.data

    def set_a_variable(self, name=None):
        name = name or self.rng.choice(VARIABLES)
        if name != "PASSED" and name in os.environ:
            return self.monkeypatch.delenv(name)
        return self.monkeypatch.setenv(name, str(self.rng.randrange(2)))

    def spoil_outputs(self):
        out = self.project.root / "out"
        path = self.rng.choice([out, *sorted(out.glob("*"))])
        return remove(path) if path == out or self.rng.random() < 0.5 else path.write_text("other")

    def clean(self):
        self.project.run("clean", "--yes", *self.rng.choice([[], ["--keep", "1"]]))

    def move(self):
        place = self.project.root.parent.rename(self.top / f"place-{self.rng.random()}")
        self.project.root = place / "project"
        self.project.results = self.project.root / "tfjobs-results" / "manifest"

    def change(self):
        kinds = [self.edit_the_project] * 6 + [self.edit_outside] * 2 + [self.ignore] * 2
        kinds += [
            self.list_other_data,
            self.set_a_variable,
            self.spoil_outputs,
            self.clean,
            self.move,
        ]
        kind = self.rng.choice(kinds)
        return kind.__name__, kind()

    def launch(self):
        manifest = self.project.root / "manifest.json"
        return tfjobs.launch(manifest, executor=self.project.executor, quiet=True).trials

    def under_plain_python(self, n):
        copy = self.top / "plain"
        remove(copy)
        left_out = shutil.ignore_patterns("tfjobs-results")
        shutil.copytree(self.project.root.parent, copy, symlinks=True, ignore=left_out)
        command = [sys.executable, "-B", "-c", PLAIN, json.dumps([self.steps[n], n])]
        return subprocess.check_output(command, cwd=copy / "project", text=True).strip()


def test_each_result_is_plain_pythons_or_a_failure_with_its_cause(tmp_path, executor, monkeypatch):
    world = World(tmp_path, executor, random.Random(f"{SEED} {executor}"), monkeypatch)
    counts, edits = Counter(), []
    for number in range(ROUNDS):
        if number % ROUNDS_WITH_THE_SAME_TRIALS == 0:
            world.choose_trials()
            before = world.launch()
        edits.append([world.change() for _ in range(world.rng.randint(1, 3))])
        after = world.launch()
        for n, row in after[:TRIALS].iterrows():
            story = number, world.steps[n], edits[-3:]
            if row.status != "succeeded":
                assert CAUSES.search(str(row.error)), (row.error, story)
                counts["failed with a cause"] += 1
                continue
            assert row.metric_seen == world.under_plain_python(n), story
            assert (world.project.root / f"out/{n}").read_text() == row.metric_seen, story
            counts["reused" if row.started_at == before.started_at[n] else "run again"] += 1
            counts["changed"] += row.metric_seen != before.metric_seen[n]
        assert (world.project.files("second") / "seen").read_text() == after.metric_seen[0]
        before = after
    print(f"of {ROUNDS * TRIALS} results: {dict(counts)}")
    assert counts["reused"] and counts["changed"]  # Otherwise the comparison has shown nothing.
