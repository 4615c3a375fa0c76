"""Small summaries of one column, which add up over tables to the summary of all the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitkit.data.table import MAX_LEVELS, Column, Label, Ranking, sorted_levels
from logitkit.formula.terms import as_categories, plain
from logitkit.runtime.errors import InputError

SKETCH_SIZE = 10_000  # Thinning a sketch to this many points moves a rank by at most 1/20,000 of its rows.
SKETCH_SLACK = 8  # A sum of sketches may grow this many times larger, so that it is thinned seldom.
EXHAUSTED = 1e-10  # A Lanczos vector that shrinks this much is rounding error: no distinct values are left.


@dataclass(frozen=True)
class LevelCounts:
    """The rows, or their weight, for each level that has any."""

    name: str
    counts: dict[Label, float]
    declared: tuple[tuple[Label, ...], ...]  # The different orders that categorical types declared.
    ranking: Ranking = Ranking.NONE

    def __post_init__(self) -> None:
        _check_levels(self.name, len(self.counts))

    @classmethod
    def of(cls, name: str, column: Column, weights: np.ndarray | None) -> LevelCounts:
        column = as_categories(column)
        totals = np.bincount(column.codes, weights, minlength=len(column.levels))
        _check_levels(name, int(np.count_nonzero(totals)))
        counts = {plain(column.levels[code]): totals[code].item() for code in np.flatnonzero(totals)}
        return cls(name, counts, (tuple(map(plain, column.levels)),) if column.declared_order else (), column.ranking)

    def __add__(self, other: LevelCounts) -> LevelCounts:
        counts = self.counts | {level: self.counts.get(level, 0) + n for level, n in other.counts.items()}
        return LevelCounts(
            self.name, counts, tuple(dict.fromkeys(self.declared + other.declared)), max(self.ranking, other.ranking)
        )

    def levels(self) -> tuple[Label, ...]:
        """In a declared order if one holds them all, and otherwise sorted."""
        for order in self.declared:
            if self.counts.keys() <= set(order):
                return tuple(level for level in order if level in self.counts)
        return tuple(sorted_levels(self.counts))


def _check_levels(name: str, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise InputError(
            f'"{name}" has more than {MAX_LEVELS:,} levels, the limit. If it identifies rows, leave it out; '
            "otherwise merge its rare levels."
        )


@dataclass(frozen=True)
class Moments:
    """Merged as in Chan, Golub and LeVeque (1983), which a large mean does not disturb."""

    weight: float
    mean: float
    squares: float  # Of the deviations from the mean.

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None) -> Moments:
        weight = len(values) if weights is None else float(weights.sum())
        # Measured from the first value, a constant column has exactly no spread.
        mean = float(values[0] + np.average(values - values[0], weights=weights))
        return cls(weight, mean, weight * float(np.average((values - mean) ** 2, weights=weights)))

    def __add__(self, other: Moments) -> Moments:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        return Moments(weight, self.mean + gap * share, self.squares + other.squares + gap * gap * self.weight * share)


@dataclass(frozen=True)
class Quadrature:
    """The Gauss rule of a column (Golub and Welsch, 1969).

    Its k weighted points have the same moments as the rows up to order 2k − 1, so they have the same
    orthogonal polynomials. Unlike sums of powers, they lose no digits.
    """

    size: int
    origin: float
    points: np.ndarray  # Measured from the origin.
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None, size: int, origin: float = 0.0) -> Quadrature:
        weights = np.ones(len(values)) if weights is None else weights
        shift = float(np.median(values[:: 1 + len(values) // 100]))
        diagonal, beside = lanczos(values - shift, weights, size)
        points, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
        return cls(size, origin + shift, points + (shift - (origin + shift - origin)), weights.sum() * vectors[0] ** 2)

    def __add__(self, other: Quadrature) -> Quadrature:
        points = np.concatenate([self.points, other.points + (other.origin - self.origin)])
        return Quadrature.of(points, np.concatenate([self.weights, other.weights]), self.size, self.origin)


def lanczos(points: np.ndarray, weights: np.ndarray, size: int) -> tuple[list[float], list[float]]:
    """a and b in x·pₖ = bₖ·pₖ₊₁ + aₖ·pₖ + bₖ₋₁·pₖ₋₁, for up to `size` orthonormal polynomials."""
    basis = [np.sqrt(weights / weights.sum())]
    reach = float(np.abs(points).max()) or 1.0
    scaled = points / reach
    diagonal: list[float] = []
    beside: list[float] = []
    while True:
        vector = scaled * basis[-1]
        diagonal.append(reach * float(np.sum(vector * basis[-1])))
        if len(basis) == size:
            return diagonal, beside
        before = float(np.sqrt(np.sum(vector**2)))
        for earlier in basis[-2:] + basis:  # The recurrence, and then again for what rounding left.
            vector -= np.sum(vector * earlier) * earlier
        norm = float(np.sqrt(np.sum(vector**2)))
        if not norm > EXHAUSTED * before:
            return diagonal, beside
        beside.append(reach * norm)
        basis.append(vector / norm)


@dataclass(frozen=True)
class Quantiles:
    """Exact for one table, and for many while each has at most `SKETCH_SIZE` distinct values."""

    probabilities: np.ndarray
    values: np.ndarray  # At those probabilities.
    low: float
    high: float
    n_rows: int
    points: np.ndarray  # The sketch: sorted, distinct and weighted.
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None, probabilities: np.ndarray) -> Quantiles:
        points, totals = _tally(values, weights)
        exact = _quantiles(points, totals, len(values), probabilities)
        sketch = _thin(points, totals) if len(points) > SKETCH_SIZE else (points, totals)
        return cls(probabilities, exact, float(points[0]), float(points[-1]), len(values), *sketch)

    def __add__(self, other: Quantiles) -> Quantiles:
        n_rows = self.n_rows + other.n_rows
        sketch = _tally(np.concatenate([self.points, other.points]), np.concatenate([self.weights, other.weights]))
        values = _quantiles(*sketch, n_rows, self.probabilities)
        if len(sketch[0]) > SKETCH_SLACK * SKETCH_SIZE:
            sketch = _thin(*sketch)
        return Quantiles(
            self.probabilities, values, min(self.low, other.low), max(self.high, other.high), n_rows, *sketch
        )


def _tally(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if weights is None:
        return np.unique(values, return_counts=True)
    points, inverse = np.unique(values, return_inverse=True)
    return points, np.bincount(inverse, weights)


def _thin(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranks = np.cumsum(weights)
    share = ranks[-1] / SKETCH_SIZE
    kept = points[np.searchsorted(ranks, (np.arange(SKETCH_SIZE) + 0.5) * share)]
    return _tally(kept, np.full(SKETCH_SIZE, share))


def _quantiles(points: np.ndarray, weights: np.ndarray, n_rows: int, probabilities: np.ndarray) -> np.ndarray:
    """R's default quantiles of the points repeated by their weights, scaled up to average at least 1."""
    ranks = np.cumsum(weights) * max(1.0, n_rows / weights.sum())
    whole, fraction = np.divmod((ranks[-1] - 1) * probabilities, 1)
    below, above = (points.take(np.searchsorted(ranks, whole + step), mode="clip") for step in (0.5, 1.5))
    return below + fraction * (above - below)
