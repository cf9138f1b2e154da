"""Files that come with tfjobs: in a wheel beside the code, in a checkout at its root."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def shipped(name: str) -> Path:
    root = _PACKAGE / "shipped"
    return (root if root.is_dir() else _PACKAGE.parents[1]) / name
