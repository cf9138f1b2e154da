class CannotCheckpoint(Exception):
    """The trial holds state that a fresh process could not be given. It goes on without."""


class ReplayMismatch(Exception):
    """The restarted script did not arrive where the checkpoint was taken."""
