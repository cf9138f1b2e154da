"""The environment variables that a trial gets."""

import math
import os

from tfjobs_worker.protocol.variables import UNSET

from ..manifest import Job


def trial_environment(job: Job, cpus: float) -> dict[str, str]:
    """Returns the variables with which the worker starts. They include secrets."""
    stated = stated_variables(job, cpus)
    env = {name: value for name, value in stated.items() if value is not None}
    if unset := stated.keys() - env.keys():
        env[UNSET] = " ".join(sorted(unset))
    return env | {name: os.environ[name] for name in job.pass_env}


def stated_variables(job: Job, cpus: float) -> dict[str, str | None]:
    """Returns the job's `env`, over what tfjobs sets for every trial. None means unset."""
    threads = math.ceil(cpus)
    pools = ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    return {
        **dict.fromkeys((*pools, "LOKY_MAX_CPU_COUNT"), str(threads)),
        "TF_NUM_INTEROP_THREADS": str(max(2, threads)),  # With one, a py_function can deadlock.
        "TF_CPP_MIN_LOG_LEVEL": "1",
        "KERAS_BACKEND": "tensorflow",
        "MPLBACKEND": "Agg",  # With this, plt.show() does not block.
        "PYTHONHASHSEED": "0",  # With this, a set of names has the same order each time.
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        **job.env,
    }
