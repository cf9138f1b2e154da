"""The script's own name for `epochs`, `learning_rate` or `batch_size`, such as NUM_EPOCHS.

Scripts also use such a variable for schedules, step counts and plots, so it must change along
with what Keras gets. A variable like `N`, whose name does not say what it is, is left alone.
"""

import ast
import re

from tfjobs_worker.protocol import quantity_of

from ..usage import key_read_by
from . import loops
from .base import Context
from .keras_calls import KerasSetting

_SAYS_SO = {
    "epochs": re.compile(r"(?!.*per_epoch).*epoc.*"),
    "learning_rate": re.compile(r".*learn.*|(.*_)?lr(ate)?(_.*)?"),
    "batch_size": re.compile(r".*batch.*|bs"),
}


def passed_to_keras(setting: KerasSetting) -> str | None:
    """Returns the variable that each of the calls passes for the argument, if there is one."""
    given = [call.arguments.get(setting.key) for call in setting.calls]
    names = {key_read_by(node) if node else "" for node in given}
    says_so = _SAYS_SO.get(setting.key)
    return next((n for n in names if len(names) == 1 and says_so and says_so.fullmatch(n)), None)


def ending_the_loop(context: Context, name: str) -> str | None:
    """Returns `num_epochs` for the name `epochs`, if a loop up to it does the training."""
    names = {
        key
        for _, _, call in (loops.over_ranges(context) if quantity_of(name) == "epochs" else ())
        for node in ast.walk(call.args[-1])
        if _SAYS_SO["epochs"].fullmatch(key := key_read_by(node))
    }
    return names.pop() if len(names) == 1 else None
