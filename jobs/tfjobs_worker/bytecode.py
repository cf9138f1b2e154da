"""All the bytecode that importing TensorFlow and Keras loads, in one file.

A new container has to look up each of 5,000 files through every layer of its image. Run as a
script, as the last step of a build, this writes the file; so it imports nothing of the worker's.
"""

from __future__ import annotations

import marshal
import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import accumulate
from types import CodeType
from typing import Any

_PATH = os.path.join(sys.prefix, "tfjobs-bytecode")
Sources = dict[str, tuple[str, str]]  # By module: its parent's folder, and its source.
# By top-level package: how far from the file's end its code begins, and how long that is.
Offsets = dict[str, tuple[int, int]]


def use_bundle() -> None:
    """Imports from the bundle. No source is checked, so the image must be as it was built."""
    if sys.flags.optimize or not os.path.exists(_PATH):
        return
    with open(_PATH, "rb") as file:
        bundle = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    sources: Sources
    offsets: Offsets
    sources, offsets = marshal.loads(bundle)
    unused: dict[str, CodeType] = {}

    class BundleLoader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType | None:
            offset, length = offsets.pop(self.name.partition(".")[0], (0, 0))
            if length:  # With an audit hook installed, `marshal` copies all that it is given.
                unused.update(marshal.loads(bundle[-offset:][:length]))
            return unused.pop(self.name, None) or super().get_code(fullname)

    class BundleFinder:
        @staticmethod
        def find_spec(
            name: str, path: Sequence[str] | None, target: Any = None
        ) -> ModuleSpec | None:
            folder, source = sources.get(name, ("", ""))
            # A user's own package of the same name is in another folder.
            if not source or next(iter(path or ()), None) != folder:
                return None
            return spec_from_file_location(name, source, loader=BundleLoader(name, source))

    sys.meta_path.insert(sys.meta_path.index(PathFinder), BundleFinder)


def _write_bundle() -> None:
    sources: Sources = {}
    packages: dict[str, dict[str, CodeType | None]] = {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        # Top-level names are left to Python, since the user's files may shadow them.
        if spec and spec.name == name and "." in name and type(spec.loader) is SourceFileLoader:
            folder = os.path.dirname(spec.origin.removesuffix("/__init__.py"))
            sources[name] = folder, spec.origin
            packages.setdefault(name.partition(".")[0], {})[name] = spec.loader.get_code(name)
    # A package's modules are stored together, so that each name in them is read only once.
    codes = list(map(marshal.dumps, packages.values()))
    lengths = list(map(len, codes))
    places = zip(accumulate(lengths), lengths, strict=True)
    offsets: Offsets = dict(zip(packages, places, strict=True))
    with open(f"{_PATH}.partial", "wb") as file:
        file.writelines([marshal.dumps((sources, offsets)), *reversed(codes)])
    os.replace(file.name, _PATH)


if __name__ == "__main__":
    with suppress(FileNotFoundError):
        os.unlink(_PATH)  # An earlier layer may have written one.
    for framework in ("tensorflow", "keras"):
        __import__(framework)
    _write_bundle()
