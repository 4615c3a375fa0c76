"""A two-class path on dense rows, with no interpreter between the alphas of a stretch.

`active_set` solves a stretch on a shortlist of the columns, and duality gaps on that shortlist prove its points if no
other column should join. A bound shows that for nearly all of them at once, and the rest have their gradients found.
A point that is not proved goes on to the usual solvers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logitkit.matrices.column_major import ColumnMajor
from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource, whole_block
from logitkit.matrices.source import Matrix, bordered_sums, logits
from logitkit.responses.binary import Binary
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order, shared_sum, thread_pool
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.columns import Penalty
from logitkit.solvers.duality import gap_without_step
from logitkit.solvers.lasso.active_set import follow_path
from logitkit.solvers.lasso.working_set import pressure, strongest
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import Iterate, Solution

LONGEST_STRETCH = 34  # Alphas. More would share a read of X, but the shortlist would seldom last.
ANCHORS = 4  # The alphas of a stretch at which every column's gradient is found.
FEWEST_LISTED, LISTED_PER_MEMBER = 400, 4  # The columns on a shortlist.
MOST_COPIED = 2**21  # Values in a shortlist. More would leave the cache, and are worth threads.
PANEL = 2**20  # Values of X that one thread multiplies at a time.
CLEAR = 1 - 1e-6  # A bound on a column's pressure must be under this, which leaves room for its rounding.

Solve = Callable[[Objective, Point, Sequence[Iterate]], Solution]


class PathFit(NamedTuple):
    """A certified point of a path. Unlike a `Solution` it has no gradient, which most columns never need."""

    theta: np.ndarray
    converged: bool
    iterations: int

    @classmethod
    def of(cls, solution: Solution) -> PathFit:
        return cls(solution.theta, solution.converged, solution.iterations)


def compiled_path(
    unit: Objective, alphas: np.ndarray, start: Point, certificate: Certificate, max_iter: int, solve: Solve
) -> Iterator[PathFit]:
    """Fits for the first alphas: as many as suit this method, which may be none.

    `solve` examines any points found so far, and goes on from the start given unless one passes.
    """
    is_dense = isinstance(unit.source, MemorySource) and isinstance(unit.source.whole.X, Dense)
    if not is_dense or not isinstance(unit.likelihood, Binary) or unit.penalty.bounds:
        return
    theta, shares, outside = start.theta, pressure(unit, start.loss_gradient), _Outside(unit)
    while len(alphas) and (kept := _shortlist(unit, theta, shares)) is not None:
        some = np.array_split(alphas, -(-len(alphas) // LONGEST_STRETCH))[0]
        with thread_pool():  # Not across a yield: the caller's own work must have its threads.
            short = unit.restricted(kept)
            found, steps = follow_path(short, some, theta[:, kept], max_iter)
            if not len(found):
                return
            gave_up, some = len(found) < len(some), some[: len(found)]
            totals, gaps, residuals = _evaluate(short, some, found)
            count, shares = outside.check(kept, residuals / some[:, None])

        places = np.flatnonzero(kept)
        for at, alpha in enumerate(some[: max(count, 1)]):
            theta = np.zeros(unit.shape)
            theta[0, places] = found[at]
            if count and gaps[at] <= certificate.allowed_gap(totals[at]):
                yield PathFit(theta, True, steps[at])
                continue
            with thread_pool():
                point = (objective := unit.scaled(alpha)).at(theta)
                solution = solve(objective, point, [Iterate(point, 0.0, steps=steps[at])] if count else [])
            theta = solution.theta
            yield PathFit.of(solution)
        if gave_up:
            return
        alphas = alphas[max(count, 1) :]


def _shortlist(unit: Objective, theta: np.ndarray, shares: np.ndarray) -> np.ndarray | None:
    """The columns in use, and those nearest to joining them. None if they are too many to copy."""
    needed = theta.any(axis=0) | (unit.penalty.l1 == 0)
    count = min(FEWEST_LISTED + LISTED_PER_MEMBER * int(needed.sum()), len(needed))
    if unit.source.shape[0] * count > MOST_COPIED:
        return None
    return needed | strongest(np.where(needed, 0, shares), count)


def _evaluate(short: Objective, alphas: np.ndarray, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each alpha: the objective, its duality gap, and the rows' residuals.

    A column that is zero and within its L1 penalty adds nothing to the gap, so the shortlist's is the whole problem's.
    """
    X, outcome, *_ = whole_block(short.source)
    each = [short.likelihood.residuals(z[None], outcome) for z in logits(X, thetas, outcome)]
    losses, residuals = np.array([loss for loss, _ in each]), np.concatenate([own for _, own in each])
    l1, l2 = (np.outer(alphas, strength) for strength in short.penalty.strengths)
    totals = losses + (l1 * np.abs(thetas) + l2 / 2 * thetas**2).sum(axis=1)
    gradients = (bordered_sums(X, residuals) + l2 * thetas) * short.free
    gaps = gap_without_step(Penalty(l1[:, None], l2[:, None]), thetas[:, None], gradients[:, None], losses, totals)
    return totals, gaps, residuals


