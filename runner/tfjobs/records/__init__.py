"""The typed records of trials, attempts and launches, apart from the files that hold them.

It may use `scoring` and the layers below that.
"""
