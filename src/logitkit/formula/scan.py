"""One scan of the data: the summaries that a design is learnt from, for one table at a time."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from logitkit.data.table import Categories, Numbers, Table
from logitkit.formula.calculator import Calculator, resolve_levels
from logitkit.formula.nodes import Input, Node, inputs
from logitkit.formula.recipes import AsCategory, Orthogonal, Recipe, Smoothed, Spline
from logitkit.formula.summaries import LevelCounts, Moments, Quadrature, Quantiles
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import in_order

CACHED_CHUNK = 65_536  # Values reduced three times while they are in the processor's cache.
FOLDED_WIDTH = 1_024  # NumPy reduces down the rows quickly only when they are about this long.


@dataclass(frozen=True)
class InputSummary:
    """The table's own columns: the extents of the numeric ones, and the levels of the others."""

    numeric: tuple[str, ...]
    extents: Extents
    categories: dict[str, LevelCounts]
    missing: Counter[str]  # Rows, or their weight.
    gaps: dict[str, int]  # A checksum of which rows those are.

    def twins(self, names: Iterable[str]) -> dict[str, str]:
        """For each of these columns that has gaps, the first of them that has the very same ones."""
        firsts: dict[int, str] = {}
        return {name: firsts.setdefault(self.gaps[name], name) for name in names if name in self.gaps}

    def __add__(self, other: InputSummary) -> InputSummary:
        if differing := set(self.numeric) ^ set(other.numeric):
            raise InputError(
                f'Column "{min(differing)}" holds numbers in one part of the data and categories in another. '
                "Give it one type."
            )
        categories = {name: counts + other.categories[name] for name, counts in self.categories.items()}
        gaps = {name: hash((self.gaps.get(name, 0), other.gaps.get(name, 0))) for name in self.gaps | other.gaps}
        return InputSummary(self.numeric, self.extents + other.extents, categories, self.missing + other.missing, gaps)


class Findings(NamedTuple):
    n_rows: int
    weight: float
    inputs: InputSummary
    answers: tuple[Any, ...]  # A summary for each question.


@dataclass(frozen=True)
class Scan:
    """The function that a scan applies to each table."""

    columns: tuple[str, ...]
    categorical: frozenset[str]  # Columns to count by level even if they hold numbers.
    questions: tuple[Recipe, ...]  # Each of one argument. One with no expansion asks for its moments.
    weights: str | None
    optional: frozenset[str]  # Columns that may have gaps. Each summary is of the rows that have its columns.

    def __call__(self, table: Table) -> Findings | None:
        weights = None
        if self.weights is not None:
            weights = Calculator(table).finite(Input(self.weights), self.weights).astype(np.float64, copy=False)
            if not (kept := weights > 0).all():  # A row that is repeated no times is not there.
                table, weights = table.take(kept), weights[kept]
        if not table.n_rows:
            return None
        calculator = Calculator(table)
        levels = {name: c.levels for name, c in table.columns.items() if isinstance(c, Categories)}
        found = self._inputs(calculator, weights)
        answers = []
        for question in self.questions:
            (node,) = question.arguments
            if not (isinstance(question.expansion, AsCategory) and isinstance(node, Input)):
                node = resolve_levels(node, levels)
            with np.errstate(all="ignore"):  # An overflow here is refused when the summary is used.
                rows = self._having(inputs(node), calculator, weights)
                answers.append(_answer(question, node, *rows) if rows[0].table.n_rows else None)
        return Findings(table.n_rows, table.n_rows if weights is None else weights.sum(), found, tuple(answers))

    def _inputs(self, calculator: Calculator, weights: np.ndarray | None) -> InputSummary:
        columns, categories, missing, checksums = calculator.table.columns, {}, Counter[str](), {}
        for name in self.columns:
            if name in self.optional and (gaps := columns[name].missing()).any():
                missing[name] += gaps.sum().item() if weights is None else weights[gaps].sum().item()
                checksums[name] = zlib.crc32(np.packbits(gaps).tobytes())
            if name in self.categorical or isinstance(columns[name], Categories):
                own, own_weights = self._having([name], calculator, weights)
                if isinstance(columns[name], Numbers):
                    own.finite(Input(name), name)
                categories[name] = LevelCounts.of(name, own.table.columns[name], own_weights)
        numeric = tuple(name for name in self.columns if name not in categories)
        extents = _extents_of([cast(Numbers, columns[name]) for name in numeric], weights)
        for position in np.flatnonzero(~(np.isfinite(extents.low) & np.isfinite(extents.high))).tolist():
            name = numeric[position]
            own, own_weights = self._having([name], calculator, weights)
            extents.put(position, measure([own.finite(Input(name), name)], own_weights))
        return InputSummary(numeric, extents, categories, missing, checksums)

    def _having(
        self, names: list[str], calculator: Calculator, weights: np.ndarray | None
    ) -> tuple[Calculator, np.ndarray | None]:
        """The rows that have these columns."""
        table = calculator.table
        if not (gaps := np.any([table.columns[name].missing() for name in self.optional & set(names)], axis=0)).any():
            return calculator, weights
        rows, own = np.flatnonzero(~gaps), replace(table, columns={name: table.columns[name] for name in names})
        return Calculator(own.take(rows)), None if weights is None else weights[rows]


