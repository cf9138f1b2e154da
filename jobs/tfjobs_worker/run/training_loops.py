"""Which `for` and `while` statements train or predict, as far as names in the source can tell.

A loop that is missed runs as it is written. One that is taken by mistake costs a little time.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..protocol.hook_calls import wrapped_in
from ..user_code import last_name, nodes_of, own_nodes

_STEPS = {"fit", "fit_generator", "evaluate", "predict", "predict_generator"}
_STEPS |= {"train_on_batch", "test_on_batch", "predict_on_batch", "train_step", "test_step"}
_STEPS |= {"GradientTape", "apply_gradients", "minimize"}
_MODEL_MAKERS = {"Model", "Sequential", "Module", "load_model", "clone_model", "function"}
_NAMED_LIKE_A_MODEL = re.compile(r"(^|_)(model|net|network)\d*$")
# Keras calls these for each batch, and compilers need a function's bytecode as it is written.
_PARTS_OF_A_STEP = {"call", "build", "train_step", "test_step", "predict_step", "__getitem__"}
_COMPILERS = re.compile("function|jit|vectorize|script")
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)


@dataclass(frozen=True)
class TrainingNames:
    steps: frozenset[str]
    """Calling one of these trains or predicts."""
    makers: frozenset[str]
    """Calling one of these returns a model, or a function that trains."""

    def are_called_in(self, nodes: Iterable[ast.AST]) -> bool:
        return any(
            (name := _name(call.func)) in self.steps
            or _NAMED_LIKE_A_MODEL.search(name)
            or any(keyword.arg == "training" for keyword in call.keywords)
            for call in nodes_of(ast.Call, *nodes)
        )


def _name(node: ast.AST) -> str:
    if wrapped := wrapped_in(node):
        return _name(wrapped)
    match node:
        case ast.Call(func=inner) | ast.Subscript(value=inner):
            return _name(inner)
    return last_name(node)


def training_names(modules: Iterable[ast.Module]) -> TrainingNames:
    """Follows definitions and assignments from Keras's own names, until no more are found."""
    kinds = (ast.FunctionDef, ast.ClassDef, ast.Assign, ast.alias)
    definitions = [n for module in modules for n in ast.walk(module) if isinstance(n, kinds)]
    known = TrainingNames(frozenset(_STEPS), frozenset(_MODEL_MAKERS))
    while True:
        steps = {name for node in definitions for name in _steps_defined(node, known) if name}
        makers = {getattr(node, "name", "") for node in definitions if _is_a_maker(node, known)}
        if steps <= known.steps and makers <= known.makers:
            return known
        known = TrainingNames(known.steps | steps, known.makers | makers)


def _steps_defined(node: ast.AST, known: TrainingNames) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) if name not in known.steps:
            is_a_graph = "function" in map(_name, node.decorator_list)
            return [name] if is_a_graph or known.are_called_in(node.body) else []
        case ast.Assign(targets=targets, value=value):
            made = {_name(call.func) for call in nodes_of(ast.Call, value)} & known.makers
            wrapped = value.args if isinstance(value, ast.Call) else [value]
            is_a_lambda = isinstance(value, ast.Lambda) and known.are_called_in([value])
            if made or is_a_lambda or any(_name(part) in known.steps for part in wrapped):
                return [_name(part) for t in targets for part in getattr(t, "elts", [t])]
        case ast.alias(name=name, asname=str(alias)) if name in known.steps:
            return [alias]
    return []


def _is_a_maker(node: ast.AST, known: TrainingNames) -> bool:
    match node:
        case ast.ClassDef(bases=bases, body=body):
            methods = (part for part in body if getattr(part, "name", "") == "__call__")
            return not known.makers.isdisjoint(map(_name, bases)) or known.are_called_in(methods)
        case ast.FunctionDef(name=name, body=body) if name not in known.makers:
            returned = (_name(n.value) for n in body if isinstance(n, ast.Return) and n.value)
            called = (_name(call.func) for call in nodes_of(ast.Call, *body))
            return not (known.makers.isdisjoint(called) and known.steps.isdisjoint(returned))
    return False


def _scopes(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the module, and those of its functions whose loops can be resumed."""
    if isinstance(node, ast.FunctionDef):
        decorators = " ".join(map(ast.unparse, node.decorator_list))
        if node.name in _PARTS_OF_A_STEP or _COMPILERS.search(decorators):
            return
    is_plain = isinstance(node, ast.Module | ast.FunctionDef)
    if is_plain and not any(isinstance(part, _SUSPENDS) for part in own_nodes(node)):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _scopes(child)


def _loops(module: ast.Module) -> Iterator[ast.For | ast.While]:
    nodes = (node for scope in _scopes(module) for node in own_nodes(scope))
    return (node for node in nodes if isinstance(node, ast.For | ast.While))


def training_loops(module: ast.Module, names: TrainingNames) -> list[ast.For | ast.While]:
    return [loop for loop in _loops(module) if names.are_called_in(_each_iteration(loop))]


def _each_iteration(loop: ast.For | ast.While) -> list[ast.AST]:
    return [loop.test, *loop.body] if isinstance(loop, ast.While) else [*loop.body]


def loops_that_may_take_rounds(module: ast.Module, project: Iterable[ast.Module]) -> list[ast.For]:
    """Once rounds have been put in a variable or passed on, they may reach almost any loop."""
    loops = [loop for loop in _loops(module) if isinstance(loop, ast.For)]
    for other in filter(_mentions_the_worker, project):
        heads = [loop.iter for loop in nodes_of(ast.For, other)]
        if len(_calls_of_rounds(other, [other])) > len(_calls_of_rounds(other, heads)):
            return [loop for loop in loops if _name(loop.iter) != "range"]
    direct = _calls_of_rounds(module, [loop.iter for loop in loops])
    return [loop for loop in loops if not direct.isdisjoint(ast.walk(loop.iter))]


@functools.cache
def _mentions_the_worker(module: ast.Module) -> bool:
    imports = (n for n in ast.walk(module) if isinstance(n, ast.Import | ast.ImportFrom))
    return any("tfjobs_worker" in ast.unparse(statement) for statement in imports)


def _calls_of_rounds(module: ast.Module, nodes: Iterable[ast.AST]) -> set[ast.Call]:
    names = {"rounds", *(n.asname for n in nodes_of(ast.alias, module) if n.name == "rounds")}
    return {call for call in nodes_of(ast.Call, *nodes) if _name(call.func) in names}
