"""What each `tfjobs` command does: a module for each, whose `run` takes the parsed arguments.

The folders match the modules of `cli`. It may use every package but `cli`.
"""
