"""Keys of the YAML, JSON, TOML and INI files that a script reads: `optim.lr`."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import config_formats, rewrite
from ..config_formats import SUFFIXES, BadConfig, ConfigEntry
from ..flags import find_flags, literal
from ..usage import Expression, last_name
from .base import Context, Setting, TrialEdits, WatchedSetting, listed

_OPENS = re.compile(r"open|read|load|conf|from_|^write_(text|bytes)$|^to_(json|yaml)$", re.I)
_INTEGER = re.compile(r"-?\d+")


@dataclass(kw_only=True)
class FileSetting(WatchedSetting):
    copies: list[tuple[str, bytes, ConfigEntry]]
    """The path and the content of each file that has the key, with the key's entry."""

    def deliver(self, name: str, value: Any, changes: TrialEdits) -> None:
        value = value if isinstance(value, list) else rewrite.like(value, self.default)
        for path, content, entry in self.copies:
            content = changes.files.get(path, content)
            changes.files[path] = config_formats.with_value(path, content, entry.path, value)
        self.watch(name, changes)


def find(context: Context) -> Iterator[Setting]:
    chosen = _chosen_by_the_job(context)
    paths = [context.job.config] if context.job.config else chosen + _named_in_code(context, chosen)
    by_name = defaultdict(list)
    reads: dict[str, list[Expression]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        entries = read_entries(context, path)
        for entry in entries:
            if re.fullmatch(r"[^\W\d][\w.-]*", entry.name):
                by_name[entry.name].append((path, context.sources[path], entry))
                reads[entry.name] += reads_of(context, entry, entries)
    for name, copies in by_name.items():
        files = [path for path, _, _ in copies]
        # Each trial reads only one of the files that the job's values choose between.
        is_clear = len(files) == 1 or set(files) <= set(chosen)
        problem = f'{name} is in {listed(files)}; name the file to change in the job\'s "config"'
        if files[0].endswith(".toml") and None in context.job.choices_of(name.rpartition(".")[2]):
            is_clear, problem = False, f"cannot be null, since {files[0]} is TOML"
        yield FileSetting(
            name=name,
            places=[f"{path}:{entry.line}" for path, _, entry in copies],
            default=copies[0][2].value,
            problem=None if is_clear else problem,
            usage=context.usage,
            reads=reads[name],
            mappings=mappings_of(context, copies[0][2]),
            copies=copies,
        )


def read_entries(context: Context, path: str) -> list[ConfigEntry]:
    try:
        return context.entries_of(path)
    except BadConfig as error:
        context.remarks.append(str(error))
        return []


def reads_of(
    context: Context, entry: ConfigEntry, entries: Iterable[ConfigEntry]
) -> list[Expression]:
    """Returns the reads of a key, and of the keys that are its aliases or interpolations."""
    key = str(entry.path[-1])
    interpolations = (f"${{{entry.name}}}", f"${{{key}}}", f"${{.{key}}}", f"%({key})s")
    keys = {key} | {
        str(other.path[-1])
        for other in entries
        if (entry.source and other.source is entry.source) or other.value in interpolations
    }
    found = [site for name in sorted(keys) for site in context.usage.key_reads(name)]
    items = (_numbered_item(context, site) for site in _reads_of_the_holder(context, entry))
    return found + [site for site in items if site and _number_in(site) == key]


def mappings_of(context: Context, entry: ConfigEntry) -> list[Expression]:
    """Returns the mappings that may hold a key and are used whole, such as class weights."""
    holders = _reads_of_the_holder(context, entry)
    whole = [site for site in holders if not _numbered_item(context, site)]
    return [*context.usage.mappings_handed_on, *whole]


def _reads_of_the_holder(context: Context, entry: ConfigEntry) -> list[Expression]:
    """A key that is a number has no name to look for, so it is found by the key above it."""
    *outer, key = map(str, entry.path)
    named = [part for part in outer if not _INTEGER.fullmatch(part)]
    return context.usage.key_reads(named[-1]) if named and _INTEGER.fullmatch(key) else []


def _numbered_item(context: Context, holder: Expression) -> Expression | None:
    """Returns `weights[0][1]` for the `weights` within it, if those numbers are written out."""
    found = None
    for outer in context.usage.ancestors(holder.node):
        if not (isinstance(outer, ast.Subscript) and outer.value is (found or holder).node):
            break
        if not (isinstance(outer.ctx, ast.Load) and _number_in(Expression(holder.module, outer))):
            return None
        found = Expression(holder.module, outer)
    return found


def _number_in(item: Expression) -> str | None:
    key = str(literal(getattr(item.node, "slice", None)))
    return key if _INTEGER.fullmatch(key) else None


def _chosen_by_the_job(context: Context) -> list[str]:
    job = context.job
    given = [*job.args, *(choice for name in job.value_names for choice in job.choices_of(name))]
    texts = [text.rpartition("=")[2] for text in given if isinstance(text, str)]
    return [path for text in texts for path in _files_meant(context, text, "")]


def _named_in_code(context: Context, chosen: list[str]) -> list[str]:
    flags = find_flags(context.usage.program)
    unused = {flag.default for name in context.job.value_names for flag in flags.named(name)}
    found = []
    for module, node in context.usage.live:
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            continue
        if node.value.endswith(SUFFIXES) and node not in unused and not _is_written(context, node):
            text = _whole_path(context, node)
            files = _files_meant(context, text, posixpath.dirname(module.path))
            if not files and not chosen and re.search("conf|cfg|param|setting", text, re.I):
                context.remarks.append(
                    f"{module.place(node)} names {text}, which is not among the files that trials "
                    'get; if that is a config file, give its path as the job\'s "config"'
                )
            found += files
    return found


def _is_written(context: Context, node: ast.AST) -> bool:
    """Returns whether the path is opened only for writing, at once or by way of a variable."""
    usage, uses = context.usage, [node]
    statement = next((a for a in usage.ancestors(node) if isinstance(a, ast.stmt)), None)
    if isinstance(statement, ast.Assign) and (name := last_name(statement.targets[0])):
        scope = usage.scope(node) if isinstance(statement.targets[0], ast.Name) else None
        reads = usage.variable_reads(name, scope) if scope else usage.reads(name)
        uses += [site.node for site in reads]
    calls = [a for use in uses for a in usage.ancestors(use) if isinstance(a, ast.Call)]
    writes = [_writes(call) for call in calls if _OPENS.search(last_name(call.func))]
    return bool(writes) and all(writes)


def _writes(call: ast.Call) -> bool:
    if last_name(call.func) != "open":
        return last_name(call.func).startswith(("write_", "to_"))
    modes = [*call.args[:2], *(k.value for k in call.keywords if k.arg == "mode")]
    return any(re.fullmatch("[wax][bt+]*", str(literal(mode))) for mode in modes)


def _whole_path(context: Context, node: ast.Constant) -> str:
    """Returns `conf/a.yaml` for the last part of `os.path.join(root, "conf", "a.yaml")`."""
    parent, parts = context.usage.parent(node), [str(node.value)]
    if isinstance(parent, ast.Call) and last_name(parent.func) in ("join", "Path"):
        for argument in reversed(parent.args[:-1]):
            if not isinstance(part := literal(argument), str):
                break
            parts.insert(0, part)
    return "/".join(parts)


def _files_meant(context: Context, text: str, folder: str) -> list[str]:
    """Returns the file at that path, or else all whose paths end with it."""
    if not text.endswith(SUFFIXES):
        return []
    for path in map(posixpath.normpath, (text, posixpath.join(folder, text))):
        if path in context.config_files:
            return [path]
    ending = "/" + posixpath.normpath(text).lstrip("./")
    return [path for path in context.config_files if f"/{path}".endswith(ending)]
