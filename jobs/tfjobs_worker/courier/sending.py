"""Sending an attempt's records and checkpoints while it runs, and its files once it has ended."""

from __future__ import annotations

import gzip
import io
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..protocol import AttemptFiles, read_record, write_record
from ..protocol.stamps import placed_stamp
from ..protocol.transport.archives import names_within, pack
from ..protocol.transport.bucket import Bucket
from ..protocol.transport.links import keep_links_working, links_in
from ..protocol.transport.shipments import SHIPMENT_FILE, STOP, Keys, Shipment
from .receiving import Received, checkpoints_in
from .retrying import with_retries
from .shared_folder import SharedFolder

_BEGIN_S = 900.0  # How long the trial's container may take to start.
_PATIENCE_S = 3600.0  # A finished trial's results are worth a long wait.
_ABANDONED_S = 30.0  # A store that is starting up may deny having an object.
_BYTES_PER_S = 200_000  # Records are sent whole, so larger ones are sent less often.


def send(bucket: Bucket, keys: Keys, shared: SharedFolder) -> None:
    """Returns once the last shipment is stored, or the host no longer wants it."""
    deadline, ended = time.monotonic() + _BEGIN_S, threading.Event()
    while not shared.has_begun:
        if time.monotonic() > deadline:
            raise OSError("the trial's container did not start")
        time.sleep(0.05)

    def wait_for_the_end() -> None:
        shared.wait_for_the_end()
        ended.set()

    sender = Sender(bucket, keys, shared)
    threading.Thread(target=wait_for_the_end, daemon=True).start()
    threading.Thread(target=sender.listen, daemon=True).start()
    began, pause = time.monotonic(), 0.0
    while not ended.wait(pause):
        size = 0
        with suppress(OSError):  # The next shipment makes up for it.
            size = sender.ship(is_last=False)
        pause = min(max(1 if time.monotonic() - began < 60 else 5, size / _BYTES_PER_S), 60)
    with_retries(lambda: sender.ship(is_last=True), _PATIENCE_S)


class Sender:
    def __init__(self, bucket: Bucket, keys: Keys, shared: SharedFolder) -> None:
        self._bucket, self._keys, self._shared = bucket, keys, shared
        self._received = read_record(shared.received, Received)
        self._files = AttemptFiles(Path(self._received.attempt))
        self._run = self._files.folder.parent
        # The key of each checkpoint that the host can get, by its name and its stamp.
        self._stored: dict[tuple[str, str], str | None] = dict.fromkeys(
            self._received.checkpoints.items()
        )
        self._written_files: str | None = None
        self._is_abandoned = False

    def listen(self) -> None:
        """Ends the trial when the host asks for that, or has given the attempt up."""
        missing_since = None
        while not self._is_abandoned:
            try:
                if self._bucket.read(self._keys.wish) == STOP:
                    self._files.stop.touch()
                missing_since = None
            except FileNotFoundError:
                missing_since = missing_since or time.monotonic()
                self._is_abandoned = time.monotonic() - missing_since > _ABANDONED_S
            except OSError:
                missing_since = None
            time.sleep(1)
        self._files.stop.touch()

    def ship(self, *, is_last: bool) -> int:
        """Stores the attempt's present state, and returns the size of its records."""
        if self._is_abandoned:
            return 0
        self._bucket.read(self._keys.wish)  # Without that, nobody would remove what is stored now.
        checkpoints = self._store_checkpoints()
        if is_last and not self._written_files:
            self._written_files = self._upload(self._run / "files", list(self._written()))
        named = {name: self._stored[name, version] for name, version in checkpoints.items()}
        records = self._pack_records(Shipment(named, self._written_files))
        self._bucket.write(self._keys.shipment, records)
        for outdated in self._stored.keys() - checkpoints.items():
            if key := self._stored[outdated]:
                self._bucket.delete(key)
            del self._stored[outdated]
        return len(records)

    def _upload(self, folder: Path, names: list[str] | None = None) -> str:
        key = f"{self._keys.folder}/{uuid.uuid4().hex}"  # No archive is ever written twice.
        self._bucket.upload(key, folder, names)
        return key

    def _store_checkpoints(self) -> dict[str, str]:
        """Stores the checkpoints that are there at one moment, and returns their stamps.

        The trial removes old ones as it goes, so hard links keep them for the upload.
        """
        folder, kept = self._run / "checkpoints", self._shared.outgoing / "checkpoints"
        while True:
            shutil.rmtree(kept, ignore_errors=True)
            with suppress(FileNotFoundError):
                found = checkpoints_in(folder)
                new = [each for each in found.items() if each not in self._stored]
                for name, _ in new:
                    (kept / name).mkdir(parents=True)
                    for file in os.listdir(folder / name):
                        os.link(folder / name / file, kept / name / file)
                if found == checkpoints_in(folder):
                    break
        for name, its_stamp in new:
            self._stored[name, its_stamp] = self._upload(kept / name)
        shutil.rmtree(kept, ignore_errors=True)
        return found

    def _written(self) -> Iterator[str]:
        """Yields what the trial made, changed or linked to, without Python's bytecode."""
        files, placed = self._run / "files", self._received.files
        linked = keep_links_working(files, placed, links_in(files))
        for name in names_within(files):
            is_wanted = (
                name in linked
                or str(files / name) == self._received.work_dir
                or placed.get(name) != placed_stamp(files / name)
            )
            if is_wanted and "__pycache__" not in Path(name).parts:
                if not (files / name).is_symlink():  # The trial may have locked itself out.
                    needed = 0o500 if (files / name).is_dir() else 0o400
                    (files / name).chmod((files / name).stat().st_mode | needed)
                yield name

    def _pack_records(self, shipment: Shipment) -> bytes:
        folder = self._files.folder
        own = {self._files.request.name, self._files.stop.name, self._files.reaped.name}
        if shipment.files is None:  # The host takes an exit to mean that all else has arrived.
            own.add(self._files.exit.name)
        write_record(folder / SHIPMENT_FILE, shipment)
        names = (n for n in names_within(folder) if n not in own and not n.endswith(".partial"))
        pack(archive := io.BytesIO(), folder, names)
        return gzip.compress(archive.getvalue(), compresslevel=1)
