"""Checking that `"network": "host"` reaches this machine's loopback.

An engine in a virtual machine or a namespace takes that for the host, and its API does not say so.
"""

import socket
from contextlib import suppress
from pathlib import Path

from ...core.errors import MachineError
from ...core.units import MIB
from .engine import Engine
from .errand import run_errand
from .info import EngineInfo

_CONNECT = """\
import contextlib, socket, sys
with contextlib.suppress(OSError):
    socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=10).close()
"""
_PATIENCE_S = 2  # A virtual machine forwards the connection after it has accepted it.


def require_host_loopback(engine: Engine, image: str, folder: Path) -> None:
    """Has a container connect to a port that we open. Raises MachineError if it does not arrive."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = ["-c", _CONNECT, str(server.getsockname()[1])]
        run_errand(engine, image, folder, arguments, 64 * MIB, network="host")
        server.settimeout(_PATIENCE_S)
        with suppress(TimeoutError):
            server.accept()[0].close()
            return
    raise MachineError(
        f'with "network": "host", a container of this engine does not reach this machine\'s '
        f"loopback. {_advice(engine.info)}, or use --executor process."
    )


def _advice(info: EngineInfo) -> str:
    if "Docker Desktop" in info.details:
        return "Turn on host networking in Docker Desktop's settings"
    if info.is_rootless and not info.is_podman:
        return "Rootless Docker has a network of its own. Use Podman or Docker as root"
    return "Use an engine that runs on this machine, outside any virtual machine"
