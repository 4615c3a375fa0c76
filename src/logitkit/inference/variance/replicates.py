"""The covariance from a survey's replicate weights: the scaled squares of their estimates about the whole sample's.

Each replicate's estimate is found by L-BFGS from the whole sample's, whose information is nearly its own. All
replicates advance in the same pass, so a block of rows is read from memory once for them all. A replicate stops when
its step is a negligible part of the way that it has come.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from logitkit.inference.variance.estimators import Covariance
from logitkit.inference.variance.information import EstimatingEquations, Refittable, Scores
from logitkit.inference.variance.survey import residual_df
from logitkit.matrices.source import Block
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import Caution
from logitkit.runtime.threads import shared_sum
from logitkit.solvers.curvature.cholesky import Cholesky

LAST_STEP = 1e-7  # As a share of the way. It is still taken, so the error that is left is smaller again.
MOST_PASSES = 100
LONGEST_STEP = 3  # Times the first. A secant across a flat stretch would throw a replicate far past its estimate.
FLAT = 1e-5  # With less than this share of the whole sample's curvature, a replicate is on its way to infinity.
DEPENDENT = 1e-10  # An eigenvalue of the weights' correlations. R's survey package cuts their QR at its root.


@dataclass(frozen=True, eq=False)
class Replicated:
    """Equations that cannot be solved again get each replicate's first Newton step, which agrees to first order."""

    weights: Sequence[np.ndarray]  # Each replicate's, over the source's rows and times any trials.
    scales: np.ndarray

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        moves, notes = None, tuple[str, ...]()
        if isinstance(equations, Refittable) and equations.gradient_at(np.zeros(len(equations.inverse))):
            moves, n_diverged = self._refitted(equations, equations.gradient_at)
            notes = (self._diverged(n_diverged),) if n_diverged else ()
            matrix = moves.T * self.scales @ moves
        else:
            totals = equations.source.sum(partial(self._score_totals, equations.scores()))
            matrix = equations.sandwich(totals.T * self.scales @ totals)
        return Covariance("replicates", matrix, notes=notes, df=residual_df(self._rank - 1, equations))

    @cached_property
    def _rank(self) -> int:
        def products(rows: slice) -> np.ndarray:
            weights = self._of_rows(rows)
            return weights @ weights.T

        gram = shared_sum(products, tiles(len(self.weights[0]), len(self.weights)))
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        return int(np.count_nonzero(np.linalg.eigvalsh(gram / lengths / lengths[:, None]) > DEPENDENT))

    def _of_rows(self, rows: slice) -> np.ndarray:
        return np.array([each[rows] for each in self.weights])

    def _score_totals(self, scores: Scores, block: Block) -> np.ndarray:
        """What each replicate's weights add to the sum of the scores."""
        own = block.outcome.weights()
        changes = self._of_rows(slice(block.start, block.start + len(own))) / np.where(own > 0, own, 1) - 1
        return np.sum([changes[:, rows] @ values for rows, values in scores.by_row(block)], axis=0)

    def _refitted(self, equations: EstimatingEquations, gradient_at: Callable) -> tuple[np.ndarray, int]:
        """Each replicate's move from the whole sample's estimate, and the number that have no finite estimate."""
        factor = Cholesky(equations.inverse)
        root = np.tril(factor.lower) / factor.scale[:, None]

        def gradients(replicates: np.ndarray, moves: np.ndarray) -> np.ndarray:
            functions = [gradient_at(move) for move in moves @ root.T]

            def on_block(block: Block) -> np.ndarray:
                rows = slice(block.start, block.start + block.X.shape[0])
                outcomes = (block.outcome._replace(weight=self.weights[at][rows]) for at in replicates)
                blocks = (block._replace(outcome=outcome) for outcome in outcomes)
                return np.array([function(each) for function, each in zip(functions, blocks, strict=True)])

            return equations.source.sum(on_block) @ root

        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # A replicate that diverges is counted.
            moves, n_diverged = _minima(gradients, len(self.weights), len(root))
        return moves @ root.T, n_diverged

    def _diverged(self, count: int) -> str:
        return Caution(
            f"No finite estimate was reached in {count:,} of the {len(self.weights):,} replicates, as when a rare "
            "level loses all its events. Each counts with its first Newton step from the whole sample's estimate."
        )


def _minima(gradients: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int, size: int) -> tuple[np.ndarray, int]:
    """Of `count` losses whose Hessians are near I and whose minima are near 0. One without gets its first step."""
    active, moves, finite = np.arange(count), np.zeros((count, size)), np.zeros(count, bool)
    slopes = gradients(active, moves)
    first = steps = -slopes
    lengths, history = np.linalg.norm(first, axis=1), list[tuple[np.ndarray, np.ndarray]]()
    way = np.maximum(lengths, lengths.mean())  # A replicate may be the whole sample itself.
    for _ in range(MOST_PASSES):
        moves[active] += steps
        arrived = np.linalg.norm(steps, axis=1) <= LAST_STEP * way[active]
        finite[active[arrived]] = True
        if arrived.all():
            break
        later = slopes.copy()
        later[~arrived] = gradients(active[~arrived], moves[active[~arrived]])
        history.append((steps, later - slopes))
        going = _dots(*history[-1])[:, 0] > FLAT * _dots(steps, steps)[:, 0]
        active, slopes, history = active[going], later[going], [(s[going], y[going]) for s, y in history]
        steps = -_inverse_times(history, slopes)
        steps /= np.maximum(np.linalg.norm(steps, axis=1) / (LONGEST_STEP * way[active]), 1)[:, None]
    return np.where(finite[:, None], moves, first), int(np.count_nonzero(~finite))


def _inverse_times(history: list[tuple[np.ndarray, np.ndarray]], slopes: np.ndarray) -> np.ndarray:
    """The two loops of L-BFGS, for a row of each replicate. `history` has the steps and the changes of slope."""
    found, shares = slopes.copy(), []
    for step, change in reversed(history):
        shares.append(_dots(step, found) / _dots(step, change))
        found -= shares[-1] * change
    for (step, change), share in zip(history, reversed(shares), strict=True):
        found += (share - _dots(change, found) / _dots(step, change)) * step
    return found


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.sum(left * right, axis=1, keepdims=True)
