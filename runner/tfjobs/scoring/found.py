"""Adding the scores that a script computes, prints or writes to those of Keras and `log`."""

from tfjobs_worker.protocol import events

from ..core.notes import Note
from .computed import ComputedScores, Found
from .ledger import ModelLedger
from .printed import PrintedScores
from .scores import Metrics, Training


class FoundScores:
    """Takes each event just after the ledger does, and asks it which model is meant."""

    def __init__(self, ledger: ModelLedger) -> None:
        self._ledger = ledger
        self._computed, self._printed = ComputedScores(), PrintedScores()
        self._written = events.Written({})
        self._logged: set[str] = set()
        self._from_keras: set[str] = set()
        self.notes: list[Note] = []

    def take(self, event: events.Event) -> None:
        match event:
            case events.FitBegins():
                self._computed.take_fit(event, self._ledger.number_of(event.model))
                self._printed.take_fit(event, self._ledger.number_of(event.model))
            case events.FitEnded():
                self._printed.take_fit(event, self._ledger.number_of(event.model))
            case events.Computed():
                self._computed.take(event, self._ledger.active_for(event))
            case events.Printed():
                self._printed.take(event, self._ledger.active_for(event))
            case events.Written():
                self._written = event
            case events.Logged():
                self._logged.update(event.values)
            case events.EpochEnded():
                self._from_keras.update(event.values)
            case events.Leader() | events.SplitScored():
                self._from_keras.update(event.scores)

    def add_to(self, training: Training, last: Metrics, *, finished: bool) -> Metrics:
        """Adds the scores to `training`, and returns `last` with them.

        What the job's `metrics` key names replaces any other value of its name. A score from
        a library replaces nothing.
        """
        computed = self._computed.found(
            training, self._from_keras | self._logged, finished=finished
        )
        printed = self._printed.found(len(training["models"]), finished=finished)
        written = Found(overall=self._written.values, last=self._written.values)
        if declared := list(dict.fromkeys([*printed.last, *written.last])):
            training["declared"] = declared
        by_model = (name for values in computed.by_model.values() for name in values)
        if unasked := sorted({*by_model, *computed.overall} - {*declared}):
            training["computed"] = unasked
        for name in printed.last:
            training["overall"].pop(name, None)
            computed.overall.pop(name, None)
        models = training["models"]
        for found in (computed, printed, written):
            for number, values in found.by_model.items():
                models[number]["metrics"] = models[number]["metrics"] | values
            if len(models) == 1:
                models[0]["metrics"] = models[0]["metrics"] | found.last
            training["overall"] |= found.overall
            last = last | found.last
        if finished:
            # A script that names its scores itself needs no advice on how to.
            advice = [] if declared or self._logged else computed.notes
            problem = self._written.problem
            self.notes = [Note("metrics-file-unread", problem)] if problem else []
            self.notes += printed.notes + advice
        return last
