"""Ending a trial that would otherwise come to a wrong result."""


class Refusal(Exception):
    """Its text is the trial's error, and says what to do."""
