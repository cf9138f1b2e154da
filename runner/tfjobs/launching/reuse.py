"""Deciding whether a run still counts, from what its attempts used and what has changed since.

A run counts if nothing that it used differs from a baseline of its own: the project as each of
its attempts found it, or a later one for which `--keep-results` accepted it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from tfjobs_worker.protocol import Reads
from tfjobs_worker.protocol.cells import script_of

from ..core.units import counted
from ..planning.history import Run
from ..planning.reuse import Changes, Judge
from ..planning.trials import JobVersion, differences
from ..results.baselines import Acceptance, Baseline, Contents, Route, RunNotes
from ..results.edits import Edit, Footprint, edits_between
from ..results.folder import ResultsFolder
from ..results.provenance import MIXED_STAMP, Provenance, read_provenance, write_provenance
from ..results.read_store import ReadStore, id_of, read_notes, reads_of, write_notes
from ..results.records import Execution
from ..source.python_text import code_digest
from ..source.routing import SEED
from .baselines import baseline_of, contents_of
from .batch import Batch

_SET_ASIDE = Changes(["--keep-results set its last run aside"])
_NO_RECORD = "an attempt left no record of what it read"


class _Use(NamedTuple):
    """What one attempt used, and of which version. Either is None where it was not recorded."""

    baseline_id: str | None
    reads_id: str | None


class _Differences(NamedTuple):
    """How two provenances differ."""

    settings: list[str]  # All that is no file of the project, including `data`.
    files: list[str]


class ReadsJudge(Judge):
    """Judges the runs of a results folder for one batch. Only `store` writes anything."""

    def __init__(
        self, batch: Batch, results: ResultsFolder, executions: Mapping[str, list[Execution]]
    ) -> None:
        self._batch, self._results, self._executions = batch, results, executions
        self._store, self._contents = ReadStore(results), contents_of(batch.project)
        self._contents_id = id_of(self._contents)
        self._provenances_now: dict[str, Provenance] = {}
        self._unstored: dict[str, Baseline | Reads] = {}  # By id.
        self._baseline_ids: dict[tuple[str, str], str] = {}  # By job and provenance id.
        self._new_notes: dict[Path, tuple[Execution, RunNotes]] = {}
        self._kept: dict[Path, Changes] = {}  # By run: what `keep` has passed over.
        # Each of these is asked the same few things for thousands of runs.
        self._file_changes = cache(self._find_file_changes)
        self._provenance = cache(self._read_provenance)
        self._baseline = cache(self._read_baseline)
        self._reads = cache(self._read_reads)
        self._edits = cache(self._find_edits)
        self._differences = cache(self._find_differences)
        self._may_keep = cache(self._differ_in_code_and_data_alone)
        self._code_then = cache(self._store.code_digest_of)
        self._code_now = cache(lambda path: code_digest(batch.project.sources[path]))

    def changes(self, run: Run, version: JobVersion) -> Changes:
        execution, now = self._execution(run), self._baseline_id(version)
        uses = _uses_of(execution)
        is_as_it_was = run.trial.provenance_id == version.provenance_id and all(
            use.baseline_id == now for use in uses
        )
        if is_as_it_was and run.status.is_done:
            return Changes()
        notes = self._notes(execution)
        if notes.is_set_aside:
            return _SET_ASIDE
        uses += [_Use(uses[0].baseline_id, reads) for reads in notes.inherited_reads]
        found = self._changes_since(run, run.trial.provenance_id, uses, now)
        for acceptance in notes.acceptances:
            if found and (baseline := self._baseline(acceptance.baseline_id)):
                reads = (*(use.reads_id for use in uses), acceptance.imports_id)
                its_uses = [_Use(acceptance.baseline_id, reads_id) for reads_id in reads]
                found = self._changes_since(run, baseline.provenance_id, its_uses, now)
        if run.is_open and found.any_file_counts_since == _NO_RECORD:
            return replace(found, any_file_counts_since="it is still running")
        return found

    def keep(self, run: Run, version: JobVersion, instead_of: Sequence[Run]) -> None:
        execution, now = self._execution(run), self._baseline_id(version)
        if not self._may_keep(run.trial.provenance_id, version.provenance_id):
            return
        self._kept[execution.folder] = self.changes(run, version)
        then = self._baseline(_uses_of(execution)[0].baseline_id)
        imports = set(self._batch.jobs[version.job.name].routes.imports)
        brought_in = Reads(looked_at=sorted(imports - set(then.imports if then else ())))
        notes = self._notes(execution)
        acceptances = [*notes.acceptances, Acceptance(now, self._hold(brought_in))]
        self._new_notes[execution.folder] = execution, replace(notes, acceptances=acceptances)
        for other in map(self._execution, instead_of):
            self._new_notes[other.folder] = other, replace(self._notes(other), is_set_aside=True)

    def store(self) -> None:
        """Stores what `keep` decided, and the provenances that the plan's trials refer to."""
        for provenance_id, provenance in self._provenances_now.items():
            if not self._results.provenance(provenance_id).exists():
                write_provenance(self._results, provenance)
        if not self._new_notes:
            return
        for record in (self._contents, *self._unstored.values()):
            self._store.put(record)
        used: set[str | None] = set()
        for execution, notes in self._new_notes.values():
            used.update(reads_of(*execution.attempts), notes.inherited_reads)
            used.update(acceptance.imports_id for acceptance in notes.acceptances)
        sources = self._batch.project.sources
        for path in {path for reads in map(self._reads, used) if reads for path in reads.looked_at}:
            if path.endswith(".py") and path in sources:
                self._store.remember_code(sources[path])
        for execution, notes in self._new_notes.values():
            write_notes(execution, notes)
        self._new_notes.clear()

    @property
    def notes(self) -> list[str]:
        if not self._kept:
            return []
        what = dict.fromkeys(text for changes in self._kept.values() for text in changes.what)
        trials = counted(len(self._kept), "finished trial")
        return [f"--keep-results keeps {trials} although {Changes(list(what))}."]

    # Records.

    def _execution(self, run: Run) -> Execution:
        return next(e for e in reversed(self._executions[run.trial.id]) if e.number == run.number)

    def _notes(self, execution: Execution) -> RunNotes:
        changed = self._new_notes.get(execution.folder)
        return changed[1] if changed else read_notes(execution)

    def _hold(self, record: Baseline | Reads) -> str:
        self._unstored[record_id := id_of(record)] = record
        return record_id

    def _baseline_id(self, version: JobVersion) -> str:
        key = version.job.name, version.provenance_id
        if key not in self._baseline_ids:
            self._provenances_now[version.provenance_id] = version.provenance
            self._baseline_ids[key] = self._hold(baseline_of(self._batch, *key, self._contents_id))
        return self._baseline_ids[key]

    def _now(self, baseline_id: str) -> Baseline:
        return cast(Baseline, self._unstored[baseline_id])

    def _read_provenance(self, provenance_id: str) -> Provenance:
        known = self._provenances_now.get(provenance_id)
        return known or read_provenance(self._results, provenance_id)

    def _read_baseline(self, baseline_id: str | None) -> Baseline | None:
        held = self._unstored.get(baseline_id or "")
        return held if isinstance(held, Baseline) else self._store.get(baseline_id, Baseline)

    def _read_reads(self, reads_id: str | None) -> Reads | None:
        held = self._unstored.get(reads_id or "")
        return held if isinstance(held, Reads) else self._store.get(reads_id, Reads)

    # Comparing.

    def _changes_since(
        self, run: Run, provenance_id: str, uses: Sequence[_Use], now_id: str
    ) -> Changes:
        names, is_done = (*run.trial.values, SEED), run.status.is_done
        found = [self._file_changes(use, provenance_id, now_id, names, is_done) for use in uses]
        now = self._now(now_id)
        settings = self._differences(provenance_id, now.provenance_id).settings
        baselines = filter(None, (self._baseline(use.baseline_id) for use in uses))
        data = (text for then in baselines for text in _changed_data_folders(then, now))
        files = (text for changes in found for text in changes.what)
        what = dict.fromkeys([*settings, *data, *files])
        doubts = (changes.any_file_counts_since for changes in found if changes)
        return Changes(list(what), next(filter(None, doubts), None))

    def _find_file_changes(
        self, use: _Use, provenance_id: str, now_id: str, names: tuple[str, ...], is_done: bool
    ) -> Changes:
        then, now = self._baseline(use.baseline_id) or Baseline(provenance_id), self._now(now_id)
        reads, edits = self._reads(use.reads_id), self._edits(then.contents_id)
        if not reads or not edits or reads.unknown_because:
            files = self._differences(then.provenance_id, now.provenance_id).files
            return Changes(files, _why_unknown(use, reads))
        if then.contents_id == now.contents_id:
            return Changes()
        footprint = Footprint(reads)
        edited = self._edited(footprint, reads, *edits, is_done=is_done)
        if edited or reads.modules:  # The part of the record that names files answers for routes.
            return Changes(edited)
        return Changes(_rerouted(then, now, names, footprint))

    def _find_differences(self, before_id: str, after_id: str) -> _Differences:
        if before_id == after_id:
            return _Differences([], [])
        before, after = self._provenance(before_id), self._provenance(after_id)
        if before == Provenance():
            return _Differences([f"its record bases/{before_id}.json is missing or damaged"], [])
        return _Differences(
            differences(replace(before, files=after.files), after),
            differences(replace(after, files=before.files), after),
        )

    def _differ_in_code_and_data_alone(self, before_id: str, after_id: str) -> bool:
        before, after = self._provenance(before_id), self._provenance(after_id)
        is_of_one_version = MIXED_STAMP not in before.data.values()
        return (
            is_of_one_version and replace(before, files=after.files, data=after.data).id == after_id
        )

    def _find_edits(self, contents_id: str | None) -> tuple[Contents, dict[str, Edit]] | None:
        if contents_id == self._contents_id:
            return self._contents, {}
        before = self._store.get(contents_id, Contents)
        return (before, edits_between(before, self._contents)) if before else None

    def _edited(
        self,
        footprint: Footprint,
        reads: Reads,
        before: Contents,
        edits: dict[str, Edit],
        *,
        is_done: bool,
    ) -> list[str]:
        def is_the_same_code(path: str) -> bool:
            # Checkpoints know their places by line, so an unfinished run needs the very same text.
            if not (is_done and path.endswith(".py")):
                return False
            ran = (before.digests.get(name) for name in reads.looked_at if name.endswith(".py"))
            if not all(self._code_then(digest) for digest in ran if digest):
                return False  # One of them may look at the others' lines or sizes.
            then = self._code_then(before.digests[path])
            return bool(then) and then == self._code_now(path)

        paths = footprint.concerning(edits, before, self._contents, is_the_same_code)
        notebooks = {script_of(name): name for name in self._batch.project.notebooks}
        return [f"{notebooks.get(path, path)} {edits[path]}" for path in paths]


