"""Finding and hiding the values of `pass_env`, however they are spelt.

Every value is hidden in text for people to read. A value that may be a credential is also kept out
of names, paths and files. A plain setting such as `cifar10` is not, since code depends on those.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import IO, Any, NamedTuple, TypeVar

from .secret_spellings import is_a_number, is_a_setting, parts_of, spellings_of

HIDDEN = "[hidden]"
SHORTEST = 6  # Hiding "1" or "true" would wreck a log and protect nothing.
# Wrapping, quoting and wide encodings put these bytes between the characters of a value.
_FILLERS = b" \t\r\n\"'\\\0"
_BETWEEN_FILLERS = re.compile(b"[^%s]+" % re.escape(_FILLERS))
_SHORTEST_WITH_FILLERS = 8
_SHORTEST_START = 12  # This much of a random text counts even if its end was cut off.
_CHUNK = 1 << 20
T = TypeVar("T")


class _Spelling(NamedTuple):
    name: str
    mark: bytes
    text: bytes
    squeezed: bytes  # It has no fillers, and is empty if only the exact text counts.
    whole_word: re.Pattern[bytes] | None
    may_be_cut: bool


class Span(NamedTuple):
    start: int
    end: int
    spelling: _Spelling


class Secrets:
    """The values of some variables. It is false if none of them is long enough to hide."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self._spellings = [s for item in sorted(self.values.items()) for s in _spellings(*item)]
        self._longest = max((len(s.text) for s in self._spellings), default=0)

    @classmethod
    def of(cls, names: Iterable[str]) -> Secrets:
        """Returns the values that these variables have in this process."""
        return cls({name: os.environ[name] for name in names if name in os.environ})

    def __bool__(self) -> bool:
        return bool(self._spellings)

    @functools.cached_property
    def credentials(self) -> Secrets:
        """Those that are not plain settings."""
        return Secrets({n: v for n, v in self.values.items() if not is_a_setting(n, v)})

    def hide(self, text: str) -> str:
        """Returns the text with `[hidden]` for each value."""
        return self._replaced(text, lambda _: HIDDEN.encode())

    def label(self, text: str) -> str:
        """Is like `hide`, but writes `[hidden:NAME]`, so that different texts stay different."""
        return self._replaced(text, lambda spelling: spelling.mark)

    def reveal(self, labelled: str) -> str:
        """Undoes `label`, with the values that the variables have now."""
        for spelling in self._spellings if "[hidden:" in labelled else ():
            labelled = labelled.replace(spelling.mark.decode(), os.fsdecode(spelling.text))
        return labelled

    def found_in(self, content: bytes) -> str | None:
        """Returns the name of a variable whose value is in the content, if there is one."""
        return next((span.spelling.name for span in self._find(content, whole=True)), None)

    def found_in_file(self, file: IO[bytes]) -> str | None:
        """Does the same for a file of any size."""
        tail = b""
        while self and (chunk := file.read(_CHUNK)):
            if name := self.found_in(tail + chunk):
                return name
            tail = chunk[-4 * self._longest :]
        return None

    def spans(self, content: bytes) -> list[Span]:
        """Returns where values are, in order and without overlaps."""
        merged: list[Span] = []
        for span in sorted(self._find(content, whole=False), key=lambda s: (s.start, -s.end)):
            if merged and span.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
            else:
                merged.append(span)
        return merged

    def start_of_unfinished(self, content: bytes) -> int:
        """Returns where a value may begin that goes on after the content, or else its length."""
        tail = content[-4 * self._longest :]
        squeezed = _Squeezed(tail)
        start = len(tail)
        for spelling in self._spellings:
            start = min(start, _start_of_prefix(tail, spelling.text, 1))
            # A line that ends in a value's first letter or two should not have to wait.
            if (at := _start_of_prefix(squeezed.text, spelling.squeezed, 4)) < len(squeezed.text):
                start = min(start, squeezed.place_of(at))
        return len(content) - len(tail) + start

    def _find(self, content: bytes, *, whole: bool) -> Iterator[Span]:
        squeezed = _Squeezed(content if self else b"")
        for spelling in self._spellings:
            if spelling.whole_word:
                hits = spelling.whole_word.finditer(content) if spelling.text in content else ()
                yield from (Span(*hit.span(), spelling) for hit in hits)
                continue
            is_cut = spelling.may_be_cut and not whole
            wanted = spelling.squeezed[: _SHORTEST_START if is_cut else None]
            if wanted not in squeezed.text:
                continue
            for at in _places(content, spelling.text):
                yield Span(at, at + len(spelling.text), spelling)
            for at in _places(squeezed.text, wanted) if wanted else ():
                there = squeezed.text[at : at + len(spelling.squeezed)]
                is_same = map(operator.eq, there, spelling.squeezed)
                last = at + sum(itertools.takewhile(bool, is_same)) - 1
                yield Span(squeezed.place_of(at), squeezed.place_of(last) + 1, spelling)

    def _replaced(self, text: str, mark: Callable[[_Spelling], bytes]) -> str:
        if not self or len(text) < SHORTEST:
            return text
        try:
            content, errors = text.encode(errors="surrogateescape"), "surrogateescape"
        except UnicodeEncodeError:
            content, errors = text.encode(errors="surrogatepass"), "surrogatepass"
        spans = self.spans(content)
        return _with_marks(content, spans, 0, mark).decode(errors=errors) if spans else text


