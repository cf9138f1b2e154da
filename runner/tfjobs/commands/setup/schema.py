"""`tfjobs schema`: print the manifest's JSON Schema."""

from ...manifest import json_schema
from ..output import echo, to_json


def run() -> None:
    echo(to_json(json_schema()))
