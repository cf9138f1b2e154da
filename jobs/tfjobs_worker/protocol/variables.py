"""What host and worker tell each other about environment variables. It is only ever their names."""

# This variable lists those that are null in the job's `env`. The worker removes them itself, since
# not every back end can unset what an image or a node sets.
UNSET = "TFJOBS_UNSET"
# This one lists those that are set where the launch runs, and that the trial is not given.
WITHHELD = "TFJOBS_WITHHELD"


def matches(read: str, name: str) -> bool:
    """Tells whether a variable is one that was read. `APP_*` stands for all that begin so."""
    return name.startswith(read[:-1]) if read.endswith("*") else name == read


def why_refused(name: str, place: str) -> str:
    return (
        f"{place} reads {name}, which is set here and not passed to trials. Add it to `pass_env` "
        f'(`run --pass-env {name}`), or leave it unset on purpose with "env": {{"{name}": null}}'
    )
