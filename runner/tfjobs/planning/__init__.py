"""Decides what to run: a job's trials, their sizes and order, retries, and searches.

`scheduler` ties these together. It takes `events` and returns `actions`. Everything here is pure:
it reads no file, clock or environment variable, and starts nothing. It may use `core`, and the
records of `manifest`, `scoring` and `records`.
"""
