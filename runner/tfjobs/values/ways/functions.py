"""Literal locals and arguments of the functions that are called: `main.epochs`."""

import ast
from collections.abc import Iterator

from ..program import Module
from ..usage import Expression, Function, Usage, defaults_of
from .literals import NamedLiteral, assigned, is_literal, literal_way, passed_to


@literal_way
def find(usage: Usage) -> Iterator[NamedLiteral]:
    for module, node in usage.live:
        function = usage.scope(node)
        if not isinstance(function, Function):
            continue
        if node is function.args:
            sites = list(_arguments(usage, module, function))
        else:
            pairs = ((target, value) for target, value in assigned(node) if is_literal(value))
            sites = [
                (t.id, Expression(module, value)) for t, value in pairs if isinstance(t, ast.Name)
            ]
        for name, site in sites:
            reads = usage.variable_reads(name, function)
            yield NamedLiteral(f"{_name(usage, function)}.{name}", site, reads, is_a_key=False)


def _arguments(
    usage: Usage, module: Module, function: Function
) -> Iterator[tuple[str, Expression]]:
    """Yields the literals that the function's arguments get, from its defaults and its callers."""
    positional = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
    names = [name for name in positional if name not in ("self", "cls")]
    callee = _name(usage, function).rpartition(".")[2]
    for argument, default in defaults_of(function).items():
        default_site = Expression(module, default) if default else None
        for site in passed_to(usage, callee, names, argument.arg, default_site):
            yield argument.arg, site


def _name(usage: Usage, function: Function) -> str:
    owner = usage.parent(function)
    if not isinstance(owner, ast.ClassDef):
        return function.name
    return owner.name if function.name == "__init__" else f"{owner.name}.{function.name}"
