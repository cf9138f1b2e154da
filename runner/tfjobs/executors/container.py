"""The mounts and variables of a task's container, under any engine. It starts nothing."""

import getpass
import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tfjobs_worker.protocol import BUNDLED, AttemptFiles

from ..core.digest import digest
from ..manifest import Job
from .base import Refusal
from .runner import Task

_PRELOADS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}


def refusals_in_a_container(job: Job) -> list[Refusal]:
    if job.software.image and job.allocator == "jemalloc":
        return [(("remedies",), "jemalloc is not added to a ready `image`; use `base_image`")]
    return []


def variables_for_image(job: Job, image_preload: str) -> dict[str, str]:
    """Returns the variables for an image, with the job's allocator in place of the image's own."""
    others = [name for name in image_preload.replace(":", " ").split() if "malloc" not in name]
    preload = " ".join(filter(None, [_PRELOADS[job.allocator or "tcmalloc"], *others]))
    # A ready image may be one of ours with other packages, and then its bytecode is out of date.
    return {"LD_PRELOAD": preload} | ({} if job.software.image else {BUNDLED: "1"})


def container_name(attempt: AttemptFiles) -> str:
    return f"tfjobs-{digest(str(attempt.folder))}"


def shared_cache() -> Path:
    return platformdirs.user_cache_path("tfjobs") / "shared"


def _caches() -> tuple[Path, Path]:
    """Returns the user's own Keras folder, with its downloads, and a cache for all other tools."""
    keras = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser().absolute()
    return keras, shared_cache()


def make_caches() -> None:
    for cache in _caches():
        cache.mkdir(parents=True, exist_ok=True)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "tfjobs"


def user_variables(user: str, keras: Path, cache: Path) -> dict[str, str]:
    """Returns the variables that name the user, and send libraries' caches to writable folders."""
    return {
        # The home is the same as on the host, so that `~/data` means the same. It is read-only.
        "HOME": str(Path.home()),
        "USER": user,
        "KERAS_HOME": str(keras),
        "XDG_CACHE_HOME": str(cache),
        "MPLCONFIGDIR": str(cache / "matplotlib"),
        "CUDA_CACHE_PATH": str(cache / "cuda"),
        "SCIKIT_LEARN_DATA": str(cache / "scikit-learn"),
        "TFDS_DATA_DIR": str(cache / "tensorflow-datasets"),
    }


def environment_of(task: Task) -> dict[str, str]:
    return {**user_variables(_user_name(), *_caches()), **task.runtime.env, **task.env}


class Bind(NamedTuple):
    target: Path
    source: Path
    read_only: bool


def binds_of(task: Task) -> list[Bind]:
    """Returns the host's paths that the container sees, each before those within it."""
    binds = {target: Bind(target, source, True) for target, source in task.link_mounts.items()}
    for path in (task.worker_root, *task.read_only):
        binds[path] = Bind(path, path.resolve(), True)
    for path in (*_caches(), *task.writable):
        binds[path] = Bind(path, path.resolve(), False)
    binds |= {path: Bind(path, copy, False) for path, copy in task.stand_ins.items()}
    return sorted(binds.values())
