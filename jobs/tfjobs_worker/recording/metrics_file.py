"""Reading the scores that a script writes to the job's `metrics.file`."""

from __future__ import annotations

import csv
import json
from contextlib import suppress
from pathlib import Path

from ..protocol import MIB, Request, events
from ..protocol.text import UndecodableText, decode
from . import csv_rows, score_table
from .patterns import number_in
from .recorder import Recorder, scalars

_LARGEST_FILE = 16 * MIB
_MOST_VALUES = 500


def _own_path(request: Request) -> Path:
    path = Path(request.work_dir, request.metrics_file or "")
    if not path.resolve().is_relative_to(Path(request.work_dir).resolve()):
        raise ValueError("a link leads from it to a folder that trials share")
    return path


def remove_stale_copy(request: Request) -> None:
    """Removes the copy that came with the project, since it holds the scores of another run."""
    if request.metrics_file:
        with suppress(ValueError, FileNotFoundError, NotADirectoryError, IsADirectoryError):
            _own_path(request).unlink()


def note_if_early(request: Request, recorder: Recorder) -> None:
    """Notes a file that is there already when a fit begins, as in a loop over folds."""
    if request.metrics_file and Path(request.work_dir, request.metrics_file).exists():
        recorder.note(
            "metrics-file-early",
            f"{request.metrics_file} was written before the last fit. What it holds at the end "
            "is the score, and is not averaged over models.",
        )


def scores(request: Request) -> events.Written:
    """Returns what the file holds once the trial's processes have ended."""
    name = request.metrics_file
    try:
        return events.Written(read(_own_path(request)))
    except FileNotFoundError:
        return events.Written({}, f"the script did not write {name}, which `metrics.file` names.")
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        return events.Written({}, f"{name} gave no scores: {error}.")


def read(path: Path) -> events.Scalars:
    """Returns the scores in a JSON, JSON Lines or CSV file. Raises ValueError if in doubt."""
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"it is larger than {_LARGEST_FILE // MIB} MiB")
    try:
        text = decode(path.read_bytes())
    except UndecodableText:
        raise ValueError('it is not UTF-8; write it with encoding="utf-8"') from None
    if path.suffix == ".csv":
        found = score_table.scores_in(csv_rows.read(text))
    elif path.suffix == ".jsonl":
        lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        rows = [score_table.ScoreRow(number, _flat(line)) for number, line in lines]
        found = score_table.scores_in(rows, is_a_log=True)
    else:
        found = {n: v for n, v in _flat(text).items() if not isinstance(v, str)}
    values: events.Scalars = {name: value for name, value in found.items() if name}
    if not 0 < len(values) <= _MOST_VALUES:
        raise ValueError(f"it holds {len(values)} numbers, and not 1 to {_MOST_VALUES}")
    return values


def _flat(text: str) -> events.Scalars:
    content = json.loads(text)
    if not isinstance(content, dict):
        raise ValueError('it is not an object such as {"auc": 0.9}')
    return {
        name: number
        if isinstance(value, str) and (number := number_in(value)) is not None
        else value
        for name, value in scalars(content)
    }
