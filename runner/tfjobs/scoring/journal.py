"""Summarising the journal in which a worker records an attempt's events."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tfjobs_worker.protocol import ScriptEnding, events, storable

from ..core.notes import Note
from .facts import Facts
from .found import FoundScores
from .ledger import ModelLedger
from .scores import Metrics, Training


@dataclass
class JournalSummary:
    """What an attempt's journal says, reduced to what its outcome needs."""

    metrics: Metrics = field(default_factory=dict)
    training: Training | None = None  # It is None if an earlier release wrote the journal.
    rows: int = 0
    facts: Facts = field(default_factory=Facts)
    notes: list[Note] = field(default_factory=list)
    end: events.End | None = None


def summarise(journal: Iterable[events.Event]) -> JournalSummary:
    """Returns the last metrics, the models, the facts and the ending that the events give."""
    summary, ledger, names_its_models = JournalSummary(), ModelLedger(), True
    epochs: dict[str, dict[int | None, Metrics]] = {}  # Only of the fits that may still be running.
    fitted: Metrics = {}
    tested: Metrics = {}
    logged: Metrics = {}
    found = FoundScores(ledger)
    for event in journal:
        if isinstance(event, events.Measured):
            event.values = {name: storable(value) for name, value in event.values.items()}
            summary.rows += sum(not isinstance(value, str) for value in event.values.values())
        ledger.take(event)
        found.take(event)
        match event:
            case events.EpochEnded():
                fitted = epochs.setdefault(event.call, {})[event.epoch] = event.values
            case events.EpochKept():
                fitted = epochs.pop(event.call, {}).get(event.epoch, fitted)
            case events.Evaluated():
                tested = {f"test_{name}": value for name, value in event.values.items()}
            case events.Logged():
                logged.update(event.values)
                names_its_models &= event.place is not None
            case events.CallBegins():
                names_its_models &= event.model is not None
            case events.Fact():
                summary.facts = summary.facts.updated(Facts.model_validate(event.values))
            case events.Noted():
                note = Note(event.code, event.text, place=event.place)
                summary.notes += [note] if note not in summary.notes else []
            case events.VariableUnset():
                names = sorted({*summary.facts.unset_variables, event.name})
                summary.facts = summary.facts.updated(Facts(unset_variables=names))
            # A child process may be refused just before the main one ends well.
            case events.End() if not summary.end or summary.end.ending is not ScriptEnding.REFUSED:
                summary.end = event
    summary.metrics = fitted | tested | logged
    if names_its_models:
        finished = summary.end is not None and summary.end.ending is ScriptEnding.FINISHED
        summary.training = ledger.training(summary.metrics, finished=finished)
        summary.metrics = found.add_to(summary.training, summary.metrics, finished=finished)
        summary.notes += found.notes
    return summary
