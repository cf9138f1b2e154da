"""What the Tab key offers. Reading the results is left to `commands.completion`."""

from pathlib import Path

import click
from click.shell_completion import CompletionItem, get_completion_class

SHELLS = ("bash", "zsh", "fish")


def _place(context: click.Context) -> tuple[Path | None, Path | None]:
    """Returns the manifest or results folder that the line names so far, and its --out."""
    given = context.params
    # While an option lacks its value, click leaves the arguments unparsed.
    named = given.get("target") or next(map(Path, context.args), None) or given.get("manifest")
    return named, given.get("out")


def jobs(context: click.Context, _parameter: click.Parameter, begun: str) -> list[str]:
    from ..commands.completion import job_names

    return job_names(*_place(context), begun)


def trials(context: click.Context, _parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    from ..commands.completion import trial_ids

    found = trial_ids(*_place(context), begun)
    return [CompletionItem(trial_id, help=values or None) for trial_id, values in found.items()]


def files(_context: click.Context, _parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    return [CompletionItem(begun, type="file")]


@click.command()
@click.argument("shell", type=click.Choice(SHELLS))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, flags, jobs and trial ids."""
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "tfjobs", "_TFJOBS_COMPLETE").source())
