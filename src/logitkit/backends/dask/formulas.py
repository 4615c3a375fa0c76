"""A formula's fit on a Dask cluster: to a Dask frame, or to files that the workers read."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from logitkit.backends.dask.parts import DaskParts, connected, dask, sizeof
from logitkit.data.files.sheets import SheetSource
from logitkit.data.frames import DaskFrameSource, partition_of
from logitkit.data.glossary import Glossary
from logitkit.data.lazy import LazySource
from logitkit.data.rereading import Watch
from logitkit.data.source import BYTES_PER_CELL, Kinds, Partition, TableSource
from logitkit.data.table import Table
from logitkit.fitting.partitioned_fit import Extent, agree, fit_parts
from logitkit.fitting.preparation import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord

PARTITION_BYTES = 2**27  # Of Parquet rows: what Dask's own guide advises.
FEWEST_PARTITIONS = 16  # So that even a small file is spread over the workers.


def fit_distributed(
    preparation: Preparation, source: TableSource, address: str | None, memory_limit: int
) -> tuple[FitRecord, Training]:
    watch = Watch(source.files)
    with nullcontext() if address is None else connected(address) as connection:

        def partitions(kinds: Kinds) -> DaskParts:
            pieces = _pieces(source, preparation.columns, kinds)
            if connection is None:
                return DaskParts.on_current_cluster(pieces).map(_kept)
            return DaskParts(pieces, connection.client, watch.check, connection).map(_kept)

        glossary, spread = agree(preparation, source, partitions)
        starts = np.cumsum([0, *glossary.lengths]).tolist()
        lined = isinstance(source, SheetSource) and len(source.files) == 1
        spread = spread.map(partial(_table, glossary, None if lined else starts))  # This frees the raw cells.
        return fit_parts(preparation, spread, Extent(starts[-1], memory_limit), glossary.spellings)


def _pieces(source: TableSource, names: Sequence[str], kinds: Kinds) -> list[Any]:
    """A task for each partition."""
    if isinstance(source, DaskFrameSource):
        convert = dask.delayed(partial(partition_of, names=names, kinds=kinds), pure=False)
        return list(map(convert, source.select(names).to_delayed()))
    if isinstance(source, SheetSource):
        jobs = [partial(file.whole, names, kinds) for file in source.by_file()]
    else:
        assert isinstance(source, LazySource)
        size = source.size_hint(names)
        count = max(-(-size // PARTITION_BYTES), FEWEST_PARTITIONS)
        rows = -(-size // (BYTES_PER_CELL * len(names) * count))
        jobs = [partial(source.part, names, kinds, k * rows, rows) for k in range(count)]
    return [dask.delayed(job, pure=False)() for job in jobs]


def _kept(_: int, partition: Partition) -> Partition:
    return partition


def _table(glossary: Glossary, starts: list[int] | None, position: int, partition: Partition) -> Table:
    if starts:
        partition = replace(partition, rows=Table({}, range(*starts[position : position + 2])))
    return glossary(position, partition)


@sizeof.register(Table)
def _size_of_table(table: Table) -> int:
    return BYTES_PER_CELL * table.n_rows * len(table.columns)
