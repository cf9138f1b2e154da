import ast
import subprocess
import sys

from support import ROOT


def imports(package):
    """Pairs of a file and the dotted name of something it imports from outside its package."""
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            name = str(path.relative_to(package))
            if isinstance(node, ast.Import):
                yield from ((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((name, f"{node.module}.{alias.name}") for alias in node.names)


def importers(package, *tops):
    return {file for file, name in imports(package) if name.partition(".")[0] in tops}


HOST, WORKER = ROOT / "runner" / "tfjobs", ROOT / "jobs" / "tfjobs_worker"


def test_the_host_never_imports_tensorflow_and_the_worker_never_the_host():
    assert importers(HOST, "tensorflow", "keras", "tf_keras") == set()
    assert importers(WORKER, "tfjobs") == set()


def test_they_share_one_module():
    shared = {name.split(".")[1] for _, name in imports(HOST) if name.startswith("tfjobs_worker")}
    assert shared == {"protocol"}


def test_only_the_executor_and_the_image_builder_import_docker():
    assert importers(HOST, "docker") == {"executors/docker.py", "software/images.py"}


def test_the_worker_needs_only_what_every_image_has():
    tops = {name.partition(".")[0] for _, name in imports(WORKER)}
    assert tops - sys.stdlib_module_names == {"numpy", "psutil", "pyarrow", "tensorflow"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tfjobs", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert loaded.isdisjoint({"pyarrow", "pandas", "docker", "pydantic"})
