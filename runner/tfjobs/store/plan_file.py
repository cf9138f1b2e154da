"""Storing the trials of a launch: `plan.json`, and those that a search has added since.

Writing all of a long search's trials for each new one would make it slower as it grows. So they are
appended to a second file, whose first line has the checksum of the `plan.json` that it continues.
"""

import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from operator import is_

from tfjobs_worker.protocol import write_atomically
from tfjobs_worker.protocol.files import read_lines

from ..records.trial import Trial
from .folder import ResultsFolder
from .serialization import from_plain, to_plain


def load_plan(results: ResultsFolder) -> list[Trial]:
    """Raises FileNotFoundError or ValueError if the plan is missing or damaged."""
    # In this order, a plan that is written meanwhile has all that was added.
    added, whole = list(read_lines(results.plan_additions)), results.plan.read_bytes()
    trials = from_plain(json.loads(whole), list[Trial])
    if added and int(added[0]) == zlib.crc32(whole):
        trials += [from_plain(json.loads(line), Trial) for line in added[1:]]
    return trials


def write_plan(results: ResultsFolder, trials: Sequence[Trial]) -> int:
    """Writes the whole plan, and returns its checksum."""
    text = "[\n" + ",\n".join(map(_line, trials)) + "\n]\n"
    write_atomically(results.plan, text, durable=True)
    results.plan_additions.unlink(missing_ok=True)
    return zlib.crc32(text.encode())


def _line(trial: Trial) -> str:
    # Each of many trials may take all of many others, so the plan leaves their inputs out.
    return json.dumps(to_plain(replace(trial, inputs=()) if trial.inputs else trial))


class PlanWriter:
    """Stores the plan of one launch each time that it changes."""

    def __init__(self, results: ResultsFolder) -> None:
        self._results = results
        self._saved: Sequence[Trial] = ()
        self._checksum: int | None = None
        self._has_additions = False

    def save(self, trials: Sequence[Trial]) -> None:
        saved, self._saved = self._saved, tuple(trials)
        # This is unset while it writes, so that the save after a failed one begins anew.
        checksum, self._checksum = self._checksum, None
        if checksum is None or len(trials) < len(saved) or not all(map(is_, saved, trials)):
            checksum, self._has_additions = write_plan(self._results, trials), False
        elif lines := list(map(_line, trials[len(saved) :])):
            first = [] if self._has_additions else [str(checksum)]
            self._has_additions = True
            with self._results.plan_additions.open("a") as file:
                file.write("\n".join([*first, *lines, ""]))
                file.flush()
                os.fsync(file.fileno())
        self._checksum = checksum

    def finish(self) -> None:
        """Leaves all of the plan in `plan.json`."""
        if self._has_additions:
            self._checksum = None
            self.save(self._saved)
