"""Turns rows of results into what people read: comparisons, checks, summaries and reports.

It changes no record and starts no trial. It may use `reuse` and the layers below that.
"""
