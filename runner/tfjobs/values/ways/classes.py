"""Fields of config classes and dataclasses: `CFG.lr`."""

import ast
from collections.abc import Iterator

from ..program import Module
from ..usage import Expression, Function, Usage, last_name
from .literals import NamedLiteral, assigned, is_literal, literal_way, passed_to


@literal_way
def find(usage: Usage) -> Iterator[NamedLiteral]:
    for module, node in usage.live:
        scope = usage.scope(node)
        if isinstance(scope, ast.ClassDef):
            yield from _fields(usage, module, scope, node)
        elif isinstance(scope, Function) and isinstance(owner := usage.parent(scope), ast.ClassDef):
            for target, value in assigned(node):
                match target:
                    case ast.Attribute(ast.Name("self" | "cls"), name) if is_literal(value):
                        full_name = f"{_name(usage, owner)}.{name}"
                        yield NamedLiteral(
                            full_name, Expression(module, value), usage.key_reads(name)
                        )


def _fields(
    usage: Usage, module: Module, owner: ast.ClassDef, node: ast.AST
) -> Iterator[NamedLiteral]:
    """Yields the literals that the fields in one statement of a class's body are given."""
    found = {t.id: _default(value) for t, value in assigned(node) if isinstance(t, ast.Name)}
    if isinstance(node, ast.AnnAssign):
        found.setdefault(last_name(node.target), None)
    annotated = [last_name(s.target) for s in owner.body if isinstance(s, ast.AnnAssign)]
    has_init = any(isinstance(s, Function) and s.name == "__init__" for s in owner.body)
    for name, value in found.items():
        default = Expression(module, value) if value else None
        if name in annotated and not has_init:  # The fields of a dataclass are its arguments.
            sites = passed_to(usage, owner.name, annotated, name, default)
        else:
            sites = [default] if default and is_literal(default.node) else []
        in_body = [s for s in usage.variable_reads(name, owner) if usage.scope(s.node) is owner]
        for site in sites:
            yield NamedLiteral(
                f"{_name(usage, owner)}.{name}", site, usage.key_reads(name) + in_body
            )


def _default(value: ast.expr) -> ast.expr | None:
    """Looks through `field(default=...)` and `field(default_factory=lambda: ...)`."""
    if not (isinstance(value, ast.Call) and last_name(value.func).lower() == "field"):
        return value
    given = [keyword.value for keyword in value.keywords if str(keyword.arg).startswith("default")]
    first = next(iter([*value.args, *given]), None)
    return first.body if isinstance(first, ast.Lambda) else first


def _name(usage: Usage, owner: ast.ClassDef) -> str:
    outer = usage.parent(owner)
    return f"{_name(usage, outer)}.{owner.name}" if isinstance(outer, ast.ClassDef) else owner.name
