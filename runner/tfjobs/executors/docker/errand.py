"""Running Python briefly in a container that is set up as a trial's."""

from collections.abc import Sequence
from pathlib import Path

from tfjobs_worker.protocol import AttemptFiles

from ...core.errors import MachineError
from ...manifest.model import Network
from ..base import Runtime
from ..runner import Task
from .engine import Engine
from .request import container_request

_PATIENCE_S = 120


def run_errand(
    engine: Engine,
    image: str,
    folder: Path,
    arguments: Sequence[str],
    memory: int,
    network: Network = True,
) -> bytes:
    """Runs it in a folder that it may write to, and returns its output. Raises MachineError."""
    task = Task(
        files=AttemptFiles(folder),
        trial_id="errand",
        runtime=Runtime("python3", image, {"LD_PRELOAD": ""}),
        env={},
        worker_root=folder,
        writable=(folder,),
        read_only=(),
        cpus=1,
        memory=memory,
        gpu_ids=(),
        network=network,
    )
    request = container_request(task, folder, engine.info)
    request["Entrypoint"] = ["python3", *arguments]
    api = engine.api
    container = engine.retrying(lambda: api.create_container_from_config(request))
    try:
        engine.retrying(lambda: api.start(container))
        code = engine.retrying(lambda: api.wait(container, timeout=_PATIENCE_S))["StatusCode"]
        said = engine.retrying(lambda: api.logs(container, stderr=bool(code)))
    finally:
        engine.retrying(lambda: api.remove_container(container, v=True, force=True))
    if code:
        last_words = " ".join(said.decode(errors="replace").split())[-300:]
        raise MachineError(f"one of {image} ended with status {code}: {last_words}")
    return bytes(said)
