"""Searches: which values to try next, and which trials to stop early."""
