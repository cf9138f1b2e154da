"""Copying the worker for trials to run, so that it always matches the host."""

import compileall
import os
import shutil
import time
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from tfjobs_worker import protocol

from ..core.digest import digest


def copy_worker(into: Path) -> Path:
    """Returns a folder within `into` from which Python can import the worker.

    It is named by its contents, so upgrading tfjobs does not disturb attempts that still run.
    """
    package = Path(protocol.__file__).parents[1]
    sources = {str(p.relative_to(package)): p.read_text("utf-8") for p in package.rglob("*.py")}
    root = into / f"worker-{digest(sources)}"
    if not (root / "complete").exists():
        for name in sources:
            _copy_with_bytecode(package / name, root / package.name / name)
        compileall.compile_dir(root, quiet=2)
        (root / "complete").touch()
    return root


def _copy_with_bytecode(source: Path, copy: Path) -> None:
    """The copy keeps the source's time, so bytecode that was valid need not be compiled again."""
    bytecode = Path(cache_from_source(str(copy)))
    for folder in (copy.parent, bytecode.parent):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    os.utime(copy, ns=(time.time_ns(), source.stat().st_mtime_ns))
    with suppress(OSError):
        shutil.copyfile(cache_from_source(str(source)), bytecode)
