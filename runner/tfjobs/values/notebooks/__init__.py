"""Notebooks as plain Python, so that the rest of tfjobs can treat one as a script."""

from .installs import Install
from .script import Notebook, read_notebook

__all__ = ["Install", "Notebook", "read_notebook"]
