"""A local copy of what an attempt has sent, and moving that into the results."""

import atexit
import gzip
import io
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from functools import cache
from pathlib import Path

from tfjobs_worker.protocol import AttemptFiles, read_record, replacing
from tfjobs_worker.protocol.transport.archives import names_within, unpack
from tfjobs_worker.protocol.transport.bucket import Bucket, DamagedError
from tfjobs_worker.protocol.transport.links import links_in, repoint
from tfjobs_worker.protocol.transport.shipments import SHIPMENT_FILE, TRIALS, Keys, Shipment

from ...core.files import remove_tree


@cache
def _mirrors() -> Path:
    """Returns a folder that lasts as long as the process, as readers of `records` expect."""
    folder, owner = Path(tempfile.mkdtemp(prefix="tfjobs-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child inherits this.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


class Mirror:
    """One attempt's records, as they were last read. Raises OSError if the store fails."""

    def __init__(self, bucket: Bucket, keys: Keys) -> None:
        self._bucket, self._keys = bucket, keys
        self.files = AttemptFiles(_mirrors() / Path(keys.folder).name)
        self.shipment: Shipment | None = None
        self.read_at = float("-inf")
        self._version: tuple[int, int] | None = None
        self._parts: Path | None = None  # It has the checkpoints and files, once they are fetched.

    @property
    def is_complete(self) -> bool:
        """Whether the attempt lived to send its last shipment."""
        return self.shipment is not None and self.shipment.files is not None

    @property
    def is_frozen(self) -> bool:
        return self._parts is not None

    def refresh(self) -> bool:
        """Returns whether there were newer records."""
        is_over = self.is_frozen or self.is_complete
        version = None if is_over else self._bucket.version(self._keys.shipment)
        is_newer = version not in (None, self._version) and self._read()
        self.read_at = time.monotonic()
        if is_newer:
            self._version = version
        return is_newer

    def _read(self) -> bool:
        try:
            packed = self._bucket.read(self._keys.shipment)
        except FileNotFoundError:
            return False
        with tempfile.TemporaryDirectory(dir=_mirrors()) as temporary:
            arrived = Path(temporary)
            try:
                unpack(io.BytesIO(gzip.decompress(packed)), arrived)
                shipment = read_record(arrived / SHIPMENT_FILE, Shipment)
            except (EOFError, ValueError, gzip.BadGzipFile, zlib.error, tarfile.TarError) as error:
                raise DamagedError(
                    f"{self._keys.shipment} did not arrive whole: {error}"
                ) from error
            (arrived / SHIPMENT_FILE).unlink()
            for name in _files_in(arrived):
                (self.files.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (arrived / name).replace(self.files.folder / name)
        self.shipment = shipment
        return True

    def freeze(self, scratch: Path, *, must_be_complete: bool = False) -> None:
        """Fetches one shipment with all that it names. Whatever the pod sends later is ignored."""
        if self.is_frozen:
            return
        if not self.is_complete:
            self._read()
        if must_be_complete and not self.is_complete:
            raise FileNotFoundError(f"{self._keys.shipment} is missing")
        parts = scratch / "arrivals" / self.files.folder.name
        remove_tree(parts)
        (parts / "checkpoints").mkdir(parents=True)
        if self.shipment:
            for name, key in self.shipment.checkpoints.items():
                if key:
                    self._bucket.download(key, parts / "checkpoints" / Path(name).name)
            if self.shipment.files:
                self._bucket.download(self.shipment.files, parts / "files")
        self._parts = parts

    def give_up(self, scratch: Path) -> None:
        """Freezes it as an attempt that sent nothing, since what it did send is not all there."""
        self.files.exit.unlink(missing_ok=True)
        self.shipment, self._parts = None, scratch / "arrivals" / self.files.folder.name

    def copy_metrics(self, results: AttemptFiles) -> None:
        if self.files.metrics.exists():
            _copy(self.files.metrics, results.metrics)

    def deliver(self, results: AttemptFiles) -> None:
        """Moves what was frozen into the results. After a kill, it can be done again."""
        assert self._parts is not None
        run = results.folder.parent
        if self.shipment and self._parts.exists():
            checkpoints = run / "checkpoints"
            for arrived in sorted((self._parts / "checkpoints").iterdir()):
                checkpoints.mkdir(exist_ok=True)
                remove_tree(checkpoints / arrived.name)
                arrived.rename(checkpoints / arrived.name)
            for kept in checkpoints.glob("*"):
                if kept.name not in self.shipment.checkpoints:
                    remove_tree(kept)
            if self.shipment.files:
                _bring_links_home(self._parts / "files", run.parent.parent)
                remove_tree(run / "files")
                (self._parts / "files").rename(run / "files")
        remove_tree(self._parts)
        for name in _files_in(self.files.folder):
            _copy(self.files.folder / name, results.folder / name)

    def remove(self) -> None:
        remove_tree(self.files.folder)


def _bring_links_home(files: Path, trials: Path) -> None:
    """Points the links that name the pod's folder of trials to the one in the results."""
    for link in links_in(files):
        if (target := link.readlink()).is_relative_to(TRIALS):
            repoint(link, trials / target.relative_to(TRIALS))


def _files_in(folder: Path) -> list[str]:
    """Returns the plain files, with the exit last, since that says that the others are whole."""
    paths = ((name, folder / name) for name in names_within(folder))
    names = (name for name, path in paths if path.is_file() and not path.is_symlink())
    return sorted(names, key=lambda name: folder / name == AttemptFiles(folder).exit)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as file, replacing(target) as copy:
        shutil.copyfileobj(file, copy)
