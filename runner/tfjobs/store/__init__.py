"""The results folder: its layout, its lock, its cache, and the reading and writing of records.

It stores how attempts ended, but `launching` decides that. It may use `records` and the layers
below that.
"""