class HidingStream:
    """Hides the values in bytes that arrive in chunks, wherever those are cut."""

    _CONTEXT = 256

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._given = self._held = b""

    def feed(self, chunk: bytes, *, is_last: bool = False) -> bytes:
        """Returns what is safe to write by now."""
        if not self._secrets:
            return chunk
        content, start = self._given + self._held + chunk, len(self._given)
        spans = [span for span in self._secrets.spans(content) if span.end > start]
        end = len(content) if is_last else self._secrets.start_of_unfinished(content)
        end = max(start, next((s.start for s in spans if s.start < end < s.end), end))
        self._given, self._held = content[:end][-self._CONTEXT :], content[end:]
        done = [span for span in spans if span.end <= end]
        return _with_marks(content[:end], done, start, lambda _: HIDDEN.encode())


def with_texts_changed(record: T, change: Callable[[str], str]) -> T:
    """Returns a copy with each text changed, in any dataclasses, lists, dicts and their keys."""

    def changed(part: Any) -> Any:
        if isinstance(part, str) and not isinstance(part, Enum):
            return change(part)
        if isinstance(part, dict):
            return {changed(key): changed(value) for key, value in part.items()}
        if isinstance(part, list | tuple):
            return [changed(item) for item in part]
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{f.name: changed(getattr(part, f.name)) for f in fields(part)})
        return part

    result: T = changed(record)
    return result


class _Squeezed:
    """Some bytes without their fillers, and the way back to their places."""

    def __init__(self, content: bytes) -> None:
        self._content, self.text = content, content.translate(None, _FILLERS)

    @functools.cached_property
    def _runs(self) -> tuple[list[int], list[int]]:
        runs = [run.span() for run in _BETWEEN_FILLERS.finditer(self._content)]
        lengths = (end - start for start, end in runs)
        return list(itertools.accumulate(lengths, initial=0)), [start for start, _ in runs]

    def place_of(self, index: int) -> int:
        in_the_text, in_the_content = self._runs
        run = bisect.bisect_right(in_the_text, index) - 1
        return in_the_content[run] + index - in_the_text[run]


def _spellings(name: str, value: str) -> Iterator[_Spelling]:
    is_plain = is_a_setting(name, value)
    parts = {value: False} if is_plain else parts_of(value)
    seen: set[bytes] = set()
    for part, is_random in parts.items():
        for text in spellings_of(part, encoded=not is_plain) if len(part) >= SHORTEST else ():
            if text in seen:
                continue
            seen.add(text)
            mark = f"[hidden:{name}]" if len(seen) == 1 else f"[hidden:{name}:{len(seen)}]"
            whole_word = None
            if is_a_number(os.fsdecode(text)):  # Other numbers must keep their digits.
                whole_word = re.compile(rb"(?<!\d)(?<!\d\.)%s(?!\.?\d)" % re.escape(text))
            elif is_plain:
                whole_word = re.compile(rb"(?<![^\W_])%s(?![^\W_])" % re.escape(text))
            squeezed = text.translate(None, _FILLERS)
            if whole_word or len(squeezed) < _SHORTEST_WITH_FILLERS:
                squeezed = b""
            may_be_cut = is_random and text == os.fsencode(part)
            yield _Spelling(name, mark.encode(), text, squeezed, whole_word, may_be_cut)


def _places(content: bytes, wanted: bytes) -> Iterator[int]:
    at = content.find(wanted)
    while at >= 0:
        yield at
        at = content.find(wanted, at + len(wanted))


def _start_of_prefix(content: bytes, whole: bytes, shortest: int) -> int:
    """Returns where the content's longest end that begins `whole` starts, or else its length."""
    at = content.find(whole[:shortest], max(0, len(content) - len(whole) + 1)) if whole else -1
    while at >= 0 and not whole.startswith(content[at:]):
        at = content.find(whole[:shortest], at + 1)
    return at if at >= 0 else len(content)


def _with_marks(
    content: bytes, spans: list[Span], start: int, mark: Callable[[_Spelling], bytes]
) -> bytes:
    pieces = []
    for span in spans:
        pieces += [content[start : span.start], mark(span.spelling)]
        start = span.end
    return b"".join([*pieces, content[start:]])
