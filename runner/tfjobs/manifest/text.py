"""Parsing JSON in any Unicode encoding, with comments and trailing commas."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn

from tfjobs_worker.protocol.text import UndecodableText, decode

from ..core.errors import UsageError

Place = tuple[str | int, ...]
Origin = Literal["file", "dict", "command line"]

LARGEST = 10_000_000
DEEPEST = 64
_MOST_PROBLEMS_SHOWN = 50
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]++|\\.)*+"?)
      | (?P<comment>(?://|\#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z))
      | (?P<space>[\s\ufeff\u200b\x1a]+)
      | (?P<mark>[{}\[\],:])
      | (?P<word>[^\s"{}\[\],:/\#]+|/)""",
    re.VERBOSE,
)
_HINTS = (
    (r"[“”„‘’']", 'use plain double quotes: "'),  # noqa: RUF001
    (r"True|False|None", "write true, false and null"),
    (r"\\", "write a backslash twice, or use / in paths"),
    (r"\.\d", "start a number with a digit, as in 0.5"),
    (r"[A-Za-z_]", "put names and text in double quotes"),
    (r'["{\[]', "a comma may be missing before this"),
)


@dataclass
class Document:
    """A parsed manifest, and the problems found in it so far."""

    path: Path
    content: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    problems: dict[str, int] = field(default_factory=dict)
    origin: Origin = "file"

    def report(self, place: Place, problem: str, line: int | None = None) -> None:
        """Records a problem at the line of its key, or of the nearest key around that."""
        known = (place[:length] for length in range(len(place), -1, -1))
        line = line or next((self.lines[p] for p in known if p in self.lines), 1)
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        where = "".join(steps).removeprefix(".")
        if self.origin == "command line":  # The user typed only the name of the value or the flag.
            where = next((step for step in reversed(place) if isinstance(step, str)), "")
        self.problems[f"{self._at(line)}{where}{': ' if where else ''}{problem}"] = line

    def raise_problems(self) -> None:
        """Raises one UsageError that lists the recorded problems, if there are any."""
        if self.problems:
            ordered = sorted(self.problems, key=self.problems.__getitem__)
            if len(ordered) > _MOST_PROBLEMS_SHOWN:
                ordered[_MOST_PROBLEMS_SHOWN:] = [f"and {len(ordered) - _MOST_PROBLEMS_SHOWN} more"]
            raise UsageError("\n".join(ordered))

    def refuse(self, problem: str, line: int = 1) -> NoReturn:
        """Raises a UsageError at once, for a problem that prevents further checks."""
        raise UsageError(f"{self._at(line)}{problem}")

    def _at(self, line: int) -> str:
        return f"{self.path}:{line}: " if self.origin == "file" else ""


def parse(path: Path, raw: bytes) -> Document:
    """Returns the parsed document, or raises a UsageError that points at the syntax error."""
    document = Document(path)
    if len(raw) > LARGEST:
        document.refuse("a manifest may hold 10 MB; list values in `grid`, not one by one")
    try:
        text = re.sub(r"\r\n?", "\n", decode(raw))
    except UndecodableText as error:
        document.refuse("this is not UTF-8; save it as UTF-8", error.line)
    plain = _to_plain_json(text, document)
    if not plain.strip():
        document.refuse('it is empty; the smallest manifest is {"jobs": [{"run": "train.py"}]}')
    try:
        document.content = json.loads(plain)
        json.dumps(document.content, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        rest = plain[error.pos :].partition("\n")[0]
        hint = next((f"; {hint}" for pattern, hint in _HINTS if re.match(pattern, rest)), "")
        near = f"at {rest[:30].strip()!r}" if rest.strip() else "at the end; is a bracket open?"
        document.refuse(f"not valid JSON {near} (column {error.colno}){hint}", error.lineno)
    except UnicodeEncodeError:
        document.refuse("a \\u escape stands for half a character; write the character itself")
    except ValueError:
        document.refuse("a number has too many digits")
    return document


def _to_plain_json(text: str, document: Document) -> str:
    """Returns the text with spaces in place of comments and trailing commas.

    Every other character keeps its position. The line of each key is recorded in the document.
    """
    pieces: list[str] = []
    brackets: list[str] = []
    place: list[str | int] = []
    line, previous, trailing_comma = 1, "", None
    for token in _TOKEN.finditer(text):
        piece = token[0]
        if token.lastgroup in ("comment", "space"):
            if piece.startswith("/*") and not piece[2:].endswith("*/"):
                document.refuse("this comment is never closed with */", line)
            pieces.append(re.sub(r"[^\n]", " ", piece))
            line += piece.count("\n")
            continue
        if piece in ("}", "]"):
            if trailing_comma is not None:
                pieces[trailing_comma] = " "
            del brackets[-1:], place[-1:]
        elif brackets and previous in ("{", "[", ","):
            _enter_next_member(document, brackets[-1], place, piece, line)
        if piece in ("{", "["):
            if len(brackets) == DEEPEST:
                document.refuse(f"a manifest may nest {DEEPEST} levels deep", line)
            brackets.append(piece)
            place.append(-1)
        trailing_comma = len(pieces) if piece == "," and previous not in "{[,:" else None
        pieces.append(piece)
        previous = piece
    return "".join(pieces)


def _enter_next_member(
    document: Document, bracket: str, place: list[str | int], piece: str, line: int
) -> None:
    if bracket == "[":
        place[-1] = int(place[-1]) + 1
        if piece != "{":
            return  # The line of its key is enough to find a value in a list.
    else:
        try:
            place[-1] = str(json.loads(piece))
        except ValueError:
            return  # The JSON parser will say what is wrong.
        if first := document.lines.get(tuple(place)):
            document.report(tuple(place), f"given twice, first on line {first}; keep one", line)
    document.lines[tuple(place)] = line
