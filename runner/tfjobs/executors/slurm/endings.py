"""Translates the final state of a Slurm job into a `Termination`. It does no I/O."""

import re
from collections.abc import Sequence

from ...records.states import Cause
from ..base import Termination
from .commands import Listed

# Any other state, also one that a later Slurm adds, means that the job may still run.
_FINAL = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY"),
    *("PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "REVOKED"),
)
_LOSSES = {
    "PREEMPTED": "Slurm pre-empted its job",
    "NODE_FAIL": "its node failed",
    "BOOT_FAIL": "its node did not boot",
    "REVOKED": "Slurm revoked its job",
    None: "Slurm no longer knows its job",
}
# The controller forgets a job within minutes, and accounting is optional. The job's log remains.
_STATES_IN_THE_LOG = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    r"oom.kill event|[Ee]xceeded (job |step )?memory limit": "OUT_OF_MEMORY",
    "CANCELLED AT": "CANCELLED",
}


def is_live(job: Listed) -> bool:
    return job.state not in _FINAL


def final_state(jobs: Sequence[Listed], claimed_by: str, log: str) -> str | None:
    """Returns the state of the job that claimed the attempt, or of any job if none did."""
    listed = next((job.state for job in jobs if job.id == claimed_by or not claimed_by), None)
    logged = next((s for sign, s in _STATES_IN_THE_LOG.items() if re.search(sign, log)), None)
    return logged if listed in (None, "FAILED") and logged else listed


def termination_of(state: str | None, status: int | None, log: str) -> Termination:
    """Returns how the attempt ended. `status` is the worker's, if that exited by itself."""
    last_output = " ".join(log.split())[-500:]
    if state == "OUT_OF_MEMORY":
        return Termination(status, out_of_memory=True)
    if status is not None:
        return Termination(status, detail=last_output)
    if state in ("TIMEOUT", "DEADLINE"):
        advice = "raise it with `timeout`, or with --time in `slurm.options`"
        return Termination(
            cause=Cause.TIMEOUT, detail=f"it reached its Slurm job's time limit; {advice}"
        )
    if state in _LOSSES:
        return Termination(cause=Cause.LOST, detail=_LOSSES[state])
    if state == "CANCELLED":
        return Termination(cause=Cause.KILLED, detail="its Slurm job was cancelled by someone else")
    # It was killed outright, or never got as far as the worker.
    advice = "check that the nodes can write to the results folder"
    return Termination(
        cause=Cause.LOST, detail=f"its Slurm job ended as {state}; {last_output or advice}"
    )
