"""A formula's fit on a Dask cluster: to a Dask frame, or to files that the workers read."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from logitkit.fitting.parted_fit import Extent, fit_parts
from logitkit.fitting.preparing import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.sources.cluster import Spread, connected, dask, sizeof
from logitkit.tables.lazy import LazySource, collected
from logitkit.tables.partitions import DaskFrameSource, Glossary, Partition, report
from logitkit.tables.reading import open_table
from logitkit.tables.rereading import Watch
from logitkit.tables.source import BYTES_PER_CELL, Kinds, ReadOptions, TableSource
from logitkit.tables.table import Table

PARTITION_BYTES = 2**27  # Of Parquet rows: what Dask's own guide advises.
FEWEST_PARTITIONS = 16  # So that a small file is still shared out.


def fit_distributed(
    preparation: Preparation, source: TableSource, options: ReadOptions, address: str | None, memory_limit: int
) -> tuple[FitRecord, Training]:
    watch = Watch(source.files)
    pieces, read = _readers(source, preparation.columns, preparation.kinds, options)
    with nullcontext() if address is None else connected(address) as connection:
        if connection is None:
            spread = Spread.on_current_cluster(pieces)
        else:
            spread = Spread(pieces, connection.client, watch.check, connection)
        spread = spread.map(read)
        glossary = Glossary.agreed(spread.sum(report), preparation.kinds, options)
        spread = spread.map(glossary)  # Each stage is let go as the next replaces it.
        return fit_parts(preparation, spread, Extent(glossary.starts[-1], memory_limit))


def _readers(
    source: TableSource, names: Sequence[str], kinds: Kinds, options: ReadOptions
) -> tuple[Sequence[Any], Any]:
    """Something for each partition, and the function that makes the partition from it on a worker."""
    if isinstance(source, DaskFrameSource):
        return source.select(names).to_delayed(), partial(_from_frame, names, kinds)
    if not isinstance(source, LazySource):
        return [file.absolute() for file in source.files], partial(_from_text, names, kinds, options)
    size = source.size_hint(names)
    count = max(-(-size // PARTITION_BYTES), FEWEST_PARTITIONS)
    rows = -(-size // (BYTES_PER_CELL * len(names) * count))
    query = source.select(names)
    jobs = (partial(collected, query.slice(k * rows, rows), source.files) for k in range(count))
    return [dask.delayed(job, pure=False)() for job in jobs], partial(_from_frame, names, kinds)


def _from_frame(names: Sequence[str], kinds: Kinds, _: int, frame: Any) -> Partition:
    return Partition.of_frame(frame, names, kinds)


def _from_text(names: Sequence[str], kinds: Kinds, options: ReadOptions, _: int, file: Path) -> Partition:
    return Partition.of_table(open_table(file, options).read(names, kinds))


@sizeof.register(Table)
def _size_of_table(table: Table) -> int:
    return BYTES_PER_CELL * table.n_rows * len(table.columns)
