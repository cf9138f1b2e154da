"""The command that runs one trial again."""

import click

from ..executors import registry
from .common import PATH, ExecutorChoice, command, out_option, results_argument, trial_argument


@command
@trial_argument
@results_argument
@click.option(
    "--pdb", "post_mortem", is_flag=True, help="Open the debugger at an exception, or at Ctrl-C."
)
@click.option("--current", is_flag=True, help="Use the project as it is now, to try a fix.")
@click.option(
    "--export", "into", type=PATH, metavar="DIR", help="Write it out for plain python instead."
)
@click.option("--write-outputs", is_flag=True, help="Give it the job's real outputs, not copies.")
@click.option(
    "--executor",
    type=ExecutorChoice(),
    default=registry.AUTO,
    help="auto is the trial's own, or this machine's if it ran on a cluster.",
)
@out_option
def debug() -> None:
    """Run a trial again on this terminal, with its code, values, seed and software.

    TRIAL is its id, or any part of it that no other shares. breakpoint() works. The results stay
    as they are.
    """
