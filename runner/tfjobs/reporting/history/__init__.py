"""Comparing launches: what changed, whether checks hold, and which runs to keep."""
