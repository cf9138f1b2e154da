"""How `tfjobs stop` reaches a launch.

It uses a file, since a signal would hit the whole program that called `tfjobs.launch`. One empty
file is renamed from "listening" to "stop" to "stopping". Renaming works on a full disk and from
another host.
"""

from pathlib import Path


class StopRequest:
    def __init__(self, folder: Path) -> None:
        self._listening = folder / ".lock.listening"
        self._asked = folder / ".lock.stop"
        self._accepted = folder / ".lock.stopping"

    def listen(self) -> None:
        """Announces that a launch is running and will accept a request."""
        self._listening.touch()

    def ask(self) -> bool:
        """Asks the launch to stop. Returns whether it has been asked, now or earlier."""
        return _renamed(self._listening, self._asked) or self._asked.exists() or self.is_accepted

    def accept(self) -> bool:
        """Returns whether there was a request to accept."""
        return _renamed(self._asked, self._accepted)

    @property
    def is_accepted(self) -> bool:
        return self._accepted.exists()

    @property
    def has_a_listener(self) -> bool:
        return self._listening.exists()

    def clear(self) -> None:
        for path in (self._listening, self._asked, self._accepted):
            path.unlink(missing_ok=True)


def _renamed(old: Path, new: Path) -> bool:
    try:
        old.rename(new)
    except FileNotFoundError:
        return False
    return True
