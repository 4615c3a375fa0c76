"""A two-class path on dense rows, with no interpreter between the alphas of a stretch.

`active_set` solves a stretch on a shortlist of the columns. One matrix product then finds every column's gradient at
every alpha, and from those the duality gaps. A point that its gap does not prove goes on to the usual solvers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource, whole_block
from logitkit.matrices.source import logits
from logitkit.responses.binary import Binary
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order
from logitkit.solvers.certificate import VALUE_ROUNDING, Certificate
from logitkit.solvers.duality import gaps_without_step
from logitkit.solvers.lasso.active_set import follow_path
from logitkit.solvers.lasso.working_set import pressure, strongest
from logitkit.solvers.objective import Objective, Point, require_finite
from logitkit.solvers.solution import Iterate, Solution

LONGEST_STRETCH = 34  # Alphas. More would share a read of X, but the shortlist would seldom last.
FEWEST_LISTED, LISTED_PER_MEMBER = 400, 4  # The columns on a shortlist.
MOST_COPIED = 2**21  # Values in a shortlist. More would leave the cache, and are worth threads.
PANEL = 2**18  # Values of X that one thread multiplies at a time.


class CompiledStretches:
    def __init__(
        self,
        unit: Objective,
        certificate: Certificate,
        max_iter: int,
        solve: Callable[[Objective, Point, Sequence[Iterate]], Solution],
    ) -> None:
        """`solve` examines the points found so far, and goes on from the start given unless one passes."""
        self._unit, self._certificate, self._max_iter, self._solve = unit, certificate, max_iter, solve
        is_dense = isinstance(unit.source, MemorySource) and isinstance(unit.source.whole.X, Dense)
        self._suits = is_dense and isinstance(unit.likelihood, Binary) and not unit.penalty.bounds
        self._foreseen: np.ndarray | float = 0.0  # Each column's largest pressure beyond where the last stretch failed.

    def stretch(self, alphas: Sequence[float], now: Point) -> list[Solution]:
        """Solutions for the first alphas. There are none if the problem does not suit, or no longer does."""
        if not self._suits or (kept := self._shortlist(now)) is None:
            return []
        unit, some = self._unit, np.array_split(np.array(alphas, float), -(-len(alphas) // LONGEST_STRETCH))[0]
        short = unit.restricted(kept)
        found, steps = follow_path(short, some, now.theta[:, kept], self._max_iter)
        self._suits, some = len(found) == len(some), some[: len(found)]
        if not len(found):
            return []

        outside = np.divide(1, unit.penalty.l1, out=np.zeros(len(kept)), where=unit.free & ~kept)
        losses, gradients, pulls = _evaluate(unit, short, found, outside)
        count = int(np.cumprod(pulls <= some).sum())  # Of the alphas before a column outside should have joined.
        self._foreseen = (np.abs(gradients[count:]) / some[count:, None]).max(axis=0, initial=0) * outside
        totals, gaps = gaps_without_step(short.penalty, some, found, losses, gradients[:, kept] * short.free)
        thetas = np.zeros((max(count, 1), len(kept)))
        thetas[:, kept] = found[: len(thetas)]

        solutions, is_plain = [], unit.free.all() and not unit.penalty.l2.any()
        for at, (theta, gradient) in enumerate(zip(thetas[:, None], gradients[:, None], strict=False)):
            point = Point(theta, losses[at], gradient, losses[at], gradient)
            point = point if is_plain else unit.scaled(some[at]).revisit(point)
            if count and gaps[at] <= self._certificate.allowed_gap(totals[at]):
                solutions.append(Solution(point, True, max(gaps[at], VALUE_ROUNDING * totals[at]), steps[at]))
            else:
                near = [Iterate(point, 0.0, steps=steps[at])] if count else []
                solutions.append(self._solve(unit.scaled(some[at]), require_finite(point), near))
        return solutions

    def _shortlist(self, now: Point) -> np.ndarray | None:
        """The columns in use, and those nearest to joining them. None if they are too many to copy."""
        needed = now.theta.any(axis=0) | (self._unit.penalty.l1 == 0)
        count = min(FEWEST_LISTED + LISTED_PER_MEMBER * int(needed.sum()), len(needed))
        if self._unit.source.shape[0] * count > MOST_COPIED:
            return None
        shares = np.where(needed, 0, pressure(self._unit, now.loss_gradient))
        return needed | strongest(np.maximum(shares / (shares.max() or 1), self._foreseen), count)


def _evaluate(
    unit: Objective, short: Objective, thetas: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the shortlist's thetas: the loss, its gradient in all columns, and the largest of |gradient|·scale.

    The rows are few, so the threads share the columns.
    """
    X, outcome, *_ = whole_block(unit.source)
    every = logits(whole_block(short.source).X, thetas, outcome)
    losses, each = zip(*(unit.likelihood.residuals(z[None], outcome) for z in every), strict=True)
    residuals, gradients = np.concatenate(each), np.empty((len(thetas), unit.shape[1]))
    gradients[:, 0], places = residuals.sum(axis=1), np.arange(X.shape[1])

    def fill(panel: slice) -> np.ndarray:
        own = np.matmul(residuals, X.columns(places[panel]).to_array(), out=gradients[:, 1:][:, panel])
        return (np.abs(own) * scale[1:][panel]).max(axis=1)

    with np.errstate(all="ignore"):
        pulls = list(in_order(fill, tiles(X.shape[1], X.shape[0], PANEL, 1)))
    return np.array(losses), gradients, np.max(pulls, axis=0)
