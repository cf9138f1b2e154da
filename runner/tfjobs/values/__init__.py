"""The user's project: what its code says, and how values reach it.

It reads the code and never runs it. It may use `core`, `manifest` and `files`.
"""
