"""The state that belongs to the process and to no object: generators, variables and the like."""

from __future__ import annotations

import os
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...recording.counters import counters
from .. import clocks
from ..framework import Framework
from . import printing


@dataclass(frozen=True)
class ProcessState:
    python_random: Any
    numpy_random: Any
    framework: Any
    counters: dict[str, int]
    environment: dict[str, str | None]
    """Only the variables that the segment has changed, since others may hold secrets."""
    clock_spans: list[clocks.Span]
    log_levels: dict[str, int]
    print_options: dict[str, Any]
    """NumPy's, without the functions among them."""

    @classmethod
    def capture(cls, framework: Framework, earlier_environment: Mapping[str, str]) -> ProcessState:
        changed = dict(os.environ.items() ^ earlier_environment.items())
        return cls(
            random.getstate(),
            np.random.get_state(),
            framework.global_state(),
            dict(counters),
            {name: os.environ.get(name) for name in changed},
            clocks.spans(),
            printing.log_levels(),
            {k: v for k, v in np.get_printoptions().items() if isinstance(v, int | str)},
        )

    def restore(self, framework: Framework) -> None:
        printing.restore_log_levels(self.log_levels)
        np.set_printoptions(**{**np.get_printoptions(), **self.print_options})
        framework.restore_global_state(self.framework)  # It may draw seeds, so those come after.
        random.setstate(self.python_random)
        np.random.set_state(self.numpy_random)
        counters.clear()
        counters.update(self.counters)
        clocks.inherit_spans(self.clock_spans)
        for name, value in self.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
