"""Putting a wrapper in the place of a framework's method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def replace_method(cls: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Sets it on the base that defines the method, where it does not look like an override.

    Keras leaves a loaded model uncompiled if its class seems to have a `compile` of its own.
    """
    setattr(next(base for base in cls.__mro__ if name in vars(base)), name, wrapper)
