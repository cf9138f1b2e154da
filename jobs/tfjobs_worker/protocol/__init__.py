"""The typed records that host and worker exchange, all as JSON or Parquet in an attempt's folder.

This is the only package that both import. It may use nothing else of either.
"""

from . import events
from .delivery import Agreement, Delivery, KerasArgument, quantity_of
from .endings import ProcessExit, ScriptEnding, StopReason
from .files import (
    FIGURE_PREFIX,
    QUEUE_SUFFIX,
    AttemptFiles,
    partial_name,
    read_record,
    replacing,
    write_atomically,
    write_record,
)
from .measurements.samples import MemorySample, read_samples
from .metrics import (
    keep_pandas_out,
    metric_batches,
    metrics_schema,
    storable,
    storable_epoch,
    write_metrics,
)
from .reads import Externals, Reads
from .request import BUNDLED, GRACE_S, MIB, Pruning, Request, plain_name
