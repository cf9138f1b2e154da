"""What each version of the data held, kept in `listings/` so that a change can be named later.

A listing has a bounded size. Where there are too many files, those of each folder are summed up.
"""

import gzip
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tfjobs_worker.protocol import replacing

from .folder import ResultsFolder
from .serialization import from_plain, to_plain

MOST_ENTRIES = 2000


class Entry(NamedTuple):
    files: int
    checksum: int  # The sum of its files' own, so that entries can be merged.


@dataclass(frozen=True)
class Listing:
    """Entries by relative path. That of a folder ends in a slash, or is empty for the top one."""

    entries: dict[str, Entry]
    depth: int | None = None  # How many levels it tells apart, if not all.

    @classmethod
    def of(cls, files: Iterable[tuple[str, bytes]]) -> "Listing":
        """Takes each file's name, and bytes that differ between its versions."""
        listing = cls({name: Entry(1, zlib.crc32(version)) for name, version in files})
        depth = max((name.count("/") for name in listing.entries), default=0)
        while len(listing.entries) > MOST_ENTRIES:
            listing, depth = listing.folded(depth), depth - 1
        return listing

    def folded(self, depth: int) -> "Listing":
        """Returns it with one entry for each folder at that depth."""
        entries: dict[str, Entry] = {}
        for name, entry in self.entries.items():
            parts = name.split("/")
            key = "".join(f"{part}/" for part in parts[:depth]) if parts[depth:] else name
            files, checksum = entries.get(key, (0, 0))
            entries[key] = Entry(files + entry.files, checksum + entry.checksum)
        return Listing(entries, depth)


def listing_path(results: ResultsFolder, version: str) -> Path:
    """`version` is the stamp of a `data` path, or the digest of an input."""
    return results.path / "listings" / f"{version}.json.gz"


def write_listing(results: ResultsFolder, version: str, listing: Listing) -> None:
    path = listing_path(results, version)
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(gzip.compress(json.dumps(to_plain(listing)).encode()))


def read_listing(results: ResultsFolder, version: str) -> Listing | None:
    """Returns None if none was kept, as by an earlier release, or if it is damaged."""
    with suppress(OSError, EOFError, ValueError, zlib.error):
        text = gzip.decompress(listing_path(results, version).read_bytes())
        return from_plain(json.loads(text), Listing)
    return None
