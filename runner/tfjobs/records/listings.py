"""What each version of the data held, kept in `listings/` so that a change can be named later.

A listing is a snapshot cut down to a bounded size. Where there are too many files, those of each
folder are summed up.
"""

import os
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..files.snapshot import Snapshot

MOST_ENTRIES = 2000


class ListingEntry(NamedTuple):
    files: int
    checksum: int  # The sum of its files' own, so that entries can be merged.


@dataclass(frozen=True)
class Listing:
    """Entries by relative path. That of a folder ends in a slash, or is empty for the top one."""

    entries: dict[str, ListingEntry]
    depth: int | None = None  # How many levels it tells apart, if not all.
    is_by_content: bool = False  # Otherwise its checksums are of sizes and times.

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Listing":
        versions = ((name, os.fsencode(f"{name}\0{v}")) for name, v in snapshot.digests.items())
        listing = cls({n: ListingEntry(1, zlib.crc32(text)) for n, text in versions}, None, True)
        depth = max((name.count("/") for name in listing.entries), default=0)
        while len(listing.entries) > MOST_ENTRIES:
            listing, depth = listing.folded(depth), depth - 1
        return listing

    def folded(self, depth: int) -> "Listing":
        """Returns it with one entry for each folder at that depth."""
        entries: dict[str, ListingEntry] = {}
        for name, entry in self.entries.items():
            parts = name.split("/")
            key = "".join(f"{part}/" for part in parts[:depth]) if parts[depth:] else name
            files, checksum = entries.get(key, (0, 0))
            entries[key] = ListingEntry(files + entry.files, checksum + entry.checksum)
        return replace(self, entries=entries, depth=depth)
