"""The commands for getting started."""

from pathlib import Path

import click

from ..errors import MachineError
from .common import PATH, json_option, say, to_json


@click.command()
@click.argument("script", type=PATH, required=False)
def init(script: Path | None) -> None:
    """Write manifest.json for a script, or a working example."""
    from .. import starter

    if script is None:
        starter.write_example(Path())
        say("Wrote train.py and manifest.json.")
    else:
        required = starter.write_manifest(Path(), script)
        say('Wrote manifest.json. Move what you want to compare from "params" to "grid".')
        if required:
            say(f'Add to "params" first, since they have no default: {", ".join(required)}')
    say("Next: tfjobs launch manifest.json")


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Check what this machine can run."""
    from ..doctor import examine

    findings = list(examine())
    lines = (f"{found.level:8} {found.topic:11} {found.text}" for found in findings)
    say(to_json([vars(found) for found in findings]) if as_json else "\n".join(lines))
    return MachineError.exit_status if any(found.level == "problem" for found in findings) else 0


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the manifest's JSON Schema."""
    from ..manifest import json_schema

    click.echo(to_json(json_schema()))