class _Outside:
    """Finds whether the columns outside a shortlist may stay at zero.

    With residuals r at the strength alpha, a column x may if |x·u| ≤ l1, where u = r/alpha. Along a path u turns
    slowly, so it is a weighted mean of its values at two anchors, plus a short vector e. Then |x·u| is at most its
    larger value at those anchors, plus |x|·|e|.
    """

    def __init__(self, unit: Objective) -> None:
        self._X, self._lengths = whole_block(unit.source).X, np.empty(0)
        self._scale = np.divide(1, unit.penalty.l1, out=np.zeros(len(unit.free)), where=unit.penalty.l1 * unit.free > 0)

    @np.errstate(all="ignore")  # What overflows counts as doubtful.
    def check(self, kept: np.ndarray, duals: np.ndarray) -> tuple[int, np.ndarray]:
        """From u at each alpha: how many come before one should join, and each column's pressure from there on."""
        X, scale, shares = self._X, self._scale[1:], np.zeros(len(kept))
        if kept.all():
            return len(duals), shares + 1
        if not len(self._lengths):
            self._lengths = np.sqrt(_products(X, np.ones((1, X.shape[0])), squared=True)[0])
        anchors = np.unique(np.linspace(0, len(duals) - 1, ANCHORS).round().astype(np.intp))
        at_anchors = np.abs(_products(X, duals[anchors])) * scale
        bounds = at_anchors.max(axis=0) + _largest_remainder(duals, anchors) * self._lengths * scale
        doubtful = np.flatnonzero(~(bounds < CLEAR) & ~kept[1:] & (scale > 0))

        def examine(panel: slice) -> np.ndarray:
            """The largest pressure at each alpha. Any column that should join goes on the next shortlist."""
            own = np.abs(X.columns(doubtful[panel]).transposed_times(duals)) * scale[doubtful[panel]]
            shares[1 + doubtful[panel]] = np.where(own > 1, own, 0).max(axis=0)
            return own.max(axis=1)

        panels = tiles(len(doubtful), X.shape[0], PANEL, 1) if len(doubtful) else []
        largest = np.max([np.zeros(len(duals)), *in_order(examine, panels)], axis=0)
        count = int(np.cumprod(largest <= 1).sum())
        shares[1:] = np.maximum(shares[1:], at_anchors[anchors >= count - 1].max(axis=0))
        return count, shares


def _largest_remainder(duals: np.ndarray, anchors: np.ndarray) -> float:
    """The longest e: the distance from any row of `duals` to the line segment between the anchors on either side."""
    lengths = [0.0]
    for first, last in pairwise(anchors):
        line, offsets = duals[last] - duals[first], duals[first:last] - duals[first]
        along = np.clip(offsets @ line / max(line @ line, 1e-300), 0, 1)
        lengths.append(np.linalg.norm(offsets - np.outer(along, line), axis=1).max())
    return float(np.max(lengths))


def _products(X: Matrix, values: np.ndarray, squared: bool = False) -> np.ndarray:
    """`Matrix.transposed_times` on threads. The rows are few, so those share the columns if that needs no copy."""
    n, p = X.shape
    if isinstance(X, ColumnMajor):
        panels = [X.columns(np.arange(p)[panel]) for panel in tiles(p, n, PANEL, 1)]
        return np.hstack(list(in_order(lambda panel: panel.transposed_times(values, squared), panels)))
    halves = [slice(n // 2), slice(n // 2, n)] if n * p > PANEL else [slice(n)]
    return shared_sum(lambda rows: X.rows(rows).transposed_times(values[:, rows], squared), halves)
