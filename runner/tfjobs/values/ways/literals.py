"""Settings that are literals in Python code. Dicts, classes and functions all hold them."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfjobs_worker.protocol.hook_calls import failing_call

from ...core.groups import grouped
from .. import rewrite
from ..flags import UNKNOWN, literal
from ..usage import Expression, Usage, bound_arguments, last_name
from .base import TrialEdits, WatchedSetting, Way, listed

_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)


@dataclass(frozen=True)
class NamedLiteral:
    """One place where a literal is given to a name."""

    name: str
    site: Expression
    reads: Sequence[Expression]
    is_a_key: bool = True
    """Whether it is held by an object, which may be used whole."""


@dataclass(kw_only=True)
class LiteralSetting(WatchedSetting):
    sites: list[Expression]
    overrides: list[Expression]
    """Other literals that are assigned over it under a condition. The trial fails if one is."""

    def deliver(self, name: str, value: Any, changes: TrialEdits) -> None:
        text = rewrite.as_python(rewrite.like(value, self.default))
        for module, node in self.sites:
            changes.edits[module].add(rewrite.replace(node, text))
        for site in self.overrides:
            call = failing_call(name, site.place)
            changes.edits[site.module].add(rewrite.replace(site.node, call))
        self.watch(name, changes)


def is_literal(node: ast.expr) -> bool:
    """Returns whether it is a literal, or arithmetic on literals such as `10**-3`."""
    return literal(node) is not UNKNOWN or all(isinstance(n, _ARITHMETIC) for n in ast.walk(node))


def assigned(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yields each target of an assignment, with the expression that belongs to it alone."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            if len(targets) == len(values):
                yield from zip(targets, values, strict=True)
        case ast.Assign(targets=[target], value=value):
            yield target, value
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield target, value


def passed_to(
    usage: Usage, callee: str, names: Sequence[str], name: str, default: Expression | None
) -> list[Expression]:
    """Returns the literals that an argument gets: from calls, and its default if that is used.

    `names` are the arguments that can be passed by position.
    """
    calls = [(module, call) for module, call in usage.calls(callee) if not _is_keras(call, callee)]
    found, uses_default = [], not calls
    for module, call in calls:
        given = bound_arguments(call, names)
        if name in given:
            found.append(Expression(module, given[name]))
        else:
            uses_default = True
    sites = [default, *found] if default and uses_default else found
    return [site for site in sites if is_literal(site.node)]


def _is_keras(call: ast.Call, callee: str) -> bool:
    """Tells a model's `fit` from a function of the project that has the same name."""
    receiver = last_name(getattr(call.func, "value", call))
    return callee in ("fit", "compile", "evaluate", "predict") and receiver == "model"


def literal_way(written: Callable[[Usage], Iterable[NamedLiteral]]) -> Way:
    """Makes a way of a function that finds the literals."""
    return lambda context: _settings_of(context.usage, written(context.usage))


def _settings_of(usage: Usage, found: Iterable[NamedLiteral]) -> Iterator[LiteralSetting]:
    """Yields one setting for each name, however many places write it."""
    for name, all_written in grouped(found, lambda written: written.name).items():
        first, *later = sites = list(dict.fromkeys(written.site for written in all_written))
        others = [site for site in later if ast.dump(site.node) != ast.dump(first.node)]
        is_clear = not usage.is_conditional(first.node) and all(
            usage.is_conditional(site.node) and isinstance(usage.parent(site.node), ast.Assign)
            for site in others
        )
        problem = f"{name} is given different values at {listed(site.place for site in sites)}"
        yield LiteralSetting(
            name=name,
            places=[site.place for site in sites if site not in others],
            default=literal(first.node),
            problem=problem if others and not is_clear else None,
            is_listed=not others,
            usage=usage,
            reads=list(dict.fromkeys(site for written in all_written for site in written.reads)),
            mappings=usage.mappings_handed_on if all_written[0].is_a_key else (),
            sites=[site for site in sites if site not in others],
            overrides=others,
        )
