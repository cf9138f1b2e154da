"""The records that many runs share, each stored once under a digest.

It may use `core`.
"""
