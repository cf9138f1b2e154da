"""The commands that compare, report and export results."""

import click

from .common import (
    PATH,
    command,
    goal_option,
    json_option,
    metric_option,
    only_option,
    results_options,
    together,
)

_ranking_options = together(results_options, metric_option, goal_option, only_option, json_option)


@command
@_ranking_options
@click.option(
    "--by",
    multiple=True,
    metavar="NAMES",
    help="Group by these parameters only, or across launches by code_id, data_id or git_commit.",
)
@click.option("--history", is_flag=True, help="Compare launches, and say if code or data changed.")
@click.option("--format", "style", type=click.Choice(["text", "markdown", "csv", "json"]))
def table() -> None:
    """Compare settings, best first, with a row for each and a column for each repeat."""


@command
@_ranking_options
@click.option("--per", multiple=True, metavar="NAMES", help="Give a winner for each value.")
def best() -> None:
    """Print the winning values, and where that trial's files are."""


@command
@results_options
def report() -> None:
    """Write report.html, one file that works offline."""


@command
@results_options
@click.option(
    "--tensorboard", "into", type=PATH, required=True, metavar="DIR", help="The folder to write to."
)
def export() -> None:
    """Write curves and hyperparameters for TensorBoard."""
