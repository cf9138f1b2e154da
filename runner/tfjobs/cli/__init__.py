"""The `tfjobs` command line: its arguments, options and help, declared with click.

Each command hands over to its module in `commands`, and imports that only when it runs, so that
`--help` is instant. It may use `commands`, `core` and the registry of `executors`.
"""

import gc
import sys

import click

from tfjobs_worker.protocol import keep_pandas_out

from ..commands import streams
from ..core.errors import EXIT_INTERRUPTED, TfjobsError, os_errors_as_machine_errors
from ..core.terminal import printable
from . import analysis, completion, debugging, launching, reading, setup
from .guide import CommandsByTask


@click.group(
    cls=CommandsByTask,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="tfjobs")
def commands() -> None:
    """Train each TensorFlow model in its own container, and get one Parquet dataset back."""


for module in (launching, reading, debugging, analysis, setup, completion):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            commands.add_command(command)


def main() -> None:
    keep_pandas_out()  # No command needs pandas, and it is slow to import.
    # Modules and records live to the end, so frequent collections would cost time and free little.
    gc.set_threshold(100_000)
    streams.install()
    try:
        with os_errors_as_machine_errors():
            status = commands.main(prog_name="tfjobs", standalone_mode=False)
            sys.stdout.flush()
    except TfjobsError as error:
        click.echo("\n".join(f"tfjobs: {printable(str(error))}".splitlines()), err=True)
        status = error.exit_status
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = EXIT_INTERRUPTED
    gc.freeze()  # This spares the collections that Python makes as it exits.
    sys.exit(status or 0)
