"""Where a script's `print` and `logging` lead, which its loops use without naming it."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Mapping
from typing import Any

from ... import user_code


def captures() -> tuple[Any, ...]:
    """Returns what the script has put in the place of its standard streams."""
    streams = sys.stdout, sys.stderr
    return tuple(
        s for s in streams if isinstance(s, io.StringIO) or user_code.current().defines(type(s))
    )


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def log_files() -> set[str]:
    handlers = (handler for logger in _loggers() for handler in logger.handlers)
    return {h.baseFilename for h in handlers if isinstance(h, logging.FileHandler)}


def log_levels() -> dict[str, int]:
    return {logger.name: logger.level for logger in _loggers()}


def restore_log_levels(levels: Mapping[str, int]) -> None:
    for logger in _loggers():
        if levels.get(logger.name, logger.level) != logger.level:
            logger.setLevel(levels[logger.name])
