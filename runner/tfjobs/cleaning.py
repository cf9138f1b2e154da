"""`tfjobs clean`: what can go without losing a current result or a row of the history."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .executors import engine_setting
from .results.folder import ResultsFolder, remove_tree
from .results.records import Execution
from .results.rows import read_rows


@dataclass(frozen=True)
class Removal:
    what: str
    size: int
    carry_out: Callable[[], None]


def _size(path: Path) -> int:
    files = [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
    return sum(os.lstat(file).st_size for file in files) if path.is_dir() else path.stat().st_size


def _remove(paths: list[Path], retired: Execution | None) -> None:
    if retired:
        retired.cleaned_mark.touch()  # first, so that what is missing is never taken for damage
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            remove_tree(path)
        else:
            path.unlink(missing_ok=True)


def _removal(what: str, paths: list[Path], retired: Execution | None = None) -> Iterator[Removal]:
    if found := [path for path in paths if path.exists()]:
        yield Removal(what, sum(map(_size, found)), partial(_remove, found, retired))


def file_removals(results: ResultsFolder) -> Iterator[Removal]:
    rows, executions = read_rows(results)
    current = {row.execution.folder for row in rows if row.execution}
    all_settled = True
    for execution in (e for of_a_trial in executions.values() for e in of_a_trial):
        name, attempts = results.relative(execution.folder), [a.files for a in execution.attempts]
        set_aside = [files.folder / "files" for files in attempts]
        if attempts and not attempts[-1].outcome.exists():
            all_settled = False
        elif execution.folder in current:
            yield from _removal(f"{name}: checkpoints", [execution.checkpoints])
            yield from _removal(f"{name}: files of earlier attempts", set_aside)
        else:
            bulk = [path for files in attempts for path in (files.log, files.metrics, files.memory)]
            bulk += [execution.files, execution.checkpoints, *set_aside]
            yield from _removal(f"{name}: an old run's files, logs and curves", bulk, execution)
    if all_settled:
        yield from _removal("scratch files of a launch that was killed", [results.scratch])


def image_removals(results: ResultsFolder) -> Iterator[Removal]:
    from .executors.docker import DockerExecutor

    rows, _ = read_rows(results)
    in_use = {a.request.image for row in rows if row.execution for a in row.execution.attempts}
    engine = DockerExecutor(results, engine_setting())
    for tag, size in engine.own_images(but_not_under=set(filter(None, in_use))).items():
        yield Removal(f"image {tag}", size, partial(engine.remove_image, tag))
