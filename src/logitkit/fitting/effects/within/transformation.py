"""The within transformation: each column less its least-squares fit on the levels' indicators.

The effects absorb what is taken out, so the model is the same. But what is left is well conditioned, and shows
which columns the effects alias. A theta holds a coefficient for each working column, and then the effects.

Here and in the fitters, a "row" is a logistic term. With thresholds, a row of the table may have two.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from logitkit.fitting.effects.logistic_terms import TermRows
from logitkit.fitting.effects.within.factors import Factors, LevelSpan, sorting_order
from logitkit.fitting.effects.within.projection import Projection
from logitkit.fitting.effects.within.thresholds import Thresholds
from logitkit.inference.rank import NEGLIGIBLE, Aliases, without_aliases
from logitkit.inference.variance.totals import added_up
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Membership, Source
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.solvers.columns import Columns, Penalty
from logitkit.solvers.objective import NotFiniteError

CLEAR = 1e-4  # An eigenvalue of the columns' correlations. Its square, as a share of a column's size, is no rounding.


@dataclass(frozen=True, eq=False)
class Within:
    columns: Columns  # The terms' own. Those that are aliased are not free.
    terms: TermRows
    groups: Sequence[Membership]
    order: np.ndarray  # The source's rows that these are: sorted by the first factor, and events first.
    factors: Factors
    outcome: Outcome
    X: np.ndarray  # Rows by working columns.
    axes: np.ndarray  # The source's columns by working columns.
    means: np.ndarray  # Levels by working columns: what was taken out.
    aliases: Aliases
    thresholds: Thresholds

    @classmethod
    def of(cls, columns: Columns, terms: TermRows, order: np.ndarray | None = None) -> Within:
        """By default, of all rows that have weight. Under a penalty no column counts as aliased."""
        whole, groups = terms.block, terms.groups
        order = _sorted_rows(whole.outcome, groups[0]) if order is None else order
        factors, free = Factors(groups, order), np.flatnonzero(columns.free[1:])
        X, raw = _gathered(columns, free, order)
        means = Projection(factors, np.ones(len(order)), factors.sizes).solve(factors.sums(X), raw).effects

        def demean(span: LevelSpan) -> np.ndarray:
            factors.residuals(span, X[span.rows], means, ABSENT, X[span.rows])
            return X[span.rows].T @ X[span.rows]

        gram = factors.sum(demean)
        X[:, gram.diagonal() <= NEGLIGIBLE**2 * raw] = 0
        axes, aliases = np.eye(len(columns.free) - 1)[:, free], Aliases.none(len(columns.free))
        sizes = np.sqrt(raw / len(order)) + np.abs(columns.source.centre[free])
        if not (columns.penalty.is_active or _are_plainly_clear(gram / len(order), sizes)):
            turn, found = _independent(X, sizes)
            aliases = Aliases(1 + free[found.columns - 1], np.pad(found.null[:, 1:] @ axes.T, [(0, 0), (1, 0)]))
            if turn is not None:
                X, means, axes = X @ turn, means @ turn, axes @ turn
        kept = columns.free & ~np.isin(np.arange(len(columns.free)), aliases.columns)
        columns, outcome = replace(columns, free=kept, basis=None), whole.outcome.take(order)
        thresholds = Thresholds.of(terms, order, axes)
        return cls(columns, terms, groups, order, factors, outcome, X, axes, means, aliases, thresholds)

    def take(self, rows: np.ndarray) -> Within:
        """With only the rows of this mask, among which more columns may be aliased."""
        return Within.of(self.columns, self.terms, self.order[rows])

    def holding(self, coef: np.ndarray) -> Within:
        """Without columns: their logits at these coefficients join the offset, so that a theta is the effects alone."""
        offset = self.X @ coef + self.outcome.shift
        X, axes, means = (np.empty((len(each), 0)) for each in (self.X, self.axes, self.means))
        outcome = self.outcome._replace(offset=offset)
        return replace(self, outcome=outcome, X=X, axes=axes, means=means, thresholds=Thresholds.none(0))

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def given_weights(self) -> np.ndarray:
        """Without the trials."""
        return self.outcome.weights() / self.outcome.trials if self.outcome.trials.size else self.outcome.weights()

    @property
    def usual_weight(self) -> float:
        """Σ w²/Σ w over the trials: by about this factor the model's variances are too small under sampling weights."""
        return float(np.average(self.given_weights, weights=self.outcome.weights()))

    @property
    def clusters(self) -> np.ndarray | None:
        """Of its rows."""
        clusters = self.terms.block.clusters
        return None if clusters is None else clusters[self.order]

    @cached_property
    def table_rows(self) -> np.ndarray:
        """The row of the table that each of its own comes from."""
        return self.order if isinstance(self.terms.rows, slice) else self.terms.rows[self.order]

    @cached_property
    def table_places(self) -> np.ndarray | slice:
        """One of its own rows for each of the table's."""
        return slice(None) if isinstance(self.terms.rows, slice) else np.unique(self.table_rows, return_index=True)[1]

    def by_table_row(self, values: np.ndarray) -> np.ndarray:
        """The sums of some values, in the order of `table_places`."""
        return values if isinstance(self.terms.rows, slice) else added_up(values, self.table_rows)[1]

    def with_other_term(self, values: np.ndarray) -> np.ndarray:
        """Each row's value, plus that of any other from the same row of the table."""
        return values if isinstance(self.terms.rows, slice) else np.bincount(self.table_rows, values)[self.table_rows]

    def units(self, influences: np.ndarray) -> Source:
        """For a sandwich whose units are the table's rows."""
        return self.units_at(self.table_places, self.by_table_row(influences), self.outcome.take(self.table_places))

    def units_at(self, places: np.ndarray | slice, influences: np.ndarray, outcome: Outcome) -> Source:
        """For a sandwich. Each unit has the cluster of the row at its place."""
        clusters = None if self.clusters is None else self.clusters[places]
        return MemorySource(Block(from_array(influences), outcome, 0, clusters), np.zeros(influences.shape[1]))

    @cached_property
    def source(self) -> MemorySource:
        return MemorySource(Block(from_array(self.X), self.outcome), np.zeros(self.width))

    @cached_property
    def ridge(self) -> np.ndarray:
        return self.axes.T * self.columns.penalty.l2[1:] @ self.axes

    @cached_property
    def squares(self) -> np.ndarray:
        """Σ w·x² for each working column."""
        return self.source.sum(lambda block: block.X.transposed_times(block.outcome.weights()[None], True)[0])

    def logits(self, theta: np.ndarray) -> np.ndarray:
        """Without any offset."""
        z, theta = np.empty(len(self.X)), np.ascontiguousarray(theta)
        self.factors.sum(lambda span: self.factors.logits(span, self.X[span.rows], theta, z[span.rows]))
        return z

    def fitted_logits(self, theta: np.ndarray) -> np.ndarray:
        return self.logits(theta) + self.outcome.shift

    def expected(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the rows at `table_places`, weighted: each class's chance, and each threshold's expected curvature."""
        places, thresholds = self.table_places, self.thresholds
        own, intercepts = thresholds.of_terms[places], thresholds.axes @ theta[: self.width]
        z = (self.fitted_logits(theta)[places] - intercepts[own])[:, None] + intercepts
        infinite_gaps = thresholds.runs - thresholds.runs[own, None]
        above = np.where(infinite_gaps, infinite_gaps < 0, expit(z))
        chances = -np.diff(above, prepend=1, append=0) * self.outcome.weights()[places, None]
        return chances, above * (1 - above) * (chances[:, :-1] + chances[:, 1:])

    def least_squares(self, values: np.ndarray) -> np.ndarray:
        """The theta whose logits are nearest these values."""
        projection = Projection(self.factors, np.ones(len(values)), self.factors.sizes)
        effects = projection.solve(self.factors.sums(values)[:, None], values @ values).effects[:, 0]
        return np.append(np.linalg.solve(self.X.T @ self.X, values @ self.X), effects)

    def to_given(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the source's columns, and the effects beside them. Theta may stop before its effects."""
        coef, effects = theta[: self.width], theta[self.width :]
        return self.axes @ coef, (effects if len(effects) else 0) - self.means @ coef

    def from_given(self, coef: np.ndarray, effects: np.ndarray) -> np.ndarray:
        free = self.columns.free[1:]
        own = solve_triangular(self.axes[free], coef[free]) if self.width else np.empty(0)
        return np.append(own, effects + self.means @ own)


def _sorted_rows(outcome: Outcome, group: Membership) -> np.ndarray:
    order = sorting_order(2 * group.codes + (outcome.y == 0), 2 * group.n_levels)
    return order[outcome.weight[order] > 0] if outcome.weight.size else order


def _gathered(columns: Columns, free: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These columns and rows as an array, and the columns' sums of squares."""
    source = columns.source if len(free) == columns.source.shape[1] else columns.source.columns(free)
    X, places = np.empty((len(order), len(free))), np.full(source.shape[0], -1, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)

    def on_block(block: Block) -> np.ndarray:
        squares, own = np.zeros(len(free)), places[block.span]
        for rows in tiles(*block.X.shape):
            _place_rows(np.ascontiguousarray(block.X.rows(rows).to_array().T), own[rows], X, squares)
        return squares

    if not np.isfinite(squares := source.sum(on_block)).all():
        raise NotFiniteError
    return X, squares


def _are_plainly_clear(mean_products: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the columns are far from any case that `_independent` would find, which spares its pass."""
    spreads = np.sqrt(mean_products.diagonal())
    if not (spreads > CLEAR**2 * sizes).all():
        return False
    return bool((np.linalg.eigvalsh(mean_products / np.outer(spreads, spreads)) > CLEAR).all())


def _independent(X: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray | None, Aliases]:
    """Combinations of the columns that are clear of each other, or None if they are so already; and the aliases.

    `sizes` is about what has been subtracted from each column, and so tells how much of it may be rounding.
    """
    width = X.shape[1]
    source = MemorySource(Block(from_array(X), Outcome(np.zeros(len(X)))), sizes)
    found, aliases = without_aliases(Columns(source, Penalty.none(width), np.ones(width + 1, bool)))
    if found.basis is not None:
        return found.basis[1:, 1:], aliases
    return np.eye(width)[:, found.free[1:]] if len(aliases.columns) else None, aliases


@kernel
def _place_rows(tile: np.ndarray, places: np.ndarray, X: np.ndarray, squares: np.ndarray) -> None:
    """Copy each row of a transposed tile (k, n) to its place (n,) in X, unless that is -1. Add to squares (k,)."""
    for i in range(places.size):
        if places[i] >= 0:
            row = X[places[i]]
            for j in range(row.size):
                row[j] = tile[j, i]
    for j in range(squares.size):
        total = 0.0
        for i in range(places.size):
            total += tile[j, i] * tile[j, i] if places[i] >= 0 else 0.0
        squares[j] += total
