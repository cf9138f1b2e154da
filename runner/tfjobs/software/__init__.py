"""Resolves a job's `software` into a recipe of packages, and builds virtual environments from it.

Executors build their images from the same recipe. It may use `core`, `manifest` and `values`.
"""
