"""Carrying a trial over into a fresh process. docs/reference/leaks.md explains the scheme.

A script is replayed from its first line. Each `fit`, `evaluate` and training loop is a *segment*:
a finished one is skipped and its effects are put back, and the open ones go on. What is not
understood is not resumed: `catalogue` finds handlers for each object, or it stops checkpoints.

It knows no framework, and is told about them through `framework.Framework`. It may use
`recording`, `system` and `protocol`.
"""
