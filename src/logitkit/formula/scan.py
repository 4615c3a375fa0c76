"""One scan of the data: what it is asked to summarise, and its work on each table."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from logitkit.errors import InputError
from logitkit.formula.computing import Calculator, settle
from logitkit.formula.extents import Extents, extents_of, measure
from logitkit.formula.nodes import Input, Node, inputs
from logitkit.formula.recipes import AsCategory, Orthogonal, Recipe, Spline
from logitkit.formula.summaries import LevelCounts, Moments, Quadrature, Quantiles
from logitkit.tables.table import Categories, Numbers, Table


@dataclass(frozen=True)
class Inputs:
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

    def __add__(self, other: Inputs) -> Inputs:
        if differing := set(self.numeric) ^ set(other.numeric):
            raise InputError(
                f'Column "{min(differing)}" holds numbers in one part of the data and categories in another. '
                "Give it one type."
            )
        categories = {name: counts + other.categories[name] for name, counts in self.categories.items()}
        gaps = {name: hash((self.gaps.get(name, 0), other.gaps.get(name, 0))) for name in self.gaps | other.gaps}
        return Inputs(self.numeric, self.extents + other.extents, categories, self.missing + other.missing, gaps)


class Findings(NamedTuple):
    n_rows: int
    weight: float
    inputs: Inputs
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
                node = settle(node, levels)
            with np.errstate(all="ignore"):  # An overflow here is refused when the summary is used.
                rows = self._having(inputs(node), calculator, weights)
                answers.append(_answer(question, node, *rows) if rows[0].table.n_rows else None)
        return Findings(table.n_rows, table.n_rows if weights is None else weights.sum(), found, tuple(answers))

    def _inputs(self, calculator: Calculator, weights: np.ndarray | None) -> Inputs:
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
        extents = extents_of([cast(Numbers, columns[name]) for name in numeric], weights)
        for position in np.flatnonzero(~(np.isfinite(extents.low) & np.isfinite(extents.high))).tolist():
            name = numeric[position]
            own, own_weights = self._having([name], calculator, weights)
            extents.put(position, measure([own.finite(Input(name), name)], own_weights))
        return Inputs(numeric, extents, categories, missing, checksums)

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
    if not isinstance(expansion, Spline):
        return Moments.of(values, weights)
    for bound, within in ((expansion.lower, np.greater_equal), (expansion.upper, np.less_equal)):
        if bound is not None:
            kept = within(values, bound)
            values, weights = values[kept], None if weights is None else weights[kept]
    probabilities = np.linspace(0, 1, expansion.n_quantiles + 2)[1:-1]
    return Quantiles.of(values, weights, probabilities) if len(values) else None
