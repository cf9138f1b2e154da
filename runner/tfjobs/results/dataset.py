"""Keeping the Parquet files up to date, without writing those again that would not change."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .cache import Cache
from .folder import DATASETS, ResultsFolder
from .records import Execution, checksum
from .rows import Row


@dataclass(frozen=True)
class _Written:
    state_key: str | None
    checksums: dict[str, int]  # By table.


def write_dataset(
    results: ResultsFolder,
    rows: Sequence[Row],
    executions: Mapping[str, list[Execution]],
    state_key: str | None = None,
) -> None:
    """Writes the Parquet files from the state that a running launch holds in memory."""
    with results.writing_the_dataset():
        write_tables(results, rows, executions, state_key)
        if not any(row.is_open for row in rows):
            results.stale.unlink(missing_ok=True)


def write_tables(
    results: ResultsFolder,
    rows: Sequence[Row],
    executions: Mapping[str, list[Execution]],
    state_key: str | None,
) -> None:
    """Replaces the Parquet files if they are out of date. The caller holds the dataset's lock."""
    if state_key and has_tables_for(results, state_key):
        return
    from .table_files import Segments, write_table_files  # Arrow is slow to import.

    cache = Cache(results)
    earlier = cache.load("segments", Segments, key=repr(_checksums(results))) or Segments()
    segments = write_table_files(results, rows, executions, earlier)
    found = _checksums(results)
    cache.save("segments", segments, key=repr(found))
    cache.save("tables", _Written(state_key if segments.are_complete else None, found))


def has_tables_for(results: ResultsFolder, state_key: str) -> bool:
    """Returns whether the Parquet files were written for this state, and are still as written."""
    written = Cache(results).load("tables", _Written)
    if written is None or written.state_key != state_key:
        return False
    return written.checksums == _checksums(results)


def _checksums(results: ResultsFolder) -> dict[str, int]:
    found = {}
    for name in DATASETS:
        with suppress(OSError):
            found[name] = checksum(results.dataset(name))
    return found
