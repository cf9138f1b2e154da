"""The environment variables that a trial gets."""

import math
import os

from ..manifest import Job


def trial_environment(job: Job, cpus: float) -> dict[str, str]:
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
        **{name: os.environ[name] for name in job.pass_env},
    }
