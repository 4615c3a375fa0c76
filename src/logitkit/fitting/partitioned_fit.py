"""A formula's fit to rows that come in parts, wherever those are.

Once the parts have agreed on what their cells mean, one scan counts the rows, learns the design and draws a
sample. Every later pass is a solver's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.cells.cells import Cells
from logitkit.data.glossary import Glossary, Inventory
from logitkit.data.lazy import LazySource
from logitkit.data.rereading import Spool, Watch
from logitkit.data.source import BATCH_ROWS, BYTES_PER_CELL, Kinds, TableSource
from logitkit.data.table import Categories, Column, Label, Numbers, Spellings, Table
from logitkit.fitting.formula_fit import estimate, record_of
from logitkit.fitting.options import FitOptions
from logitkit.fitting.preparation import Census, Dropped, Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.builder import Learning
from logitkit.formula.design import Design
from logitkit.formula.scan import Scan
from logitkit.formula.terms import as_categories, plain
from logitkit.inference.variance.clusters import Clustered, TwoWay
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.survey import Surveyed
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.partitioned import Drawn, PartitionedSource, Parts, Stream, draw_by_class, sampling_rate
from logitkit.matrices.parts import Codes, spans
from logitkit.matrices.source import Block
from logitkit.responses.response import Classes
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import thread_pool

ENCODED_VALUES = 2**22  # Written out at a time: a design can be far wider than its table.
GRAM_COPIES = 8  # Each part being processed has its own, and the solver has a few.
ROOM_FOR_GRAM = 2**27  # Bytes that are allowed under any limit, since the interpreter itself takes more.
BATCHES_IN_LIMIT = 32  # The fit and the reader each hold several batches, with copies, and Python needs memory too.
LARGEST_BATCH = 2**25  # Bytes. A larger one is no faster.
COPIES = 8  # Of each batch that is at work, by that count.
FEWEST_ROWS = 1024  # With fewer, the interpreter would do most of the work.


class Extent(NamedTuple):
    """What is known before the first scan."""

    expected_rows: float
    memory_limit: int


@dataclass(frozen=True)
class ClusterIds:
    labels: frozenset[Label]

    def __add__(self, other: ClusterIds) -> ClusterIds:
        return self if other.labels <= self.labels else ClusterIds(self.labels | other.labels)


class Scanned(NamedTuple):
    """What the first scan finds in a part. They add up."""

    findings: Any
    dropped: Dropped
    census: Census | None
    drawn: Drawn  # From the complete rows. Each sample is a `Table`.
    clusters: tuple[ClusterIds, ...]  # For each column of them: those that hold weight or, in a survey, all.


def agree(
    preparation: Preparation, source: TableSource, partitions: Callable[[Kinds], Any] | None
) -> tuple[Glossary, Any]:
    """What the cells mean, and the parts that were read to find out. There are none if no column is in doubt."""
    kinds, inventory, parts = preparation.kinds, Inventory(), None
    if partitions:
        ids = [name for name in preparation.options.clusters if name not in preparation.formula.columns]
        take_stock = partial(Inventory.of, ids)
        inventory = (parts := partitions(kinds)).sum(take_stock)
        if as_cells := inventory.to_read_as_cells():
            inventory = (parts := partitions({**kinds, **as_cells})).sum(take_stock)
    return Glossary.agreed(inventory, source, preparation.columns, kinds), parts


def fit_parts(
    preparation: Preparation, tables: Parts[Table], extent: Extent, spellings: Mapping[str, Spellings]
) -> tuple[FitRecord, Training]:
    with thread_pool():
        learning = Learning(preparation.formula, preparation.options.weights)
        rate = sampling_rate(extent.expected_rows, len(preparation.columns))
        scan = learning.scan
        assert scan is not None
        scanned = tables.sum(partial(_first_scan, preparation, scan, rate))
        classes = preparation.classes(scanned.census, scanned.dropped)
        assert scanned.census is not None
        preparation = preparation.settled(scanned.census)
        learning.add(scan, scanned.findings)
        while scan := learning.scan:
            learning.add(scan, tables.sum(partial(_later_scan, preparation, scan)))
        design = learning.design(preparation.options.reference)
        if preparation.options.l1_ratio:
            _require_room_for_gram(len(design.names), len(classes.labels), extent.memory_limit)
        source = _source(preparation, tables, scanned, classes, design)
        problem = preparation.problem(source, design, classes, scanned.census)
        problem = replace(problem, sampling=_sampling(preparation.options, scanned))
        found = estimate(problem)
    record = record_of(preparation, problem, found, scanned.census, scanned.dropped, spellings)
    return record, Training(problem, None, None, preparation.formula)


def _sampling(options: FitOptions, scanned: Scanned) -> Variance | None:
    counts = [len(ids.labels) for ids in scanned.clusters]
    if not options.is_survey:
        return None if not counts else Clustered(counts[0], options.cov) if len(counts) == 1 else TwoWay(counts[1])
    if counts:
        return Surveyed(np.array(counts), np.zeros(counts[0], np.intp))
    assert scanned.census is not None
    return Surveyed(np.array([scanned.census.n_rows + scanned.dropped.n_rows + scanned.dropped.n_outside]), None)


def _require_room_for_gram(n_columns: int, n_classes: int, memory_limit: int) -> None:
    unknowns = (n_columns + 1) * (1 if n_classes == 2 else n_classes)
    needed = GRAM_COPIES * BYTES_PER_CELL * unknowns**2
    if needed > max(memory_limit, ROOM_FOR_GRAM):
        raise InputError(
            f"A lasso on rows that are not in memory needs the Gram matrix of its {unknowns:,} coefficients, "
            f"and about {needed / 1e6:,.0f} MB to work with it. Raise memory_limit, or use l1_ratio=0."
        )


def _later_scan(preparation: Preparation, scan: Scan, table: Table) -> Any:
    return scan(preparation.complete(table)[0])


def _first_scan(preparation: Preparation, scan: Scan, rate: float, table: Table) -> Scanned:
    used, _, dropped = preparation.complete(preparation.measured(table))
    census, options = preparation.census(used), preparation.options
    counted, rows = (table, slice(None)) if options.is_survey else (used, _weights(options, used) > 0)
    clusters = tuple(_ids(as_categories(counted.columns[name]), rows) for name in options.clusters)
    if census is None:
        return Scanned(None, dropped, None, Drawn([0], [], []), clusters)
    return Scanned(scan(used), dropped, census, _draw(preparation, used, rate), clusters)


def _ids(column: Categories, rows: np.ndarray | slice) -> ClusterIds:
    return ClusterIds(frozenset(plain(column.levels[code]) for code in np.unique(column.codes[rows]) if code >= 0))


def _weights(options: FitOptions, table: Table) -> np.ndarray:
    weights = np.ones(table.n_rows)
    for name in filter(None, (options.weights, options.trials)):
        weights *= _numbers(table.columns[name])
    return weights


def _draw(preparation: Preparation, table: Table, rate: float) -> Drawn:
    options, target = preparation.options, preparation.formula.response(table)
    classes = as_categories(target).codes if options.has_labels else _numbers(target) > 0

    def take(rows: np.ndarray) -> Table:
        return Table({name: column.take(rows) for name, column in table.columns.items()}, range(len(rows)))

    return draw_by_class(take, classes, _weights(options, table), rate, table.row_numbers[0])


def _numbers(column: Column) -> np.ndarray:
    assert isinstance(column, Numbers)
    return column.values


def _source(
    preparation: Preparation, tables: Parts[Table], scanned: Scanned, classes: Classes, design: Design
) -> PartitionedSource:
    table = _stacked(scanned.drawn.samples)
    sample = preparation.block(table, design, classes)
    parts = design.encode(table.take(slice(1)), "reference").parts
    centre = sample.X.typical_values() if design.intercept else np.zeros(sample.X.shape[1])
    for part, span in spans(parts):
        if isinstance(part, Codes):  # The sample may store dummies densely, but codes cannot be centred.
            centre[span] = 0
    for term in design.terms:
        if term.has_smooth:  # Nor can splines, and their mean is 0 already.
            centre[term.columns] = 0
    ids = [sorted(each.labels, key=str) for each in scanned.clusters]
    encoder = _Encoder(
        preparation,
        design,
        classes,
        lengths=scanned.drawn.lengths,
        all_complete=not scanned.dropped.n_rows and preparation.formula.subset is None,
        rows_at_once=max(ENCODED_VALUES // max(len(parts), 1), 1),
        cluster_numbers=[{label: number for number, label in enumerate(each)} for each in ids],
    )
    centred = MemorySource(sample._replace(X=sample.X.centred(centre)), centre)
    return PartitionedSource.of(tables, encoder, scanned.drawn, centred, len(preparation.columns))


@dataclass(frozen=True, eq=False)
class _Encoder:
    """From a part's position and its table to its blocks."""

    preparation: Preparation
    design: Design
    classes: Classes
    lengths: list[int]
    all_complete: bool
    rows_at_once: int
    cluster_numbers: Sequence[Mapping[Label, int]]  # For each column of clusters.

    def __call__(self, position: int, table: Table) -> Iterator[Block]:
        used = table if self.all_complete else self.preparation.complete(table)[0]
        if self.lengths[position : position + 1] != [used.n_rows]:
            raise InputError("The data gave other rows when it was read again. It must not change during a fit.")
        clusters = self._clusters(used)
        for start in range(0, used.n_rows, self.rows_at_once):
            rows = slice(start, start + self.rows_at_once)
            X, outcome, *_ = self.preparation.block(used.take(rows), self.design, self.classes)
            yield Block(X, outcome, start, None if clusters is None else clusters[rows])

    def _clusters(self, table: Table) -> np.ndarray | None:
        """With two columns, the number of the pair."""
        found = np.zeros(table.n_rows, np.intp)
        for name, known in zip(self.preparation.options.clusters, self.cluster_numbers, strict=True):
            column = as_categories(table.columns[name])
            numbers = np.array([known.get(plain(level), 0) for level in column.levels], np.intp)
            found = found * len(known) + numbers.take(column.codes)
        return found if self.cluster_numbers else None


