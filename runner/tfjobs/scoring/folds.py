"""Grouping the values that a script logs with `fold=` into folds."""

from tfjobs_worker.protocol import events

from ..core.digest import canonical
from .scores import Metrics, Model


class Folds:
    """The folds that the script logs with `fold=`, each with its last value of each name."""

    def __init__(self) -> None:
        self.folds: list[Model] = []
        self._last_epochs: list[int] = []  # A fold that is logged without epochs has 0.
        # By label: the fold, and the epoch at which each of its values was logged.
        self._open: dict[str, tuple[Model, dict[str, int | None]]] = {}
        self._previous = ""

    @property
    def last_looks_whole(self) -> bool:
        """Whether the last fold has all the values and epochs that the one before it has."""
        return len(self.folds) < 2 or (
            got_as_far(self.folds[-1], self.folds[-2])
            and self._last_epochs[-1] >= self._last_epochs[-2]
        )

    def take(self, event: events.Logged) -> None:
        values, epoch = dict(event.values), event.epoch
        name = values.pop("fold")
        label = canonical(name)
        if label not in self._open or self._starts_again(label, values, epoch):
            loop = (event.loop or {}) | {"fold": name}
            fold = Model(
                place="",
                configuration="",
                loop=loop,
                used={},
                metrics={},
                continues=False,
                finished=True,
            )
            self._open[label] = fold, {}
            self.folds.append(fold)
            self._last_epochs.append(0)
        fold, epochs = self._open[label]
        fold["metrics"].update(values)
        epochs.update(dict.fromkeys(values, epoch))
        self._previous = label
        if fold is self.folds[-1] and epoch is not None:
            self._last_epochs[-1] = epoch

    def _starts_again(self, label: str, values: Metrics, epoch: int | None) -> bool:
        """Returns whether an outer loop has begun this fold anew, rather than gone on with it."""
        _, epochs = self._open[label]
        earlier = [epochs[name] for name in values if name in epochs]
        return label != self._previous and any(
            epoch is None if then is None else epoch is not None and epoch <= then
            for then in earlier
        )


def got_as_far(model: Model, earlier: Model) -> bool:
    """Returns whether a model has all the epochs and metrics that an earlier one has."""
    epochs, earlier_epochs = (each["used"].get("epochs") or 0 for each in (model, earlier))
    return epochs >= earlier_epochs and model["metrics"].keys() >= earlier["metrics"].keys()
