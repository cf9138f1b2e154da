"""The commands for getting started."""

import click

from .common import PATH, command, json_option


@command
@click.argument("script", type=PATH, required=False)
def init() -> None:
    """Write manifest.json for a script, or a working example."""


@command
@json_option
def doctor() -> None:
    """Check what this machine can run."""


@command
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the manifest's JSON Schema."""
