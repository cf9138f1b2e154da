"""Sparing TensorFlow's import the work that changes nothing. It is most of a short trial."""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ..protocol import MIB
from ..system.memory import process_memory
from ..system.shutdown import remember_open_files

NATIVE_CODE = "tensorflow.python.pywrap_tensorflow"  # Importing this loads TensorFlow's libraries.
_MOST_FROZEN = 128 * MIB
_OWN_SIGNATURES = {"__signature__", "__text_signature__", "_partialmethod", "__partialmethod__"}
_imports_under_way: list[ExitStack] = []


@contextmanager
def lazy_binding() -> Iterator[None]:
    """The libraries name 200,000 functions. With this, each is looked up at its first call."""
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags & ~os.RTLD_NOW | os.RTLD_LAZY)
    try:
        yield
    finally:
        sys.setdlopenflags(flags)


@contextmanager
def _no_collections() -> Iterator[None]:
    """A frozen object is never collected, so none are if the script may have loaded data."""
    may_freeze = process_memory(os.getpid()) < _MOST_FROZEN
    if may_freeze:
        remember_open_files()
    gc.disable()
    try:
        yield
    finally:
        if may_freeze:
            gc.freeze()
        gc.enable()


@contextmanager
def _shortcuts() -> Iterator[None]:
    with ExitStack() as undoing:
        _imports_under_way.append(undoing)
        undoing.callback(_imports_under_way.remove, undoing)
        _share_forward_references()
        yield


def _replace(module: ModuleType, name: str, wrap: Callable[[Any], Any]) -> None:
    """Wraps a module's global, if this version has it, until the framework has been imported."""
    if _imports_under_way and (original := vars(module).get(name)) is not None:
        vars(module)[name] = wrap(original)
        _imports_under_way[-1].callback(setattr, module, name, original)


def _share_forward_references() -> None:
    """TensorFlow's ops name a few dtypes 18,000 times, and Python before 3.12 compiles each."""

    def wrap(check: Callable[..., Any]) -> Callable[..., Any]:
        remembered = functools.cache(check)

        def check_once(hint: Any, *args: Any, **kwargs: Any) -> Any:
            is_a_dtype = type(hint) is str and hint.startswith("_atypes.")
            return (remembered if is_a_dtype else check)(hint, *args, **kwargs)

        return check_once

    _replace(typing, "_type_check", wrap)


def _once_for_two_calls(function: Callable[..., Any]) -> Callable[..., Any]:
    waiting: list[tuple[Any, Any]] = []

    def answer(argument: Any, **options: Any) -> Any:
        if options:
            return function(argument, **options)
        if waiting and (last := waiting.pop())[0] is argument:
            return last[1]
        result = function(argument)
        waiting.append((argument, result))
        return result

    return answer


def _share_signatures(tf_decorator: ModuleType) -> None:
    """Each of 4,000 decorators works out the same signature twice in a row."""
    changed = {"signature": _once_for_two_calls(inspect.signature)}
    _replace(tf_decorator, "inspect", lambda module: SimpleNamespace(**vars(module) | changed))
    _replace(tf_decorator, "fullargspec_to_signature", _once_for_two_calls)


def _argspec(function: Any) -> inspect.FullArgSpec:
    """Returns what `inspect.getfullargspec` does, without building a signature on the way."""
    if type(function) is not FunctionType or not _OWN_SIGNATURES.isdisjoint(vars(function)):
        return inspect.getfullargspec(function)
    code, hints = function.__code__, function.__annotations__
    names, varargs, varkw = inspect.getargs(code)
    args, keywords = names[: code.co_argcount], names[code.co_argcount :]
    defaults, given = function.__defaults__ or None, function.__kwdefaults__ or {}
    keyword_defaults = {name: given[name] for name in keywords if name in given} or None
    hinted = ("return", *args, varargs, *keywords, varkw)
    hints = {name: hints[name] for name in hinted if name in hints}
    return inspect.FullArgSpec(args, varargs, varkw, defaults, keywords, keyword_defaults, hints)


def _read_arguments_from_code(tf_inspect: ModuleType) -> None:
    """TensorFlow asks for the arguments of 3,000 functions."""
    _replace(tf_inspect, "_getfullargspec", lambda _: _argspec)


def _leave_sources_unread(registry: ModuleType) -> None:
    """Each gradient notes where it was registered. The text of that line can wait until asked."""

    def extract_stack(limit: int | None = None) -> list[traceback.FrameSummary]:
        frames = traceback.walk_stack(sys._getframe(1))
        return traceback.StackSummary.extract(frames, limit=limit, lookup_lines=False)[::-1]

    changed = {"extract_stack": extract_stack}
    _replace(registry, "traceback", lambda module: SimpleNamespace(**vars(module) | changed))


THROUGHOUT = (_no_collections, _shortcuts)
# Each is applied to its module as soon as that has been imported.
SHORTCUTS = {
    "tensorflow.python.util.tf_decorator": _share_signatures,
    "tensorflow.python.util.tf_inspect": _read_arguments_from_code,
    "tensorflow.python.framework.registry": _leave_sources_unread,
}
