"""The variables that send a trial's downloads through a proxy."""

import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def own_proxies() -> dict[str, str]:
    """Returns those that the launcher has."""
    return {name: os.environ[name] for name in PROXY_VARIABLES if name in os.environ}


def beyond_loopback(proxies: Mapping[str, str]) -> dict[str, str]:
    """Returns those that work in a container with a network of its own, and so its own loopback."""
    return {
        name: value
        for name, value in proxies.items()
        if name.lower() == "no_proxy" or not _is_on_loopback(value)
    }


def _is_on_loopback(address: str) -> bool:
    try:
        host = urlsplit(address if "//" in address else f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
