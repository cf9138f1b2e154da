"""A run's `trial.json`, whose long list of inputs is stored once for all the runs that share it.

Each of many trials may take all of many others. Otherwise the records, and the time that it takes
to read them, would grow with the square of the trials.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ..core.digest import digest
from .folder import ResultsFolder
from .serialization import load, save, to_plain
from .trial import Input, Trial

_MOST_INLINE = 16
_FOLDER = "input-lists"


def save_trial(record: Path, trial: Trial, *, durable: bool = False) -> None:
    list_id = _id_of(trial.inputs) if len(trial.inputs) > _MOST_INLINE else None
    if list_id and not _is_sound(path := _list_path(record, list_id)):
        path.parent.mkdir(exist_ok=True)
        save(path, trial.inputs, durable=True)
    inline = () if list_id else trial.inputs
    save(record, replace(trial, inputs=inline, input_list=list_id), durable=durable)


def load_trial(record: Path) -> Trial:
    """Raises FileNotFoundError or ValueError if the record, or its list, is missing or damaged."""
    return with_inputs(record, load(record, Trial))


def with_inputs(record: Path, trial: Trial) -> Trial:
    """Returns the trial of that record with the inputs of its list, if it has one."""
    if trial.input_list is None:
        return trial
    return replace(trial, inputs=_read_list(_list_path(record, trial.input_list)))


def unneeded_lists(results: ResultsFolder, stored: Iterable[Trial]) -> list[Path]:
    """Returns the lists that none of these loaded trials refers to."""
    needed = {trial.input_list for trial in stored}
    return [path for path in (results.path / _FOLDER).glob("*.json") if path.stem not in needed]


@lru_cache(maxsize=16)
def _id_of(inputs: tuple[Input, ...]) -> str:
    return digest(to_plain(inputs))


def _list_path(record: Path, list_id: str) -> Path:
    results = record.parents[3]  # The record is at trials/<trial id>/run-<n>/trial.json.
    return results / _FOLDER / f"{list_id}.json"


def _is_sound(path: Path) -> bool:
    with suppress(FileNotFoundError, ValueError):
        return bool(_read_list(path))
    return False


def _read_list(path: Path) -> tuple[Input, ...]:
    return _read_version(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=256)
def _read_version(path: Path, _mtime_ns: int) -> tuple[Input, ...]:
    return tuple(load(path, list[Input]))
