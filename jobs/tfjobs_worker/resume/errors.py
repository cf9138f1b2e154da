"""The ways in which saving or resuming is given up."""


class CannotCheckpoint(Exception):
    """The trial holds state that a fresh process could not be given, so it goes on without."""


class NotUnderstood(CannotCheckpoint):
    """One object cannot be saved. Whoever catches this adds where the script holds the object."""

    def __init__(self, thing: object, why: str = "whose state cannot be saved") -> None:
        cls = type(thing)
        package = cls.__module__.partition(".")[0].lstrip("_")
        is_plain = package in ("builtins", "main__")
        self.what = cls.__name__ if is_plain else f"{package}.{cls.__name__}"
        self.why = why
        super().__init__(self.held_in(""))

    def held_in(self, place: str) -> str:
        article = "an" if self.what[0] in "aeiouAEIOU" else "a"
        return f"it holds {article} {self.what}{place}, {self.why}"


class BeingEnded(Exception):
    """The trial was asked to end while a checkpoint was being written, so that one is dropped."""


class ReplayMismatch(Exception):
    """The restarted script did not arrive where the checkpoint was taken."""


def reason_to_decline(error: Exception) -> str:
    if isinstance(error, CannotCheckpoint):
        return str(error)
    return f"its state could not be saved ({type(error).__name__}: {error})"
