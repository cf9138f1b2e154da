"""Stable digests of JSON values, from which ids are made."""

import hashlib
import json
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def canonical(value: Any) -> str:
    """Returns text that is equal for equal JSON values, and tells 1, 1.0 and true apart."""
    return _ENCODER.encode(value)


def digest(value: Any, length: int = 16) -> str:
    """Returns the first `length` hexadecimal digits of the value's SHA-256."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:length]
