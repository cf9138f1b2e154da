"""Combining every attempt's files into the Parquet files, a batch of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfjobs_worker.protocol import (
    metrics_schema,
    partial_name,
    read_samples,
    storable_epoch,
)

from .folder import DATASETS, ResultsFolder
from .recorded import BATCH_ROWS, batches_of
from .records import Execution
from .row_tables import models_table, table
from .rows import Row, past_rows

_MEMORY = pa.schema(
    {
        "trial_id": pa.string(),
        "attempt": pa.int64(),
        "elapsed_s": pa.float64(),
        "epoch": pa.int64(),
        "memory_mib": pa.float64(),
    }
)


def write_dataset(
    results: ResultsFolder, rows: Sequence[Row], executions: Mapping[str, list[Execution]]
) -> None:
    """Writes the Parquet files from the state that a running launch holds in memory."""
    with results.writing_the_dataset():
        write_tables(results, rows, executions)
        if not any(row.is_open for row in rows):
            results.stale.unlink(missing_ok=True)


def write_tables(
    results: ResultsFolder, rows: Sequence[Row], executions: Mapping[str, list[Execution]]
) -> None:
    """Replaces the Parquet files. The caller must hold the dataset's lock."""
    partial = {name: partial_name(results.dataset(name)) for name in DATASETS}
    try:
        history = table(results, past_rows(rows, executions), with_launch_id=True)
        _stream(partial["history"], history.schema, [history])
        trials = table(results, rows)
        _stream(partial["trials"], trials.schema, [trials])
        params = [name for name in trials.column_names if name.startswith("param_")]
        labels = trials.select(["trial_id", "job", "repeat", *params])
        models = models_table(rows, labels)
        _stream(partial["models"], models.schema, [models])
        schema = pa.schema([*labels.schema, *metrics_schema()])
        _stream(partial["metrics"], schema, _labelled_metrics(rows, labels, schema))
        _stream(partial["memory"], _MEMORY, _memory_tables(rows))
        # Replacing them last means that a full disk leaves the old set whole.
        for name, path in partial.items():
            path.replace(results.dataset(name))
    finally:
        for path in partial.values():
            path.unlink(missing_ok=True)


def _stream(path: Path, schema: Any, tables: Iterable[Any]) -> None:
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for part in tables:
            writer.write_table(part)


def _labelled_metrics(rows: Sequence[Row], labels: Any, schema: Any) -> Iterator[Any]:
    """Yields tables of metric rows, each row with the columns that name its trial."""
    batches: list[Any] = []
    owners: list[Any] = []
    held = 0

    def joined() -> Any:
        metrics = pa.Table.from_batches(batches).combine_chunks()
        its_labels = labels.take(pa.concat_arrays(owners))
        batches.clear()
        owners.clear()
        return pa.table([*its_labels.columns, *metrics.columns], schema=schema)

    for index, row in enumerate(rows):
        attempt = row.execution and row.execution.reported_attempt
        for batch in batches_of(attempt) if attempt else ():
            batches.append(batch)
            owners.append(pa.repeat(index, batch.num_rows))
            held += batch.num_rows
            if held >= BATCH_ROWS or len(batches) >= 2000:
                yield joined()
                held = 0
    if batches:
        yield joined()


def _memory_tables(rows: Sequence[Row]) -> Iterator[Any]:
    samples = (
        (row.trial.id, attempt.number, s.elapsed_s, storable_epoch(s.epoch), s.mib)
        for row in rows
        if row.execution and not row.execution.damage
        for attempt in row.execution.attempts
        for s in read_samples(attempt.files.memory)
    )
    while batch := list(islice(samples, BATCH_ROWS)):
        yield pa.table([list(cells) for cells in zip(*batch, strict=True)], schema=_MEMORY)
