"""The environment variables that a trial gets."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from tfjobs_worker.protocol.variables import UNSET, WITHHELD, matches, why_refused

from ..executors.variables import may_be_provided
from ..manifest import Job

_OF_THE_LOGIN_OR_TERMINAL = re.compile(
    r"""_ | HOME | USER(NAME)? | LOGNAME | SHELL | SHLVL | (OLD)?PWD | HOST(NAME|TYPE) | MAIL
    | TMPDIR | LANG(UAGE)? | LC_[A-Z]+ | SUDO_(USER|UID|GID|COMMAND|HOME) | MOTD_SHOWN
    | SSH_(AGENT_PID|AUTH_SOCK|CLIENT|CONNECTION|TTY) | DBUS_SESSION_BUS_ADDRESS | DESKTOP_SESSION
    | XDG_(SESSION_\w+|RUNTIME_DIR|CURRENT_DESKTOP|SEAT|VTNR|(CONFIG|DATA)_DIRS)
    | (WAYLAND_)?DISPLAY | XAUTHORITY | WINDOWID | TTY | GPG_TTY | COLUMNS | LINES | PS[1-4]
    | TERM(INFO|CAP|_PROGRAM\w*|_SESSION_ID)? | COLOR(TERM|FGBG) | (NO|FORCE)_COLOR | CLICOLOR\w*
    | LS_?COLORS | TMUX(_PANE)? | STY | (ITERM|KITTY|KONSOLE|VTE|WT|GNOME_TERMINAL)_\w+
    | EDITOR | VISUAL | PAGER | LESS(OPEN|CLOSE)? | HIST(FILE|SIZE|FILESIZE|CONTROL)""",
    re.VERBOSE,
)


def trial_environment(job: Job, cpus: float, *, refuses: bool = True) -> dict[str, str]:
    """Returns the variables with which the worker starts. They include secrets.

    With `refuses`, the trial fails if its own code reads a variable that is withheld.
    """
    stated = stated_variables(job, cpus)
    env = {name: value for name, value in stated.items() if value is not None}
    if unset := stated.keys() - env.keys():
        env[UNSET] = " ".join(sorted(unset))
    if refuses:
        env[WITHHELD] = " ".join(sorted(withheld_variables(job)))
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


def withheld_variables(job: Job) -> set[str]:
    """Returns the variables that are set here, and that the job neither passes, sets nor unsets.

    Those that only describe the login or the terminal are left out. A back end may provide some of
    the rest, such as PATH, and then no trial finds them unset.
    """
    others = os.environ.keys() - stated_variables(job, 1).keys() - set(job.pass_env)
    return {n for n in others if n.isidentifier() and not _OF_THE_LOGIN_OR_TERMINAL.fullmatch(n)}


def withheld_among(read: Iterable[str], withheld: Iterable[str]) -> list[str]:
    """Returns the withheld variables that are in a trial's `unset_variables`, also by a prefix."""
    read = set(read)
    return sorted(name for name in withheld if any(matches(one, name) for one in read))


def refused_reads(job: Job, certain_reads: Mapping[str, str]) -> Iterator[str]:
    """Yields a problem for each of these variables that no trial of the job would get."""
    if job.software.image or job.software.base_image:  # The image may set any variable.
        return
    for name in withheld_among(certain_reads, withheld_variables(job) if certain_reads else ()):
        if not may_be_provided(name):
            yield why_refused(name, certain_reads[name])