def _answer(question: Recipe, node: Node, calculator: Calculator, weights: np.ndarray | None) -> Any:
    name, expansion = question.name, question.expansion
    if isinstance(expansion, AsCategory):
        return LevelCounts.of(name, calculator.column(node, name), weights)
    values = calculator.finite(node, name).astype(np.float64, copy=False)
    if isinstance(expansion, Orthogonal):
        return Quadrature.of(values, weights, expansion.degree + 1)
    if isinstance(expansion, Smoothed):
        return Quantiles.of(values, weights, np.empty(0))
    if not isinstance(expansion, Spline):
        return Moments.of(values, weights)
    for bound, within in ((expansion.lower, np.greater_equal), (expansion.upper, np.less_equal)):
        if bound is not None:
            kept = within(values, bound)
            values, weights = values[kept], None if weights is None else weights[kept]
    probabilities = np.linspace(0, 1, expansion.n_quantiles + 2)[1:-1]
    return Quantiles.of(values, weights, probabilities) if len(values) else None


# The minimum, maximum and sum of many columns in one read of memory, whatever their layout.


@dataclass(frozen=True)
class Extents:
    """One entry for each column."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray  # Weighted.

    def __add__(self, other: Extents) -> Extents:
        return Extents(np.minimum(self.low, other.low), np.maximum(self.high, other.high), self.total + other.total)

    def put(self, position: int, own: Extents) -> None:
        self.low[position], self.high[position], self.total[position] = own.low[0], own.high[0], own.total[0]


def measured(table: Table) -> Table:
    """With each numeric column's extent, so that one read both finds its gaps and serves the design."""
    numeric = {name: column.values for name, column in table.columns.items() if isinstance(column, Numbers)}
    found = measure(list(numeric.values()), None)
    extents = zip(found.low.tolist(), found.high.tolist(), found.total.tolist(), strict=True)
    columns = {name: Numbers(values, extent) for (name, values), extent in zip(numeric.items(), extents, strict=True)}
    return replace(table, columns={**table.columns, **columns})


def _extents_of(columns: Sequence[Numbers], weights: np.ndarray | None) -> Extents:
    """Without reading the columns again, if they are `measured`."""
    if weights is None and all(column.extent for column in columns):
        return Extents(*np.array([column.extent for column in columns]).reshape(-1, 3).T)
    return measure([column.values for column in columns], weights)


def measure(columns: Sequence[np.ndarray], weights: np.ndarray | None) -> Extents:
    """With no rows, they add to other extents without changing them."""
    result = np.empty((3, len(columns)))
    blocks, n_rows = list(_blocks(columns)), len(columns[0]) if columns else 0
    for positions, found in in_order(lambda block: (block[0], _reduce(block[1], weights)), blocks, n_rows):
        result[:, positions] = found
    return Extents(*result)


def _blocks(columns: Sequence[np.ndarray]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Neighbours in a row-major array as one view. One by one, each would read much of the array."""
    runs: list[list[int]] = []
    expected = None
    layouts = [(column.strides, column.dtype.str, column.ctypes.data) for column in columns]
    for position in sorted(range(len(columns)), key=layouts.__getitem__):
        strides, dtype, address = layouts[position]
        if layouts[position] != expected:
            runs.append([])
        runs[-1].append(position)
        expected = strides, dtype, address + columns[position].itemsize
    for run in runs:
        first = columns[run[0]]
        shape, steps = (len(first), len(run)), (first.strides[0], first.itemsize)
        yield run, first[:, None] if len(run) == 1 else np.lib.stride_tricks.as_strided(first, shape, steps)


@np.errstate(all="ignore")  # The caller sees an infinity in the result.
def _reduce(block: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    n_rows, n_columns = block.shape
    if n_columns == 1 and 0 < n_rows <= CACHED_CHUNK and weights is None:  # The loop's setup would take longer.
        column = np.ascontiguousarray(block)
        return np.array([column.min(axis=0), column.max(axis=0), np.einsum("ij->j", column, dtype=np.float64)], float)
    fold = max(1, FOLDED_WIDTH // n_columns) if n_columns > 1 else 1  # Rows laid end to end to make a long one.
    step = fold * max(1, CACHED_CHUNK // (fold * n_columns))
    low, high, total = (np.full(fold * n_columns, start) for start in (np.inf, -np.inf, 0.0))
    for start in range(0, n_rows, step):
        chunk = np.ascontiguousarray(block[start : start + step])
        width = n_columns * (1 if len(chunk) % fold else fold)
        folded = chunk.reshape(-1, width)
        np.minimum(low[:width], folded.min(axis=0), out=low[:width])
        np.maximum(high[:width], folded.max(axis=0), out=high[:width])
        if weights is not None:
            folded = (chunk * weights[start : start + step, None]).reshape(-1, width)
        total[:width] += np.einsum("ij->j", folded, dtype=np.float64)
    shape = (fold, n_columns)
    return np.array([low.reshape(shape).min(0), high.reshape(shape).max(0), total.reshape(shape).sum(0)])
