"""The errors of attempts that ran out of memory or time: what happened, where, and what to change.

Each is one paragraph, made from the attempt's memory samples and sightings.
"""

from .evidence import AttemptRecords, read_sightings
from .memory import describe_growth, explain_failed_allocation, explain_out_of_memory
from .timeouts import explain_timeout, where_threads_stood

__all__ = [
    "AttemptRecords",
    "describe_growth",
    "explain_failed_allocation",
    "explain_out_of_memory",
    "explain_timeout",
    "read_sightings",
    "where_threads_stood",
]
