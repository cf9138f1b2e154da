"""The errors of attempts that ran out of memory or time: what happened, where, and what to change.

Each is one paragraph, made from the attempt's memory samples and sightings.
"""
