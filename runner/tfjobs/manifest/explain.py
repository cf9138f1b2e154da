"""Rewording pydantic's validation errors, so that each says how to fix the mistake."""

import difflib
import json
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from . import model
from .data import DATA_TAGS
from .kubernetes import Kubernetes
from .search import UNION_TAGS
from .slurm import Slurm
from .text import Place

_SYNONYMS = {
    "args": "params",
    "cpu": "cpus",
    "parameters": "params",
    "script": "run",
    "command": "run",
    "environment": "env",
    "ram": "memory",
    "after": "needs",
    "depends_on": "needs",
}
_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "an object in { }",
    "model_type": "an object in { }",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list in [ ]",
    "string_type": "text in double quotes",
}


def explain(error: ValidationError) -> Iterator[tuple[Place, str]]:
    """Yields the place and the message of each mistake."""
    for detail in error.errors():
        place = tuple(
            step for step in detail["loc"] if step not in ("[key]", *UNION_TAGS, *DATA_TAGS)
        )
        kind, given = detail["type"], json.dumps(detail["input"], default=str)[:60]
        if kind == "extra_forbidden":
            yield place, _unknown_key(place)
        elif kind == "missing":
            yield place, "is missing; add it"
        elif kind == "too_short":
            yield place, "is empty; add an entry"
        elif kind == "value_error":
            yield place, detail["msg"].removeprefix("Value error, ")
        elif kind in _EXPECTED:
            yield place, f"expected {_EXPECTED[kind]}, not {given}"
        else:
            yield place, f"{detail['msg'].removeprefix('Input ')}, not {given}"


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, typing.get_args(annotation))), None)


def _keys_of(owner: type[BaseModel]) -> dict[str, FieldInfo]:
    """Returns the fields by the names that they have in a manifest."""
    return {field.alias or name: field for name, field in owner.model_fields.items()}


def _unknown_key(place: Place) -> str:
    """Returns advice on an unknown key: where it belongs, or which key was probably meant."""
    key = str(place[-1])
    owner: Any = model.ManifestKeys
    for step in place[:-1]:
        if isinstance(step, str) and step in _keys_of(owner):
            owner = _model_within(_keys_of(owner)[step].annotation)
    known = [name for name in _keys_of(owner) if name != "$schema"]
    sections: dict[str, type[BaseModel]] = {
        "`resources`": model.Resources,
        "`software`": model.Software,
        "a job or in `defaults`": model.JobKeys,
        "the `slurm` block": Slurm,
        "the `kubernetes` block": Kubernetes,
    }
    for section, keys in sections.items():
        if key in _keys_of(keys):
            return f"belongs in {section}; move it there"
    if key in ("slurm", "kubernetes"):
        return "belongs at the top of the manifest; move it there"
    wanted = _SYNONYMS.get(key.lower(), key.lower())
    if near := difflib.get_close_matches(wanted, known, n=1):
        return f"unknown key; did you mean {near[0]!r}?"
    advice = "; values for the script go in `params`" if owner is model.JobKeys else ""
    return f"unknown key{advice}. The keys here are {', '.join(known)}"
