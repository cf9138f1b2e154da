"""Variables that came into being during a segment: of layers and optimizers built on first use."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from .errors import CannotCheckpoint, ReplayMismatch
from .keras_kinds import classes, optimizer_classes, variables_of


def _is_built(holder: Any) -> bool:
    return bool(getattr(holder, "built", getattr(holder, "_built", False)))


class LateVariables:
    def __init__(self, holders: Sequence[Any]) -> None:
        optimizers = optimizer_classes()
        self._optimizers: list[Any] = [
            holder for holder in holders if isinstance(holder, optimizers)
        ]
        self._models = [holder for holder in holders if not isinstance(holder, optimizers)]
        self._early = {id(v): v for holder in holders for v in variables_of(holder)}
        layers = classes("layers.Layer")
        self._unbuilt: list[Any] = [
            h for h in holders if isinstance(h, layers) and not _is_built(h)
        ]
        self._unbuilt_optimizers = [o for o in self._optimizers if not _is_built(o)]

    def was_unbuilt(self, holder: Any) -> bool:
        return any(holder is other for other in (*self._unbuilt, *self._unbuilt_optimizers))

    def current(self) -> list[Any]:
        found = {id(v): v for h in (*self._models, *self._optimizers) for v in variables_of(h)}
        return [variable for key, variable in found.items() if key not in self._early]

    def recipe(self, loose: Sequence[Any]) -> dict[str, Any]:
        """How to bring them into being again. `loose` are variables that no layer owns."""
        positions = {}
        for position, variable in enumerate(self._trainable(loose)):
            backing = getattr(variable, "_value", variable)
            for key in (id(variable), id(backing), getattr(backing, "_unique_id", None)):
                positions[key] = position
        return {
            "layers": [_is_built(layer) and layer.get_build_config() for layer in self._unbuilt],
            "optimizers": [_optimized(o, positions) for o in self._unbuilt_optimizers],
            "shapes": self._shapes(),
        }

    def build(self, recipe: dict[str, Any], loose: Sequence[Any]) -> None:
        for layer, config in zip(self._unbuilt, recipe["layers"], strict=True):
            if config and not _is_built(layer):
                with warnings.catch_warnings():  # the shapes below tell whether it worked
                    warnings.simplefilter("ignore")
                    layer.build_from_config(config)
        variables = self._trainable(loose)
        for optimizer, chosen in zip(self._unbuilt_optimizers, recipe["optimizers"], strict=True):
            if chosen and not _is_built(optimizer) and max(chosen) < len(variables):
                optimizer.build([variables[position] for position in chosen])
        if self._shapes() != recipe["shapes"]:
            raise ReplayMismatch("the model could not be built as it was; build it before `fit`")

    def _trainable(self, loose: Sequence[Any]) -> list[Any]:
        owned = [variable for model in self._models for variable in variables_of(model)]
        return list({id(variable): variable for variable in (*owned, *loose)}.values())

    def _shapes(self) -> list[tuple[int, ...]]:
        return [tuple(variable.shape) for variable in self.current()]


def _optimized(optimizer: Any, positions: dict[Any, int]) -> list[int] | None:
    if hasattr(optimizer, "_create_all_weights"):
        raise CannotCheckpoint("it uses a legacy tf_keras optimizer")
    if not _is_built(optimizer):
        return None
    if hasattr(optimizer, "_index_dict"):  # tf_keras
        keys = sorted(optimizer._index_dict, key=optimizer._index_dict.get)
    else:
        keys = [id(variable) for variable in optimizer._trainable_variables]
    if not all(key in positions for key in keys):
        raise CannotCheckpoint("an optimizer updates variables that are not kept")
    return [positions[key] for key in keys]
