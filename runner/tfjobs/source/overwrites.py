"""Literals that a script is sure to assign over a value that has arrived: `args.lr = 1`."""

import ast
from collections.abc import Iterable, Iterator

from tfjobs_worker.protocol import plain_name

from .flags import UNKNOWN, is_parsing, literal
from .program import Module, Program, is_main_guard

_USUAL_HOLDERS = ("args", "flags", "opt", "opts", "options")


def attribute_overwrites(
    program: Program, modules: Iterable[Module], name: str
) -> Iterator[tuple[str, str]]:
    """On parsed flags or a sibling module. Gives each target with its place."""
    holders = _holders(program)
    for module in modules:
        bodies = [f.body for f in _functions(module) if _takes_in_flags(module, f)]
        for target in _literal_targets(module.tree.body, *bodies, module=module):
            owner, _, attribute = ast.unparse(target).rpartition(".")
            if attribute == name and owner.lower() in holders:
                yield ast.unparse(target), module.place(target)


def argument_overwrites(
    module: Module, functions: Iterable[ast.FunctionDef], name: str
) -> Iterator[tuple[str, str]]:
    for function in functions:
        arguments = (argument.arg for argument in (*function.args.args, *function.args.kwonlyargs))
        taking = [argument for argument in arguments if plain_name(argument) == plain_name(name)]
        for target in _literal_targets(function.body, module=module):
            if isinstance(target, ast.Name) and target.id in taking:
                yield target.id, module.place(target)


def click_commands(module: Module) -> Iterator[ast.FunctionDef]:
    for function in _functions(module):
        makers = (ast.unparse(d.func) for d in function.decorator_list if isinstance(d, ast.Call))
        if any(maker.rpartition(".")[2] in ("option", "argument") for maker in makers):
            yield function


def _functions(module: Module) -> Iterator[ast.FunctionDef]:
    return (node for node in module.nodes if isinstance(node, ast.FunctionDef))


def _takes_in_flags(module: Module, function: ast.FunctionDef) -> bool:
    """Other functions may never run, or only after the value has been used."""
    return (module.is_main and function.name == "main") or any(map(is_parsing, ast.walk(function)))


def _holders(program: Program) -> set[str]:
    names = {module.path.rpartition("/")[2].removesuffix(".py") for module in program.modules}
    for _, node in program.nodes():
        if isinstance(node, ast.Assign) and is_parsing(node.value):
            target = node.targets[0]
            names.add(ast.unparse(target.elts[0] if isinstance(target, ast.Tuple) else target))
    return {*_USUAL_HOLDERS, *map(str.lower, names)}


def _literal_targets(*blocks: list[ast.stmt], module: Module) -> Iterator[ast.expr]:
    for statement in (s for block in blocks for s in _sure_to_run(block, module)):
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        if literal(statement.value) is not UNKNOWN:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for target in targets:
                yield from target.elts if isinstance(target, ast.Tuple) else [target]


def _sure_to_run(block: list[ast.stmt], module: Module) -> Iterator[ast.stmt]:
    for statement in block:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        yield statement
        if isinstance(statement, ast.With) or (module.is_main and is_main_guard(statement)):
            yield from _sure_to_run(statement.body, module)
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            return
