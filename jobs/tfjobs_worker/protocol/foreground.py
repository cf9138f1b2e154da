"""What `tfjobs debug` asks of the worker, besides the request."""

from __future__ import annotations

from dataclasses import dataclass

FOREGROUND_FILE = "foreground.json"  # It lies beside the request.


@dataclass(frozen=True)
class Foreground:
    post_mortem: bool
    """Whether an exception, or Ctrl-C, opens the debugger."""
    interrupt_above: int | None
    """The memory at which the trial is interrupted, to show where it stands when it runs out."""
    tensorflow_version: str | None
    """The version that the trial had, if it imported TensorFlow."""
