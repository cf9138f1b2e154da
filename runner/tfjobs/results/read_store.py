"""The records that tell whether an edit concerns a run. They are stored in `reads/`.

Each is named by its content, so trials that used the same things share one. A record that is
missing or damaged reads as None, and then every file of the project counts.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tfjobs_worker.protocol import Reads, write_atomically

from ..core.digest import digest
from ..source.project import content_digest
from ..source.python_text import code_digest
from .baselines import Baseline, Contents, RunNotes
from .folder import ResultsFolder
from .records import Attempt, Execution
from .serialization import from_plain, load, save, to_plain

T = TypeVar("T")
_NOTES = "reuse.json"  # In a run's folder.


def id_of(record: object) -> str:
    return digest(to_plain(record))


class ReadStore:
    def __init__(self, results: ResultsFolder) -> None:
        self._folder, self._snapshot = results.path / "reads", results.snapshot

    def put(self, record: object) -> str:
        """Stores the record unless it is there, and returns its id."""
        record_id = id_of(record)
        if self.get(record_id, type(record)) is None:
            self._folder.mkdir(exist_ok=True)
            save(self._folder / f"{record_id}.json", record)
        return record_id

    def get(self, record_id: str | None, kind: type[T]) -> T | None:
        with suppress(OSError, ValueError):
            stored = json.loads((self._folder / f"{record_id}.json").read_bytes())
            if digest(stored) == record_id:  # As stored, since `kind` may have gained fields.
                return from_plain(stored, kind)
        return None

    def take_reads(self, path: Path) -> list[str]:
        """Stores the record that a worker wrote, if there is one, and returns the ids of its parts.

        The long list of modules is a part of its own, since trials whose files differ share it.
        """
        try:
            reads = load(path, Reads)
        except (OSError, ValueError):
            return []
        for name in (name for name in reads.looked_at if name.endswith(".py")):
            try:
                source = (self._snapshot / name).read_bytes()
            except OSError:
                continue
            self.remember_code(source)
        if not reads.modules:
            return [self.put(reads)]
        return [self.put(replace(reads, modules=[])), self.put(Reads(modules=reads.modules))]

    def remember_code(self, source: bytes) -> None:
        """Stores a Python file's `code_digest`, which cannot be worked out once it is edited."""
        path = self._folder / f"{content_digest(source)}.code"
        if not path.exists():
            self._folder.mkdir(exist_ok=True)
            write_atomically(path, code_digest(source))

    def code_digest_of(self, file_digest: str) -> str:
        """Returns what `remember_code` stored for a file with this content, or the empty text."""
        with suppress(OSError, ValueError):
            return (self._folder / f"{file_digest}.code").read_text()
        return ""

    def unneeded(self, kept: Iterable[Execution]) -> list[Path]:
        """Returns the files that say nothing about any of these runs."""
        reads: set[str | None] = set()
        baselines: set[str | None] = set()
        for execution in kept:
            notes = read_notes(execution)
            reads.update(reads_of(*execution.attempts), notes.inherited_reads)
            reads.update(acceptance.imports_id for acceptance in notes.acceptances)
            baselines.update(attempt.request.baseline_id for attempt in execution.attempts)
            baselines.update(acceptance.baseline_id for acceptance in notes.acceptances)
        versions = {its.contents_id for name in baselines if (its := self.get(name, Baseline))}
        needed = reads | baselines | versions
        for contents in filter(None, (self.get(name, Contents) for name in versions)):
            needed.update(contents.digests.values())
        return [path for path in self._folder.glob("*") if path.stem not in needed]


def read_notes(execution: Execution) -> RunNotes:
    try:
        return load(execution.folder / _NOTES, RunNotes)
    except FileNotFoundError:
        return RunNotes()
    except ValueError:
        return RunNotes(inherited_reads=[None])


def write_notes(execution: Execution, notes: RunNotes) -> None:
    save(execution.folder / _NOTES, notes, durable=True)


def reads_of(*attempts: Attempt) -> list[str | None]:
    """Returns the ids of what the attempts used, with None for one of which that is not known."""
    found: list[str | None] = []
    for attempt in attempts:
        found += (
            attempt.outcome.reads_ids if attempt.outcome and attempt.outcome.reads_ids else [None]
        )
    return found


def inherit_reads(execution: Execution, earlier: Execution) -> None:
    """Notes that a run goes on from another's checkpoints, and so from all that went into them."""
    inherited = [*read_notes(earlier).inherited_reads, *reads_of(*earlier.attempts)]
    write_notes(execution, RunNotes(inherited_reads=list(dict.fromkeys(inherited))))
