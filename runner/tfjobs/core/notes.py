"""The record of a note: something that the user should know, and that is not a failure."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import model_validator


@dataclass(frozen=True)
class Note:
    code: str
    """The kind of note, such as `memory-leak`. It stays the same when the text is reworded."""
    text: str
    level: Literal["info", "warning"] = "warning"
    job: str = ""
    place: str = ""
    """The line of code or the value that it is about, unless the text says so."""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.job, self.place, self.text]))

    def for_job(self, job: str) -> "Note":
        return replace(self, job=job)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, stored: Any) -> Any:
        """Earlier formats stored only the printed text, which may begin with a name or a place."""
        if not isinstance(stored, str):
            return stored
        parts = re.fullmatch(r"(\S+): (.+)", stored)
        place, text = parts.groups() if parts else ("", stored)
        return {"code": "", "text": text, "place": place}
