"""Which places outside the project hold the system, software or caches, and so decide no result."""

from __future__ import annotations

import fnmatch
import os
import sys
from pathlib import Path

from ..protocol.ignored import ALWAYS_HIDDEN
from ..system.installed import as_folder

_SOFTWARE = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "etc")
_SYSTEM = (
    *(f"{prefix}/{name}/" for prefix in ("", "/usr", "/usr/local") for name in _SOFTWARE),
    *("/usr/share/", "/usr/local/share/fonts/", "/usr/local/cuda", "/opt/cuda/", "/opt/rocm"),
    *("/run/", "/var/run/", "/var/cache/", "/var/lib/sss/", "/snap/", "/nix/", "/.", "/tfjobs/"),
    *("/System/", "/Library/", "/private/etc/", "/private/var/db/", "/opt/homebrew/"),
)
_KERNEL = ("/proc/", "/sys/", "/dev/")
_REMOVABLE_DISKS = "/run/media/"
_CACHES = {  # The variable that names each, and where it is otherwise.
    "KERAS_HOME": "~/.keras",
    "XDG_CACHE_HOME": "~/.cache",
    "SCIKIT_LEARN_DATA": "~/scikit_learn_data",
    "TFDS_DATA_DIR": "~/tensorflow_datasets",
    "CUDA_CACHE_PATH": "~/.nv",
    "MPLCONFIGDIR": "~/.config/matplotlib",
    "HF_HOME": "~/.cache/huggingface",
    "TFHUB_CACHE_DIR": "/tmp/tfhub_modules",
}


def shared_caches() -> tuple[str, ...]:
    """Returns the folders in which libraries keep their downloads, each with a slash at its end."""
    named = (os.environ.get(name) or default for name, default in _CACHES.items())
    return tuple(as_folder(os.path.expanduser(path)) for path in named)


class Outside:
    """Answers for real paths that are neither the project's nor the job's own."""

    def __init__(self) -> None:
        pythons = {sys.prefix, sys.base_prefix, sys.exec_prefix} - {"/", "/usr", "/usr/local"}
        software = [*pythons, str(Path(__file__).parents[1])]
        if os.path.islink(worker := os.environ.get("PYTHONPATH", "").rpartition(os.pathsep)[2]):
            software.append(os.path.dirname(worker))  # The supervisor has made it for this attempt.
        self._never_count = (*_KERNEL, *shared_caches(), *map(as_folder, software))
        self._system = (*_SYSTEM, as_folder(os.path.expanduser("~")) + ".")
        temporary = {os.environ.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp"}
        self._temporary = tuple(map(as_folder, temporary))

    def counts(self, real: str, *, is_own: bool = False) -> bool:
        """`is_own` says that the user's own code opened it, which counts even for a dotfile."""
        folder = f"{real}/"
        if folder.startswith(self._never_count) or folder in self._temporary:
            return False
        if is_own:
            return True
        is_the_systems = folder.startswith(self._system) and not real.startswith(_REMOVABLE_DISKS)
        return not (is_the_systems or is_clutter(real))

    def temporary_folder_of(self, real: str) -> str | None:
        return next((folder for folder in self._temporary if real.startswith(folder)), None)


def is_clutter(path: str) -> bool:
    """Libraries search upwards for a repository, and the loader tries many folders."""
    is_a_library = fnmatch.fnmatchcase(os.path.basename(path), "lib*.so*")
    return is_a_library or "/glibc-hwcaps" in path or not ALWAYS_HIDDEN.isdisjoint(path.split("/"))