def _stacked(tables: Sequence[Table]) -> Table:
    tables = [table for table in tables if table.n_rows]
    columns = {name: _joined([table.columns[name] for table in tables]) for name in tables[0].columns}
    return Table(columns, range(sum(table.n_rows for table in tables)))


def _joined(pieces: Sequence[Column]) -> Column:
    if all(isinstance(piece, Numbers) for piece in pieces):
        return Numbers(np.concatenate([_numbers(piece) for piece in pieces]))
    cells = Cells.joined([Cells(piece.codes, piece.levels).held() for piece in map(as_categories, pieces)])
    return Categories(cells.codes, tuple(cells.values))


# A formula's fit to files that are larger than memory.


def fit_streamed(
    preparation: Preparation, source: TableSource, size: int, memory_limit: int
) -> tuple[FitRecord, Training]:
    """`size` is the source's hint for the columns used."""
    names, watch = preparation.columns, Watch(source.files)
    row_bytes = BYTES_PER_CELL * len(names)
    batch = min(memory_limit // BATCHES_IN_LIMIT, LARGEST_BATCH)
    rows = min(max(batch // row_bytes, FEWEST_ROWS), BATCH_ROWS)
    at_once = max(memory_limit // (COPIES * rows * row_bytes), BATCHES_IN_LIMIT // COPIES)

    with ExitStack() as on_failure:  # A traceback would hold on to the disk space.

        def stream(read: Callable[[], Iterator[Any]], spooled: bool) -> Stream:
            if spooled:
                read = Spool(read)
                on_failure.callback(read.close)
            return Stream(partial(watch.over, read), math.ceil(size / row_bytes / rows), at_once)

        def partitions(names: Sequence[str], spooled: bool, kinds: Kinds) -> Stream:
            return stream(partial(source.partitions, names, kinds, rows), spooled)

        if isinstance(source, LazySource) and source.files:
            # Parquet is as quick to read as a copy would be, and only its columns of text need a pass of their own.
            texts = list(filter(source.needs_glossary, names))
            glossary, _ = agree(preparation, source, partial(partitions, texts, False) if texts else None)
            parts = partitions(names, False, preparation.kinds)
        else:  # Text is slow to parse, and a query may not even repeat its order.
            glossary, parts = agree(preparation, source, partial(partitions, names, True))
        tables = parts.map(glossary)
        if glossary.parses:
            tables = stream(tables.each, spooled=True)
        fitted = fit_parts(preparation, tables, Extent(size / row_bytes, memory_limit), glossary.spellings)
        on_failure.pop_all()
    return fitted
