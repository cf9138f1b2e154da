"""From the bytes of a manifest to checked jobs."""

from .load import Manifest, load_manifest
from .model import Job, Software, json_schema
from .slurm import Slurm

__all__ = ["Job", "Manifest", "Slurm", "Software", "json_schema", "load_manifest"]
