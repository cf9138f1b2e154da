"""The state that code carries: a function's globals and closure, and class and module variables."""

from __future__ import annotations

import dis
import functools
import gc
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ... import user_code
from ..errors import CannotCheckpoint
from ..handler import Handler, StateFields, constant
from ..stateless import is_trusted_package
from ..user_source import assignments, code_objects, is_followed
from .write_only import DROPPED

DottedName = tuple[str, ...]
_REACH_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_ATTRIBUTE_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_LEAVE_THE_NAME = ("EXTENDED_ARG", "COPY", "DUP_TOP")  # The last two begin `a.b += 1`.


@functools.cache
def _references(code: types.CodeType) -> tuple[tuple[DottedName, ...], tuple[str, ...]]:
    """Returns the globals that it uses, each with the attributes after it, and what it imports."""
    names: list[list[str]] = []
    imports: list[str] = []
    for inner in code_objects(code):
        is_dotting = False
        for step in dis.get_instructions(inner):
            if step.opname.endswith("_GLOBAL") or step.opname == "LOAD_NAME":
                names.append([step.argval])
                is_dotting = True
            elif is_dotting and step.opname in _ATTRIBUTE_STEPS:
                names[-1].append(step.argval)
            elif step.opname not in _LEAVE_THE_NAME:
                is_dotting = False
                imports += [step.argval] * (step.opname == "IMPORT_NAME")
    return tuple(sorted(set(map(tuple, names)))), tuple(imports)


def globals_used(code: types.CodeType, scope: Mapping[str, Any]) -> StateFields:
    names = dict.fromkeys(dotted[0] for dotted in _references(code)[0])
    if not _REACH_ANY_GLOBAL.isdisjoint(names):
        names = dict.fromkeys(name for name in scope if not name.startswith("__"))
    return StateFields((name, scope[name]) for name in names if name in scope)


def module_members(names: Iterable[DottedName], scope: Mapping[str, Any]) -> StateFields:
    """Returns what names like `tracker.history` reach in installed code, where that is state.

    Nothing else of such a module or class is looked at.
    """
    found = []
    for first, *attributes in names:
        value = scope.get(first)
        for name in attributes:
            if not isinstance(value, types.ModuleType | type) or user_code.current().defines(value):
                break
            package = value.__module__ if isinstance(value, type) else value.__name__
            is_trusted, value = is_trusted_package(package), vars(value).get(name)
            is_data = not callable(value) and not hasattr(type(value), "__get__")
            is_assigned = is_data and name in assignments(attributes_only=True)
            if (is_assigned or not is_trusted) and not isinstance(value, types.ModuleType):
                found.append((name, value))
    return StateFields(found)


def _restore_globals(function: Any, saved: StateFields) -> None:
    scope = function.__globals__
    for name in dict(globals_used(function.__code__, scope)).keys() - dict(saved).keys():
        del scope[name]
    scope.update(
        (name, value) for name, value in saved if value is not DROPPED or name not in scope
    )


def closure_of(function: Any) -> StateFields:
    return StateFields(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _definition(function: Any) -> Any:
    names, imports = _references(function.__code__)
    imported = (sys.modules.get(name) for name in imports)
    return (
        (function.__qualname__, function.__defaults__, function.__kwdefaults__, vars(function)),
        closure_of(function),
        module_members(names, function.__globals__),
        tuple(module for module in imported if module and user_code.current().defines(module)),
    )


def cell_contents(cell: Any) -> tuple[Any, ...]:
    with suppress(ValueError):  # The variable has not been assigned yet.
        return (cell.cell_contents,)
    return ()


def _restore_cell(cell: Any, saved: tuple[Any, ...]) -> None:
    if not saved:
        del cell.cell_contents
    elif saved[0] is not DROPPED or not cell_contents(cell):
        cell.cell_contents = saved[0]


def _wrapped_functions(function: Any) -> Iterator[Any]:
    """Yields the user's functions that a library's decorator has wrapped."""
    held = (value for cell in function.__closure__ or () for value in cell_contents(cell))
    for inner in (vars(function).get("__wrapped__"), *held):
        plain = inner.__func__ if isinstance(inner, types.MethodType) else inner
        if isinstance(plain, types.FunctionType) and is_followed(plain):
            yield inner


def _namespace(owner: Any) -> StateFields:
    return StateFields(
        (name, value)
        for name, value in vars(owner).items()
        if isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_"))
    )


def _restore_namespace(owner: Any, saved: StateFields) -> None:
    for name in dict(_namespace(owner)).keys() - dict(saved).keys():
        delattr(owner, name)
    for name, value in saved:
        if name not in vars(owner) or (value is not vars(owner)[name] and value is not DROPPED):
            setattr(owner, name, value)


def _module_name(module: Any) -> str:
    if module.__name__.partition(".")[0] == "torch":
        raise CannotCheckpoint("it uses PyTorch, whose random state cannot be saved")
    return str(module.__name__)


def _generator_position(generator: Any) -> Any:
    frame = generator.gi_frame
    if frame is None:
        return None
    # The iterator of a `for` loop is on the frame's stack, where only the collector sees it.
    held = (*gc.get_referents(generator), *gc.get_referents(frame))
    iterators = {id(thing): thing for thing in held if hasattr(type(thing), "__next__")}
    iterators.pop(id(generator), None)
    return frame.f_lasti, StateFields(frame.f_locals.items()), tuple(iterators.values())


def _generator_globals(generator: Any) -> Any:
    frame = generator.gi_frame
    return frame and is_followed(frame) and globals_used(frame.f_code, frame.f_globals)


CELL = Handler(cell_contents, _restore_cell)
GENERATOR = (Handler(_generator_position), constant(_generator_globals))
INPUT_GENERATOR = (constant(_generator_position), constant(_generator_globals))
_GLOBALS = Handler(lambda f: globals_used(f.__code__, f.__globals__), _restore_globals)
_FUNCTION = (Handler(_definition), _GLOBALS)
_LIBRARY_FUNCTION = (constant(lambda f: (f.__qualname__, tuple(_wrapped_functions(f)))),)
_NAMESPACE = Handler(_namespace, _restore_namespace)
_CLASS = (constant(lambda cls: (cls.__qualname__, cls.__bases__)), _NAMESPACE)
_LIBRARY_CLASS = (constant(lambda cls: cls.__qualname__),)
_LIBRARY_MODULE = (constant(_module_name),)


def code_handlers(code: Any) -> tuple[Handler, ...]:
    """Returns the handlers of a function, a class or a module."""
    if isinstance(code, types.FunctionType):
        return _FUNCTION if is_followed(code) else _LIBRARY_FUNCTION
    if isinstance(code, type):
        return _CLASS if is_followed(code) else _LIBRARY_CLASS
    return (_NAMESPACE,) if user_code.current().defines(code) else _LIBRARY_MODULE
