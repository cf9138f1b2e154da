"""`tfjobs export`: write curves and hyperparameters for TensorBoard."""

import shlex
from pathlib import Path

from ...core.units import counted
from ...launching.reading import read_rows
from ...reporting import tensorboard
from ...store.owner import locate_results
from ..output import say


def run(target: Path | None, out: Path | None, into: Path) -> None:
    written = tensorboard.export(read_rows(locate_results(target, out))[0], into)
    say(f"Wrote {counted(written, 'trial')}. Next: tensorboard --logdir {shlex.quote(str(into))}")
