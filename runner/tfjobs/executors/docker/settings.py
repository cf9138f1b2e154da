"""Finding the Docker engine that is set up here, without contacting it or importing the SDK."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ..proxies import beyond_loopback, own_proxies

DEFAULT_SOCKET = Path("/var/run/docker.sock")
PODMAN_SOCKET = Path("/run/podman/podman.sock")
_CLIENT_VARIABLES = ("DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")


def _client_config() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser() / "config.json"


def _current_context() -> str | None:
    context = os.environ.get("DOCKER_CONTEXT")
    with suppress(OSError, ValueError, AttributeError):
        context = context or json.loads(_client_config().read_bytes()).get("currentContext")
    return None if context == "default" else context


def engine_setting() -> tuple[str, str] | None:
    """Returns the variable and the value that select this machine's engine, if one is set up."""
    if host := os.environ.get("DOCKER_HOST"):
        return "DOCKER_HOST", host
    if context := _current_context():
        return "DOCKER_CONTEXT", context
    found = _find_socket()
    return ("DOCKER_HOST", f"unix://{found}") if found else None


def _find_socket() -> Path | None:
    """Returns the first socket that this user may use, or else one of Docker's that is set up."""
    docker, podman = [DEFAULT_SOCKET], [PODMAN_SOCKET]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):  # Rootless engines listen here.
        docker.append(Path(runtime, "docker.sock"))
        podman.insert(0, Path(runtime, "podman", "podman.sock"))
    usable = [socket for socket in (*docker, *podman) if os.access(socket, os.W_OK)]
    # A link that dangles means a stopped Docker Desktop, unless the package podman-docker made it.
    set_up = [s for s in docker if os.path.lexists(s) and s.resolve().name != PODMAN_SOCKET.name]
    return next(iter(usable + set_up), None)


def engine_variables() -> dict[str, str]:
    """Returns `engine_setting` as an environment, which is empty if there is no engine."""
    return dict(filter(None, [engine_setting()]))


def client_variables() -> dict[str, str]:
    """Returns those of the client's own settings, such as its certificates, that are set."""
    return {name: os.environ[name] for name in _CLIENT_VARIABLES if name in os.environ}


def proxies_for_containers(*, shares_loopback: bool = False) -> dict[str, str]:
    """Returns the proxies that the client's settings give containers, or else the launcher's."""
    with suppress(OSError, ValueError, LookupError, AttributeError, TypeError):
        proxies = json.loads(_client_config().read_bytes())["proxies"]
        chosen = proxies.get(os.environ.get("DOCKER_HOST")) or proxies["default"]
        return {
            name: chosen[f"{scheme}Proxy"]
            for scheme in ("http", "https", "ftp", "all", "no")
            for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
            if f"{scheme}Proxy" in chosen
        }
    return own_proxies() if shares_loopback else beyond_loopback(own_proxies())
