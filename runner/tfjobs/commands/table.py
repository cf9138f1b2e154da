"""`tfjobs table`: compare settings, with a row for each and a column for each repeat."""

from typing import Any

from ..analysis import tables
from .output import echo, say, to_json
from .ranking import compare_results


def run(style: str | None, as_json: bool, **choice: Any) -> None:
    _, comparison = compare_results(**choice)
    if as_json or style == "json":
        echo(to_json(tables.as_data(comparison)))
    else:
        formats = {"text": tables.text, "markdown": tables.markdown, "csv": tables.as_csv}
        say(formats[style or "text"](comparison))
        if style == "csv":
            for note in filter(None, [comparison.close_call, comparison.remark]):
                say(f"Note: {note}", err=True)
