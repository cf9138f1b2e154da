"""Holding TensorFlow to the cards, and the part of a card, that a trial was given."""

from __future__ import annotations

import copy
import math
import os
import sys
from contextlib import suppress
from typing import Any

from ...patching import patch
from ...protocol import MIB, Request
from ..imports import tensorflow_context

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_GIVEN = os.environ.get(_VISIBLE)


def claim(tf: Any, request: Request) -> None:
    """Applies the trial's share. It must be called after the import and before CUDA starts."""
    # Scripts often pick card 0 for themselves, which may be another trial's.
    os.environ.pop(_VISIBLE, None)
    if _GIVEN is not None:
        os.environ[_VISIBLE] = _GIVEN
    if not request.gpus:
        return
    cards, wanted = tf.config.list_physical_devices("GPU"), math.ceil(request.gpus)
    if len(cards) < wanted:
        raise RuntimeError(
            f"this trial has `gpus` {request.gpus:g}, but TensorFlow sees {len(cards)} cards; "
            "run `tfjobs doctor`"
        )
    if request.gpu_memory_mib is None:
        for card in cards:
            tf.config.experimental.set_memory_growth(card, True)
    else:
        _cap(tf, cards[0], request.gpu_memory_mib)


def _cap(tf: Any, card: Any, cap_mib: int) -> None:
    """The script's own settings for the card are accepted, but cannot lift the cap."""
    context = tensorflow_context()
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=cap_mib)
    context.set_logical_device_configuration(card, [limit])

    @patch(context, "set_logical_device_configuration")
    def configure_within_the_cap(device: Any, parts: Any) -> None:
        if device == card:
            most = cap_mib // len(parts)
            parts = [p._replace(memory_limit=min(p.memory_limit or most, most)) for p in parts]
        configure_within_the_cap.original(device, parts)

    @patch(context, "set_memory_growth")
    def set_growth_elsewhere(device: Any, enable: bool) -> None:
        if device != card:  # On a capped card TensorFlow would raise.
            set_growth_elsewhere.original(device, enable)

    _cap_sessions(tf, context)


def _cap_sessions(tf: Any, context: Any) -> None:
    """A TensorFlow 1 session with a `config` of its own would not look at the context's cap."""

    @patch(tf.compat.v1.Session.__base__, "__init__")
    def start_within_the_cap(
        session: Any, target: str = "", graph: Any = None, config: Any = None
    ) -> None:
        if isinstance(config, tf.compat.v1.ConfigProto):
            config = copy.deepcopy(config)
            config.gpu_options.CopyFrom(context.config.gpu_options)
        start_within_the_cap.original(session, target, graph, config)


def peak_memory_mib() -> float | None:
    """Returns the peak on the fullest card, as TensorFlow's allocator counts it."""
    tf = sys.modules.get("tensorflow")
    with suppress(Exception):  # A failing card must not hide how the trial ended.
        if tf and tensorflow_context()._initialized:
            cards = tf.config.list_logical_devices("GPU")
            peaks = (tf.config.experimental.get_memory_info(card.name)["peak"] for card in cards)
            return float(max(peaks)) / MIB
    return None
