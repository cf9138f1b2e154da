"""Attempts as Slurm jobs, through Slurm's own commands and a shared file system."""

from .executor import SlurmExecutor

__all__ = ["SlurmExecutor"]
