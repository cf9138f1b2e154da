"""Following imports into the folders that a script adds to `sys.path`."""

import ast
from collections.abc import Mapping
from dataclasses import replace

from .layout import Layout
from .program import Program


def widened(program: Program, sources: Mapping[str, bytes], layout: Layout) -> Program:
    """Returns the program with each module that only one of the project's folders can provide."""
    paths = (node for _, node in program.nodes() if isinstance(node, ast.Attribute))
    if not any(node.attr == "path" and ast.unparse(node) == "sys.path" for node in paths):
        return program
    folders = []
    for name in sorted(program.third_party):
        endings = (f"/{name}.py", f"/{name}/__init__.py")
        found = [
            path.removesuffix(end) for path in sources for end in endings if path.endswith(end)
        ]
        folders += found if len(found) == 1 and found[0] not in layout.folders else []
    if not folders:
        return program
    entry, layout = program.modules[0], replace(layout, folders=[*layout.folders, *folders])
    return widened(
        Program.read(sources, entry.path, layout, as_main=entry.is_main), sources, layout
    )
