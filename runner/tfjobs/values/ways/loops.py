"""The length of a training loop that is written as `for epoch in range(50)`: `loop.epochs`."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfjobs_worker.protocol.hook_calls import hook_call

from .. import rewrite
from ..flags import literal
from ..program import Module
from ..usage import Expression, last_name
from .base import Context, Setting, TrialEdits, listed

_NAMES_OF_AN_EPOCH = ("epoch", "ep", "epochs", "epoch_i", "i_epoch", "epoch_idx", "epoch_num")


@dataclass(kw_only=True)
class _LoopSetting(Setting):
    ends: list[tuple[Expression, int]]
    """The end of each range, with its start."""

    def deliver(self, name: str, value: Any, changes: TrialEdits) -> None:
        changes.delivery.to_be_read[name] = self.places[0]
        count = f"{hook_call('read', name)}{rewrite.as_python(rewrite.like(value, 0))})"
        for (module, node), start in self.ends:
            changes.edits[module].add(rewrite.replace(node, f"{start} + {count}"))


def over_ranges(context: Context) -> Iterator[tuple[Module, ast.For, ast.Call]]:
    """Yields each `for` loop over a range, unless it is Keras that counts the epochs."""
    lengths = (call.arguments.get("epochs", ast.Constant(1)) for call in context.keras.fits)
    if all(literal(length) == 1 for length in lengths):
        for module, call in context.usage.calls("range", "trange"):
            loop = next(a for a in context.usage.ancestors(call) if isinstance(a, ast.stmt))
            if isinstance(loop, ast.For) and len(call.args) in (1, 2):
                yield module, loop, call


def find(context: Context) -> Iterator[Setting]:
    ends, counts = [], []
    for module, loop, call in over_ranges(context):
        if last_name(loop.target).lower() in _NAMES_OF_AN_EPOCH:
            match [0, *map(literal, call.args)]:
                case [int(start), int(end)] | [_, int(start), int(end)]:
                    ends.append((Expression(module, call.args[-1]), start))
                    counts.append(end - start)
    if ends:
        places = [site.place for site, _ in ends]
        problem = f"the loops at {listed(places)} differ in length" if len({*counts}) > 1 else None
        yield _LoopSetting(
            name="loop.epochs", places=places, default=counts[0], problem=problem, ends=ends
        )
