"""Saving and restoring the files that a segment changes or holds open."""
