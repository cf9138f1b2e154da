"""Turns the text of a manifest into checked jobs.

Each mistake is reported with its place in the file. It may use `core`.
"""

from .kubernetes import Kubernetes
from .load import Manifest, load_manifest
from .model import Job, Software, json_schema
from .slurm import Slurm

__all__ = ["Job", "Kubernetes", "Manifest", "Slurm", "Software", "json_schema", "load_manifest"]
