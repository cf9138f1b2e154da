"""Which variables a loop hands from one round to the next, and to the code after it.

This is a compiler's live-variable analysis. Where it is unsure, a variable counts as needed.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..user_code import SCOPES, nodes_of, own_nodes

Names = frozenset[str]
_READ_ANY_VARIABLE = frozenset({"locals", "globals", "eval", "exec"})
_NONE: Names = frozenset()


@dataclass(frozen=True)
class LoopVariables:
    read: tuple[tuple[str, ...], ...]
    """The dotted names whose values from before a round the round may use."""
    assigned: Names
    between_rounds: Names
    """Those of `assigned` that a later round, or the code after the loop, may still need."""
    afterwards: Names
    """Those of `assigned` that the code after the loop may read."""
    may_read_any: bool
    """The loop calls a function such as `eval`, so that `read` is incomplete."""


def _within_scope(node: ast.AST) -> Iterator[ast.AST]:
    return own_nodes(node, (*SCOPES, ast.comprehension))


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
            return name
        case ast.alias(name=name, asname=alias):
            return alias or name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.MatchAs() | ast.MatchStar():
            return node.name
    return None


def _assigned(node: ast.AST) -> Names:
    return frozenset(filter(None, map(_bound_by, (node, *_within_scope(node)))))


def _shared(scope: ast.AST) -> Names:
    declarations = (n for n in _within_scope(scope) if isinstance(n, ast.Global | ast.Nonlocal))
    return frozenset(name for declaration in declarations for name in declaration.names)


def _reads(*nodes: ast.AST | None) -> Names:
    """Returns the variables of the surrounding scope that this code may read."""
    found: set[str] = set()
    for node in filter(None, nodes):
        inner = _reads(*ast.iter_child_nodes(node))
        match node:
            case ast.Name(id=name, ctx=ast.Load() | ast.Del()):
                inner = frozenset({name})
            case ast.AugAssign(target=ast.Name(id=name)):
                inner |= {name}
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                parameters = {a.arg for a in nodes_of(ast.arg, node.args)}
                inner = inner - parameters - (_assigned(node) - _shared(node)) | _reads(node.args)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = _NONE.union(*(_assigned(part.target) for part in node.generators))
                inner = inner - own | _reads(node.generators[0].iter)
        found |= inner
    return frozenset(found)


def _surely_assigned(statement: ast.stmt) -> Names:
    match statement:
        case ast.Assign(targets=targets):
            return _NONE.union(*map(_assigned, targets))
        case ast.AnnAssign(target=target, value=ast.expr()):
            return _assigned(target)
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return frozenset({name})
        case ast.Import() | ast.ImportFrom():
            return _assigned(statement)
    return _NONE


@dataclass(frozen=True)
class _Jumps:
    """What is live where each kind of jump lands."""

    on_break: Names = _NONE
    on_continue: Names = _NONE
    on_raise: Names = _NONE


class _Analysis:
    def __init__(self, loop: ast.AST | None, needed_elsewhere: Names) -> None:
        self._loop, self._needed_elsewhere = loop, needed_elsewhere
        self.into_round = self.after_loop = _NONE
        self.after_yields: dict[int, Names] = {}
        """What is live after each statement that is only a `yield`, by the lines that it spans."""

    def block(self, statements: list[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        """Returns what is live before the statements, given what is live after them."""
        for statement in reversed(statements):
            live = self._statement(statement, live, jumps) | jumps.on_raise
        return live

    def _statement(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            return self._repeat(node, live, jumps)
        if hasattr(node, "finalbody"):
            return self._try(node, live, jumps)
        match node:
            case ast.Break():
                return jumps.on_break
            case ast.Continue():
                return jumps.on_continue
            case ast.If(test=test, body=body, orelse=orelse):
                return (
                    _reads(test) | self.block(body, live, jumps) | self.block(orelse, live, jumps)
                )
            case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
                bound = _NONE.union(*map(_assigned, items))
                return _reads(*items) | self.block(body, live, jumps) - bound
            case ast.Match(subject=subject, cases=cases):
                tests = _reads(subject, *(part for c in cases for part in (c.pattern, c.guard)))
                return tests.union(live, *(self.block(case.body, live, jumps) for case in cases))
            case ast.Expr(value=ast.Yield() | ast.YieldFrom()):
                for line in range(node.lineno, (node.end_lineno or 0) + 1):
                    self.after_yields[line] = self.after_yields.get(line, jumps.on_raise) | live
        return _reads(node) | live - _surely_assigned(node)

    def _repeat(
        self, node: ast.For | ast.AsyncFor | ast.While, live: Names, jumps: _Jumps
    ) -> Names:
        if node is self._loop:
            live |= self._needed_elsewhere
        is_while = isinstance(node, ast.While)
        source = _reads(node.test if isinstance(node, ast.While) else node.iter)
        target = _NONE if isinstance(node, ast.While) else _assigned(node.target)
        never_runs_out = isinstance(node, ast.While) and ast.unparse(node.test) in ("True", "1")
        on_exit = _NONE if never_runs_out else self.block(node.orelse, live, jumps)
        at_top = on_exit | (source if is_while else _NONE)
        while True:
            inner = replace(jumps, on_break=live, on_continue=at_top)
            into_round = self.block(node.body, at_top, inner) - target
            if into_round <= at_top:
                break
            at_top |= into_round
        if node is self._loop:
            self.into_round |= at_top if is_while else into_round  # Its test is still to come.
            self.after_loop |= on_exit | live
        return at_top | source

    def _try(self, node: Any, live: Names, jumps: _Jumps) -> Names:
        finally_ = _reads(*node.finalbody)
        after = self.block(node.finalbody, live, jumps)
        jumps = replace(jumps, on_raise=jumps.on_raise | finally_)
        caught = (_reads(h.type) | self.block(h.body, after, jumps) for h in node.handlers)
        guarded = replace(jumps, on_raise=jumps.on_raise.union(*caught))
        return self.block(node.body, self.block(node.orelse, after, jumps), guarded)


def _dotted_names(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ...]]:
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id, *attributes


def _needed_elsewhere(scope: ast.Module | ast.FunctionDef, loop: ast.AST | None) -> Names:
    """Returns the variables that other code than the scope's own statements may read."""
    inside = {id(node) for node in ast.walk(loop)} if loop else set()
    inner_scopes = (n for n in _within_scope(scope) if isinstance(n, (*SCOPES, ast.GeneratorExp)))
    elsewhere = _reads(*(n for n in inner_scopes if id(n) not in inside)) | _shared(scope)
    if not _READ_ANY_VARIABLE.isdisjoint(_reads(*scope.body)):
        elsewhere |= _assigned(scope)
    return elsewhere


def variables_of(loop: ast.For | ast.While, scope: ast.Module | ast.FunctionDef) -> LoopVariables:
    """`scope` is the function that the loop stands in, or else its module."""
    iteration = [loop.test if isinstance(loop, ast.While) else loop.target, *loop.body]
    assigned = _NONE.union(*map(_assigned, iteration))
    analysis = _Analysis(loop, _needed_elsewhere(scope, loop))
    analysis.block(scope.body, _NONE, _Jumps())
    needed = analysis.into_round | _reads(iteration[0])
    return LoopVariables(
        tuple(sorted({name for name in _dotted_names(iteration) if name[0] in needed})),
        assigned,
        assigned & analysis.into_round,
        assigned & analysis.after_loop,
        may_read_any=not _READ_ANY_VARIABLE.isdisjoint(_reads(*iteration)),
    )


def live_after_yields(function: ast.FunctionDef) -> dict[int, Names]:
    """Returns the variables that a generator may still read, by the line at which it is waiting."""
    analysis, elsewhere = _Analysis(None, _NONE), _needed_elsewhere(function, None)
    analysis.block(function.body, _NONE, _Jumps())
    return {line: live | elsewhere for line, live in analysis.after_yields.items()}
