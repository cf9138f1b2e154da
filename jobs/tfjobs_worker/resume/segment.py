"""One `fit`, `evaluate` or `rounds` loop: its fingerprint, its checkpoints, its restoration."""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..shutdown import paths_open_for_writing
from . import datasets, randomness
from .errors import CannotCheckpoint, ReplayMismatch
from .files import FileChanges
from .graph import Graph
from .session import Session
from .store import FINAL

MODEL = "a different model"
DATA = "different data"
_STATE = "state.pickle"
_ARRAYS = "arrays.bin"


@contextmanager
def open_segment(
    session: Session,
    roots: Mapping[str, Any],
    *,
    inputs: Iterable[Any] = (),
    files_elsewhere: Iterable[str] = (),
) -> Iterator[Segment | None]:
    """Gives None where this call is not to be checkpointed.

    `roots` is all that the segment depends on, each named for how it would differ on a replay.
    """
    if not session.guards_calls_here():
        yield None
        return
    assert session.store is not None
    number = session.segments_begun
    session.segments_begun += 1
    try:
        segment = Segment(session, number, roots, inputs, files_elsewhere)
    except Exception as error:  # arbitrary objects are inspected, and training must not suffer
        if number < session.store.segments_saved:
            session.mismatch(f"its state could not be inspected ({error})")
        session.give_up(_reason(error))
        segment = None
    if segment is not None:
        segment.check_replay()
    session.in_segment = True
    try:
        yield segment
    finally:
        session.in_segment = False


def _reason(error: Exception) -> str:
    if isinstance(error, CannotCheckpoint):
        return str(error)
    return f"its state could not be saved ({type(error).__name__}: {error})"


class Segment:
    def __init__(
        self,
        session: Session,
        number: int,
        roots: Mapping[str, Any],
        inputs: Iterable[Any],
        files_elsewhere: Iterable[str],
    ) -> None:
        assert session.store is not None
        self.session, self.number, self._store = session, number, session.store
        tf = sys.modules.get("tensorflow")
        if tf is not None:
            datasets.count_passes()
        self.graph = Graph(roots, inputs)
        request = session.request
        setting = (request.identity, request.cpus, tf and tf.__version__)
        self.fingerprint = {"other code or software": repr(setting), **self.graph.fingerprint}
        self._files = FileChanges(request.work_dir, files_elsewhere)
        self._journal_start = session.recorder.journal.size()
        self.saved_step = self._store.latest(number)
        self.saved: dict[str, Any] = {}

    def check_replay(self) -> None:
        """Reads what the checkpoint says about itself, and leaves if this is not its place."""
        if self.saved_step is None:
            return
        with (self._store.path(self.number, self.saved_step) / _STATE).open("rb") as file:
            self._header = pickle.load(file)
        saved = self._header["fingerprint"]
        if saved.keys() != self.fingerprint.keys():
            self.session.mismatch("it made different calls before the checkpoint")
        for difference, digest in saved.items():
            if self.fingerprint[difference] != digest:
                where = self.graph.first_difference(self._header["marks"])
                self.session.mismatch(f"it arrived at call {self.number} with {difference}{where}")
        self.saved = self._header["payload"]

    @property
    def finished_earlier(self) -> bool:
        return self.saved_step == FINAL

    def restore(self) -> None:
        assert self.saved_step is not None
        folder = self._store.path(self.number, self.saved_step)
        try:
            with (folder / _STATE).open("rb") as file, (folder / _ARRAYS).open("rb") as arrays:
                pickle.load(file)
                self.graph.restore(file, arrays)
            self._files.restore(folder, self._header["files"])
            randomness.restore(self._header["random"])
        except ReplayMismatch as error:
            self.session.mismatch(str(error))
        except Exception as error:
            self.session.mismatch(f"its state could not be restored ({error!r})")
        self.session.recorder.record_again(self._header["recorded"])
        self.session.set_replaying(True)
        if not self._header["exact"]:
            self.session.lose_exactness()

    def begin_training(self) -> None:
        """Between two segments is the cheapest place to recycle: all is saved already."""
        if self.session.wants_to_recycle():
            self.session.recycle()
        self.session.begin_training()

    def after_step(self, step: int, payload: Mapping[str, Any], *, traced: bool = False) -> None:
        """Checkpoints and recycles if it is time. `step` is the next epoch or round."""
        recycle = self.session.wants_to_recycle()
        due = recycle or self.session.wants_a_checkpoint()
        if due and self._save(step, payload, traced) and recycle:
            self.session.recycle()

    def finish(self, payload: Mapping[str, Any]) -> None:
        if self.session.can_checkpoint:
            self._save(FINAL, payload, traced=False)

    def _save(self, step: int, payload: Mapping[str, Any], traced: bool) -> bool:
        began = time.monotonic()
        try:
            self._require_no_open_outputs()
            changed = self.graph.changed()
            if traced and self.graph.python_state_changed(changed, MODEL):
                # The running graph has the old values baked in, and a new one would not.
                raise CannotCheckpoint(
                    "it changes Python values that the model uses during fit; use a variable"
                )
            with self._store.writing(self.number, step) as folder:
                header = {
                    "fingerprint": self.fingerprint,
                    "marks": self.graph.marks,
                    "payload": dict(payload),
                    "files": self._files.save(folder, self._store.path(self.number, step)),
                    "random": randomness.capture(),
                    "recorded": self._recorded(),
                    "exact": self.session.exact,
                }
                with (folder / _STATE).open("wb") as file, (folder / _ARRAYS).open("wb") as arrays:
                    pickle.dump(header, file)
                    self.graph.save(file, arrays, changed)
        except Exception as error:
            self.session.give_up(_reason(error))
            return False
        self.session.note_checkpoint(time.monotonic() - began)
        return True

    def _require_no_open_outputs(self) -> None:
        outputs = tuple(os.path.realpath(path) + os.sep for path in self.session.request.outputs)
        for path in paths_open_for_writing() if outputs else ():
            if (
                path.startswith(outputs)
                and "tfevents" not in path
                and not self._files.watches(path)
            ):
                raise CannotCheckpoint(f"it keeps {path} open, which a replay would start over")

    def _recorded(self) -> bytes:
        """The metrics of this segment, so that the last attempt's journal is the whole story."""
        with self.session.recorder.journal.path.open("rb") as journal:
            journal.seek(self._journal_start)
            return b"".join(line for line in journal if not line.startswith(b'{"kind": "fact"'))
