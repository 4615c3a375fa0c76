"""A Dask frame as any other table, for scoring: its partitions come to this process one by one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from logitkit.tables.conventions import Conventions
from logitkit.tables.frames import partition_of
from logitkit.tables.headers import distinct_names, positions
from logitkit.tables.options import ReadOptions
from logitkit.tables.source import Kinds, Partition, TableSource


class DaskFrameSource(TableSource):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self._frame, self._header = frame, [str(name) for name in frame.columns]
        self.names, self.conventions = distinct_names(self._header), Conventions(options)

    def select(self, names: Sequence[str]) -> Any:
        at = positions(names or self.names[:1], self._header)
        return self._frame[[self._frame.columns[position] for position in at.values()]]

    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        return partition_of(self.select(names).compute(), names, kinds)

    def partitions(self, names: Sequence[str], kinds: Kinds, rows: int) -> Iterator[Partition]:
        start = 0
        for piece in self.select(names).to_delayed():
            partition = partition_of(piece.compute(), names, kinds, start)
            if partition.rows.n_rows:
                start += partition.rows.n_rows
                yield partition
        if not start:
            yield self.whole(names, kinds)
