"""The interface of a way: it finds settings, and each setting delivers a value."""

import ast
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfjobs_worker.protocol import Delivery, plain_name

from ...core.notes import Note
from ...manifest import Job
from .. import config_formats, rewrite
from ..config_formats import SUFFIXES, ConfigEntry
from ..flags import UNKNOWN
from ..keras_text import KerasText
from ..program import Module
from ..usage import Expression, Usage


class Unroutable(Exception):
    """The value would have no effect, or it is not clear where it should go."""


@dataclass
class Context:
    """All that a way may look at."""

    job: Job
    sources: Mapping[str, bytes]
    """The project's Python and config files."""
    usage: Usage
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The size of each of the project's files, even of those too large to be among `sources`."""
    remarks: list[str] = field(default_factory=list)
    """What may explain why a name was not found, such as a config file that is not valid."""
    _entries: dict[str, list[ConfigEntry]] = field(default_factory=dict, init=False)

    @functools.cached_property
    def config_files(self) -> dict[str, None]:
        """Holds the path of each file in a config format, whatever its size."""
        return dict.fromkeys(p for p in (*self.sources, *self.sizes) if p.endswith(SUFFIXES))

    def entries_of(self, path: str) -> list[ConfigEntry]:
        """Returns the keys of one of `config_files`. Raises BadConfig."""
        if path not in self._entries:
            if path not in self.sources:
                config_formats.check_size(path, self.sizes[path])
            self._entries[path] = config_formats.entries(path, self.sources.get(path, b""))
        return self._entries[path]

    @functools.cached_property
    def keras(self) -> KerasText:
        return KerasText(self.usage)


@dataclass
class TrialEdits:
    """What gives one trial its values."""

    edits: dict[Module, set[rewrite.CodeEdit]] = field(default_factory=lambda: defaultdict(set))
    files: dict[str, bytes] = field(default_factory=dict)
    """The new content of files other than Python's."""
    delivery: Delivery = field(default_factory=Delivery)


@dataclass(kw_only=True)
class Setting:
    """Something in the project that a value can change."""

    name: str
    """The full name, such as `optim.lr`."""
    places: list[str]
    default: Any = UNKNOWN
    problem: str | None = None
    """Why it cannot be set."""
    note: Note | None = None
    """What `plan` should say if it is set."""
    is_read: bool = True
    """If false, any other setting of the name is preferred, and this one is refused."""
    is_listed: bool = True
    """Whether `init` offers it."""

    def deliver(self, name: str, value: Any, changes: TrialEdits) -> None:
        """Adds to `changes` what sets the value, and what lets the trial prove its effect."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def target(self) -> str:
        """What `plan` calls it. Results store this text, so changing it reruns trials."""
        return self.name

    def answers_to(self, name: str) -> bool:
        """Returns whether `name` is the full name or its last parts."""
        return f".{plain_name(self.name)}".endswith(f".{plain_name(name)}")


Way = Callable[[Context], Iterable[Setting]]


@dataclass(kw_only=True)
class WatchedSetting(Setting):
    """A setting whose proof is that one of the script's reads yields the value."""

    usage: Usage
    reads: Sequence[Expression]
    mappings: Sequence[Expression] = ()
    """Mappings that are used whole, and may hold the key."""

    def __post_init__(self) -> None:
        self.is_read = bool(self.reads or self.mappings)

    def watch(self, name: str, changes: TrialEdits) -> None:
        changes.delivery.to_be_read[name] = self.places[0]
        watched = [(site, "read", [name]) for site in self.reads]
        watched += [(site, "read_within", [name, self.key]) for site in self.mappings]
        for site, hook, arguments in watched:
            if not self.usage.is_compiled(site.node) and (quote := self._free_quote(site)):
                changes.edits[site.module].add(
                    rewrite.wrap(site.node, hook, *arguments, quote=quote)
                )

    def _free_quote(self, site: Expression) -> str | None:
        """Returns a quote mark that may be put beside the expression, even within an f-string."""
        strings = [s for s in self.usage.ancestors(site.node) if isinstance(s, ast.JoinedStr)]
        if not strings:
            return "'"
        # Before Python 3.12, positions are right only in an f-string of one line.
        whole = ast.get_source_segment(site.module.text, strings[-1]) or ""
        own = ast.get_source_segment(site.module.text, site.node) or ""
        is_in_place = own.replace('"', "'") == ast.unparse(site.node)
        if not is_in_place or f"{own}=" in whole.replace(" ", "") or len(strings) > 1:
            return None
        line = site.module.lines[site.node.lineno - 1].encode()
        before = line[: site.node.col_offset].decode()
        return "'" if before.rfind('f"') > before.rfind("f'") else '"' if "f'" in before else None


def listed(items: Iterable[str], word: str = "and") -> str:
    """Returns `a, b and c`."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} {word} {last}" if others else last
