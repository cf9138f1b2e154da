"""The passed values that this process keeps out of all that it stores."""

from __future__ import annotations

from ..protocol.secrets import Secrets

_current = Secrets({})


def install(secrets: Secrets) -> None:
    """Must come before the script, which may change its variables. Forked processes inherit it."""
    global _current
    _current = secrets


def current() -> Secrets:
    return _current
