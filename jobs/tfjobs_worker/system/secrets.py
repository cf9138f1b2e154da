"""The passed values that this process keeps out of all that it stores."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..protocol.secrets import Secrets, with_texts_changed

_current = Secrets({})


def install(secrets: Secrets) -> None:
    """Must come before the script, which may change its variables. Forked processes inherit it."""
    global _current
    _current = secrets


def current() -> Secrets:
    return _current


def append_labelled(path: Path, record: Any) -> None:
    """Appends a record as a line of JSON, with a label in the place of each credential."""
    stored = with_texts_changed(asdict(record), _current.credentials.label)
    with path.open("ab") as file:
        file.write(json.dumps(stored).encode() + b"\n")