def _uses_of(execution: Execution) -> list[_Use]:
    if execution.damage or not execution.attempts:
        return [_Use(None, None)]
    return [_Use(a.request.baseline_id, reads) for a in execution.attempts for reads in reads_of(a)]


def _why_unknown(use: _Use, reads: Reads | None) -> str:
    if reads and reads.unknown_because:
        return reads.unknown_because
    if use.baseline_id is None:
        return "what it read was not recorded"
    return _NO_RECORD


def _changed_data_folders(then: Baseline, now: Baseline) -> list[str]:
    """Names the `data` in which a folder has come or gone, as that of a new class does."""
    known = then.data_folders.items()
    return [f"data {path} changed" for path, its in known if now.data_folders.get(path, its) != its]


def _rerouted(
    then: Baseline, now: Baseline, names: Iterable[str], footprint: Footprint
) -> list[str]:
    """Returns how a file that only the host reads has changed what a trial would be given."""

    def as_it_matters(route: Route | None) -> Route | None:
        return route and Route(route.target, list(filter(footprint.has, route.files)))

    found = []
    if then.search_path != now.search_path:
        found.append("the folders to import from changed, as by pyproject.toml or setup.py")
    # A trial of an earlier `tfjobs run` may have a name that the present command lacks.
    for name in (name for name in dict.fromkeys(names) if name in now.routes or name == SEED):
        if as_it_matters(then.routes.get(name)) != as_it_matters(route := now.routes.get(name)):
            files = ", ".join(dict.fromkeys(route.files)) if route else ""
            target = route.target if route else "nothing"
            found.append(f"{name} now sets {target}" + (f" in {files}" if files else ""))
    return found
