"""Carrying an attempt's files through an object store, where it shares no disk with the host.

It runs beside the supervisor, outside the trial's memory limit, and may use `protocol`.
"""
