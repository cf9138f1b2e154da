"""The files that a launch's output is sent to, which are no part of the project.

Otherwise `tfjobs launch > out.txt` would change the project, and rerun every trial.
"""

import json
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from tfjobs_worker.protocol import write_atomically

_LIST = "output-files.json"  # in a results folder, with paths relative to the project
_OUR_WORDS = re.compile(rb"tfjobs|trials? to run|\d trials?: |launch_id|\AUsing ")


def output_files(root: Path, results: Collection[Path]) -> set[str]:
    """Returns the project's files that get our output now, or that still hold an earlier launch's.

    `results` are the folders whose launches count.
    """
    names = {str(path.relative_to(root)) for path in _destinations() if path.is_relative_to(root)}
    for folder in results:
        with suppress(OSError, ValueError, TypeError):
            listed = json.loads((folder / _LIST).read_bytes())
            names |= {name for name in listed if _still_holds_output(root / name)}
    return names


def remember_output_files(results: Path, names: Collection[str]) -> None:
    if names:
        write_atomically(results / _LIST, json.dumps(sorted(names)))


def _still_holds_output(path: Path) -> bool:
    """A file that the user has since filled with something else is the project's again."""
    if not path.exists():
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1 << 20)
    return not start or bool(_OUR_WORDS.search(start))


def _destinations() -> Iterator[Path]:
    """Yields the files behind stdout and stderr, also through a pipeline such as `| tee FILE`."""
    queue, seen = [Path("/proc/self/fd/1"), Path("/proc/self/fd/2")], set()
    for descriptor in queue:
        with suppress(OSError):
            target, mode = os.readlink(descriptor), descriptor.stat().st_mode
            if stat.S_ISREG(mode):
                yield Path(target)
            elif stat.S_ISFIFO(mode) and target not in seen:
                seen.add(target)
                queue += _written_by_readers_of(target)


def _written_by_readers_of(pipe: str) -> list[Path]:
    descriptors = []
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if os.readlink(f"/proc/{process}/fd/0") == pipe:
                its_own = Path(f"/proc/{process}/fd").iterdir()
                descriptors += [path for path in its_own if path.lstat().st_mode & stat.S_IWUSR]
    return descriptors
