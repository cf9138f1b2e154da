"""The commands that inspect or maintain a results folder."""

from pathlib import Path

import click

from .common import json_option, out_option, results_argument, trial_argument


@click.command()
@results_argument
@out_option
@json_option
@click.option("--watch", "-w", is_flag=True, help="Keep showing it until nothing runs.")
def status(target: Path | None, out: Path | None, as_json: bool, watch: bool) -> None:
    """Show what is done, running and failed."""
    from ..commands.status import run

    run(target, out, as_json, watch)


@click.command()
@trial_argument
@results_argument
@out_option
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the trial ends.")
def logs(trial: str, target: Path | None, out: Path | None, follow: bool) -> None:
    """Print a trial's log. TRIAL is its id, or any part of it that no other shares."""
    from ..commands.logs import run

    run(trial, target, out, follow)


@click.command()
@results_argument
@out_option
def collect(target: Path | None, out: Path | None) -> int:
    """Rebuild the Parquet dataset from each attempt's files."""
    from ..commands.collect import run

    return run(target, out)


@click.command()
@results_argument
@out_option
def stop(target: Path | None, out: Path | None) -> None:
    """End a launch and its trials. What has finished is kept."""
    from ..commands.stop import run

    run(target, out)


@click.command()
@results_argument
@out_option
@click.option(
    "--images",
    is_flag=True,
    help="Also remove images that tfjobs built and these results do not use.",
)
@click.option(
    "--keep",
    metavar="N|AGE",
    help="Spare each job's last N launches, or those within an age such as 30d, and its best runs.",
)
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
def clean(target: Path | None, out: Path | None, images: bool, yes: bool, keep: str | None) -> None:
    """Free the disk taken by old runs, checkpoints and images."""
    from ..commands.clean import run

    run(target, out, images, yes, keep)
