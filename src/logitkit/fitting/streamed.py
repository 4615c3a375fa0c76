"""A formula's fit to files that are larger than memory."""

from __future__ import annotations

import math
from functools import partial

from logitkit.fitting.parted_fit import Extent, fit_parts
from logitkit.fitting.preparing import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.sources.stream import Stream
from logitkit.tables.lazy import LazySource
from logitkit.tables.rereading import Spool, Watch
from logitkit.tables.source import BATCH_ROWS, BYTES_PER_CELL, TableSource

BATCHES_IN_LIMIT = 32  # Some are in hand, some with the reader, and each has copies; the rest is Python's.
LARGEST_BATCH = 2**25  # Bytes. A larger one is no faster.
FEWEST_ROWS = 1024  # With fewer, the interpreter would do most of the work.


def fit_streamed(
    preparation: Preparation, source: TableSource, size: int, memory_limit: int
) -> tuple[FitRecord, Training]:
    """`size` is the source's hint for the columns used."""
    row_bytes = BYTES_PER_CELL * len(preparation.columns)
    batch = min(memory_limit // BATCHES_IN_LIMIT, LARGEST_BATCH)
    rows = min(max(batch // row_bytes, FEWEST_ROWS), BATCH_ROWS)
    read = partial(source.batches, preparation.columns, preparation.kinds, rows)
    # Parquet is as quick to read as a copy would be. Text is not, and a query may not even repeat its order.
    spool = None if isinstance(source, LazySource) and source.files else Spool(read)
    tables = Stream(partial(Watch(source.files).over, spool or read), math.ceil(size / row_bytes / rows))
    try:
        return fit_parts(preparation, tables, Extent(size / row_bytes, memory_limit))
    except BaseException:  # Its traceback would hold on to the disk space.
        if spool:
            spool.close()
        raise
