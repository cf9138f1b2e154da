"""Keys and config groups of Hydra: `model.hidden`, `optimizer`.

Under `@hydra.main` a value becomes an override on the command line, so Hydra's own rules apply.
`hydra.compose` reads no command line, so there the file that has the key is changed.
"""

import ast
import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .. import rewrite
from ..config_formats import ConfigEntry
from ..flags import literal
from ..usage import last_name
from .base import Context, Setting, TrialEdits, WatchedSetting
from .config_files import FileSetting, mappings_of, read_entries, reads_of


@dataclass(kw_only=True)
class _HydraSetting(WatchedSetting):
    def deliver(self, name: str, value: Any, changes: TrialEdits) -> None:
        text = _as_override(rewrite.like(value, self.default))
        changes.delivery.argv.append(f"{self.name}={text}")
        self.watch(name, changes)


@dataclass(kw_only=True)
class _Group(Setting):
    group: str

    def deliver(self, name: str, value: Any, changes: TrialEdits) -> None:
        # Hydra itself fails on an option that the group does not have.
        changes.delivery.argv.append(f"{self.group}={_as_override(value)}")


def _as_override(value: Any) -> str:
    if isinstance(value, str):
        return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + "\\'" * len(m[2]), value) + "'"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_override(item)}" for key, item in value.items()) + "}"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def find(context: Context) -> Iterator[Setting]:
    if "hydra" not in context.usage.program.imports or not (primary := _primary(context)):
        return
    folder, stem, has_command_line = primary
    groups: dict[str, tuple[str, Any]] = {}
    keys = {
        ".".join([*package, entry.name]): (path, entry)
        for path, package, entry in _composed(context, folder, stem, (), groups, ())
    }
    entries = [entry for _, entry in keys.values()]
    for name, (path, entry) in keys.items():
        whole = entry._replace(path=tuple(name.split(".")))
        found: dict[str, Any] = {
            "name": name,
            "places": [f"{path}:{entry.line}"],
            "default": entry.value,
            "is_listed": "${" not in str(entry.value) and entry.value != "???",
            "usage": context.usage,
            "reads": reads_of(context, whole, entries),
            "mappings": mappings_of(context, whole),
        }
        copies = [(path, context.sources[path], entry)]
        if not name.startswith("hydra."):
            yield (
                _HydraSetting(**found) if has_command_line else FileSetting(**found, copies=copies)
            )
    for group, (place, option) in groups.items() if has_command_line else ():
        yield _Group(name=group.replace("/", "."), places=[place], default=option, group=group)


def _primary(context: Context) -> tuple[str, str, bool] | None:
    """Returns the config folder, the primary config's name, and whether `hydra.main` reads it."""
    given: dict[str, Any] = {}
    folder, has_command_line = "", False
    for module, call in context.usage.calls("main", "initialize", "compose"):
        called = last_name(call.func)
        if called == "main" and not isinstance(context.usage.parent(call), ast.FunctionDef):
            continue
        names = ("config_name",) if called == "compose" else ("config_path", "config_name")
        given |= dict(zip(names, map(literal, call.args), strict=False))
        given |= {str(keyword.arg): literal(keyword.value) for keyword in call.keywords}
        folder, has_command_line = posixpath.dirname(module.path), called == "main"
    path, name = given.get("config_path") or "", given.get("config_name")
    if isinstance(path, str) and isinstance(name, str):
        return posixpath.join(folder, path), name.removesuffix(".yaml"), has_command_line
    if config := context.job.config:
        return *posixpath.split(config.removesuffix(".yaml")), has_command_line
    return None


def _composed(
    context: Context,
    folder: str,
    stem: str,
    package: tuple[str, ...],
    groups: dict[str, tuple[str, Any]],
    within: tuple[str, ...],
) -> Iterator[tuple[str, tuple[str, ...], ConfigEntry]]:
    """Yields the keys of a config and of its defaults list, and adds the groups to `groups`."""
    path = posixpath.normpath(posixpath.join(folder, f"{stem}.yaml"))
    if path not in context.config_files or path in within:
        return
    if not (entries := read_entries(context, path)):
        return
    if header := re.search(rb"^#\s*@package\s+([\w.]+)", context.sources[path], re.MULTILINE):
        stated = header[1].decode()
        package = package if stated == "_group_" else tuple(stated.split("."))
        package = tuple(part for part in package if part != "_global_")
    for entry in (entry for entry in entries if entry.path[0] == "defaults"):
        group, _, moved = str("".join(map(str, entry.path[2:3]))).rpartition(" ")[2].partition("@")
        here = "" if group.startswith("/") else posixpath.dirname(stem)
        group_path = posixpath.join(here, group.lstrip("/"))
        options = list(entry.value) if isinstance(entry.value, list) else [entry.value]
        if group and not moved and not group.startswith("hydra"):
            groups[group_path] = f"{path}:{entry.line}", entry.value
            options = context.job.choices_of(group_path.replace("/", ".")) or options
        for option in (option for option in options if isinstance(option, str)):
            parts = re.split("[/.]", moved or posixpath.join(group, posixpath.dirname(option)))
            inner = (*package, *(part for part in parts if part not in ("", "_global_", "_here_")))
            name = posixpath.join(group_path, option.removesuffix(".yaml")).lstrip("/")
            yield from _composed(context, folder, name, inner, groups, (*within, path))
    yield from ((path, package, entry) for entry in entries if entry.path[0] != "defaults")
