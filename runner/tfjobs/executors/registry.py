"""The back ends by name, and the choice between them.

`--help` imports this module, so a back end is imported only once it is used.
"""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from ..core.errors import MachineError
from .docker.settings import engine_setting

if TYPE_CHECKING:
    from ..manifest import Manifest
    from ..results.folder import ResultsFolder
    from .base import Executor

AUTO = "auto"
AUTO_HELP = "auto is Docker, or local processes where no engine is set up."
EXPORT_HELP = "Save Docker's images for a cluster."

_PREFERRED, _FALLBACK = "docker", "process"
_BACK_ENDS = {
    "docker": "tfjobs.executors.docker.executor:DockerExecutor",
    "kubernetes": "tfjobs.executors.kubernetes.executor:KubernetesExecutor",
    "process": "tfjobs.executors.process:ProcessExecutor",
    "slurm": "tfjobs.executors.slurm.executor:SlurmExecutor",
}


def register(name: str, target: str) -> None:
    """Adds a back end. `target` names a subclass of `Executor`, as in `module:Class`."""
    _BACK_ENDS[name] = target


def names() -> list[str]:
    return list(_BACK_ENDS)


def executor_class(name: str) -> type[Executor]:
    if name not in _BACK_ENDS:
        raise MachineError(f"this version of tfjobs has no executor {name!r}. Upgrade it.")
    found: type[Executor] = pkgutil.resolve_name(_BACK_ENDS[name])
    return found


def executor_for(name: str, results: ResultsFolder, manifest: Manifest | None = None) -> Executor:
    """Returns the executor without contacting its engine, which is enough to read its attempts."""
    return executor_class(name)(results, manifest)


def open_executor(name: str, results: ResultsFolder, manifest: Manifest | None = None) -> Executor:
    """Returns the executor, connected. Without a manifest it can only watch and stop attempts."""
    executor = executor_for(name, results, manifest)
    executor.connect()
    return executor


def resolve(name: str, results: ResultsFolder | None) -> str:
    """Returns the back end that a name stands for. Only `auto` stands for another than itself."""
    if name != AUTO:
        return name
    keeps_its_engine = results is not None and results.exists and _was_preferred(results)
    return _PREFERRED if keeps_its_engine or engine_setting() else _FALLBACK


def fallback_reason(asked_for: str, chosen: str) -> str | None:
    """Returns why `auto` did not choose the preferred back end, if that is what happened."""
    return "no Docker engine is set up" if (asked_for, chosen) == (AUTO, _FALLBACK) else None


def record_choice(results: ResultsFolder, name: str) -> None:
    """Notes the back end in the results, so that `auto` never falls back once they have images."""
    if not _was_preferred(results):
        results.update_metadata(executor=name)


def _was_preferred(results: ResultsFolder) -> bool:
    return results.read_metadata().executor == _PREFERRED
