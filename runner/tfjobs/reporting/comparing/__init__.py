"""Comparing the trials of one launch: ranks, winners and the parameters that matter."""
