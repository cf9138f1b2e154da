"""What a notebook gets for `from google.colab import ...`, where there is no browser or Drive."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .notebook import note


class drive:
    @staticmethod
    def mount(mountpoint: str, *_arguments: Any, **_options: Any) -> None:
        if not os.path.isdir(mountpoint):
            at = os.path.join(mountpoint, "MyDrive")
            note(
                "no-drive",
                "no Drive was mounted. To put a folder of yours there, give the job "
                f'"data": [{{"path": "FOLDER", "at": "{at}"}}].',
            )

    @staticmethod
    def flush_and_unmount(*_arguments: Any, **_options: Any) -> None:
        """Does nothing, since whatever was written is on the disk already."""


class _Uploads(dict[str, bytes]):
    """Lists no file, but gives any in the working folder that is asked for by name."""

    def __missing__(self, name: str) -> bytes:
        return Path(name).read_bytes()


class files:
    @staticmethod
    def upload(*_arguments: Any, **_options: Any) -> dict[str, bytes]:
        note(
            "no-upload",
            "nothing was uploaded. Files that lie beside the notebook can be read by name.",
        )
        return _Uploads()

    @staticmethod
    def download(filename: str) -> None:
        """Only checks that the file is there, since a trial's files are kept with its results."""
        os.stat(filename)


class userdata:
    class SecretNotFoundError(LookupError):
        pass

    @staticmethod
    def get(key: str) -> str:
        if key not in os.environ:
            raise userdata.SecretNotFoundError(f"set {key}, and list it in the job's `pass_env`")
        return os.environ[key]


class output:
    @staticmethod
    def clear(*_arguments: Any, **_options: Any) -> None:
        """Does nothing, since a log cannot be cleared."""


def cv2_imshow(image: Any) -> None:
    print(f"<an image of shape {image.shape}>")


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    raise ImportError(f"google.colab's {name} works only in Colab; remove it, or put it in a `try`")
