"""What the text of a Python file says about when its trials must run again."""

import ast
import hashlib
import re
from collections.abc import Iterable, Mapping

from .parsing import parse

_LINE_NUMBERS = {"f_lineno", "co_firstlineno"}
_LISTINGS = {"listdir", "scandir", "walk", "glob", "iglob", "rglob", "iterdir"}
_SIZES_AND_TIMES = {"st_size", "getsize", "st_mtime", "st_mtime_ns", "getmtime"}
# A handler for one of these makes a call fail, if the signal comes while tracking has paused it.
_RECURRING_SIGNALS = {"SIGALRM", "SIGVTALRM", "SIGPROF", "SIGCHLD", "SIGIO", "SIGUSR1", "SIGUSR2"}
_SUDO = re.compile(r"(^|[\s;&|/])sudo(\s|$)")  # Tracking bars a process from gaining privileges.


def _parsed(source: bytes) -> ast.Module | None:
    try:
        return parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _names_in(tree: ast.AST) -> set[str]:
    found = (getattr(node, key, None) for node in ast.walk(tree) for key in ("id", "attr", "name"))
    return {name for name in found if isinstance(name, str)}


def _texts_in(tree: ast.AST) -> list[str]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def code_digest(source: bytes) -> str:
    """Returns a digest that comments and formatting do not change. Docstrings do change it.

    It is empty if they may matter: the file cannot be parsed, or it may look at a line number or
    at the size of a Python file. Another Python may give another digest, which only wastes a run.
    """
    if (tree := _parsed(source)) is None:
        return ""
    names = _names_in(tree)
    texts = _texts_in(tree)
    may_name_python = names & {"__file__", *_LISTINGS} or any(t.endswith(".py") for t in texts)
    if names & _LINE_NUMBERS or (may_name_python and names & _SIZES_AND_TIMES):
        return ""
    try:
        return hashlib.sha256(ast.dump(tree).encode(errors="surrogatepass")).hexdigest()[:16]
    except (RecursionError, ValueError):  # A very long chain of operators, or a huge number.
        return ""


def why_tracking_would_disturb(sources: Mapping[str, bytes], paths: Iterable[str]) -> str | None:
    """Returns what one of these files does that tracking its reads could break, if anything."""
    for path in paths:
        if not re.search(b"SIG|sudo", sources[path]) or not (tree := _parsed(sources[path])):
            continue
        if signals := _names_in(tree) & _RECURRING_SIGNALS:
            return f"{path} uses {min(signals)}, so its reads are not tracked"
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call | ast.Assign))
        if any(_SUDO.search(text) for call in calls for text in _texts_in(call)):
            return f"{path} runs sudo, so its reads are not tracked"
    return None
