"""Turning a trial's values into changed files, and into instructions for the worker."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfjobs_worker.protocol import Delivery

from . import rewrite
from .constants import Binding
from .routing import Routes
from .ways import arguments
from .ways.base import Changes


class Handover(NamedTuple):
    files: dict[str, bytes]
    """The files of the working folder that differ from the project's."""
    delivery: Delivery


def hand_over(routes: Routes, values: Mapping[str, Any], *, watch_reads: bool = True) -> Handover:
    """Without `watch_reads`, the code lacks the calls that only prove that a value was read."""
    changes = Changes()
    changes.delivery.argv += [arguments.filled(argument, values) for argument in routes.args]
    changes.delivery.checks += [check for check in routes.checks if check.name in values]
    for name, value in values.items():
        if constant := routes.constants.get(name):
            text = rewrite.as_python(constant.shaped(value))
            for binding in (constant.binding, *constant.repeats):
                _assign(binding, text, changes)
            for override in constant.overrides:
                call = f"{rewrite.hook_call('overridden', name)}{override.place!a})"
                _assign(override, call, changes)
        for setting in routes.settings.get(name, ()):
            setting.deliver(name, value, changes)
        if flag := routes.flags.get(name):
            changes.delivery.for_flags[flag] = name
    code = {}
    for module in changes.edits:  # A file may have been parsed twice, as `search_path` does.
        edits = {
            e for other, its in changes.edits.items() if other.path == module.path for e in its
        }
        edits = {edit for edit in edits if watch_reads or not _only_watches(edit)}
        code[module.path] = rewrite.edited(module.text, edits)
    return Handover(changes.files | code, changes.delivery)


def _only_watches(edit: rewrite.Edit) -> bool:
    return edit.wraps and bool(re.search(r"\._hook\(\W+read(_within)?\W+\(", edit.text))


def _assign(binding: Binding, text: str, changes: Changes) -> None:
    if binding.value is None:  # The statement is like `A = B = 1` or `W, H = SIZE`.
        edit = rewrite.append(binding.statement, f"{binding.name} = {text}")
    else:
        edit = rewrite.replace(binding.value, text)
    changes.edits[binding.module].add(edit)
