"""How checkpoints recognise the groups and datasets of an HDF5 file."""

from __future__ import annotations

from typing import Any

from ..resume.errors import NotUnderstood
from ..resume.handler import LibraryType, constant


def _hdf5_source(node: Any) -> Any:
    if node and node.file.mode != "r":
        raise NotUnderstood(node, "whose file is open for writing")
    return bool(node) and (node.file.filename, node.name)


TYPES = {
    "h5py.HLObject": LibraryType((constant(_hdf5_source),)),
}
