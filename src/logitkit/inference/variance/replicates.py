"""The covariance from a survey's replicate weights: the scaled squares of their estimates about the whole sample's."""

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

DEPENDENT = 1e-10  # An eigenvalue of the weights' correlations. R's survey package cuts their QR at its root.


@dataclass(frozen=True, eq=False)
class Replicated:
    """Equations that cannot be solved again get each replicate's first Newton step, which agrees to first order."""

    weights: Sequence[np.ndarray]  # Each replicate's, over the source's rows and times any trials.
    scales: np.ndarray
    refit: Callable[[Refittable, Sequence[np.ndarray]], tuple[np.ndarray, int]]  # As `refits.in_lockstep`.

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        notes = tuple[str, ...]()
        if isinstance(equations, Refittable) and equations.gradient_at(np.zeros(len(equations.inverse))):
            moves, n_diverged = self.refit(equations, self.weights)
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

    def _diverged(self, count: int) -> str:
        return Caution(
            f"No finite estimate was reached in {count:,} of the {len(self.weights):,} replicates, as when a rare "
            "level loses all its events. Each counts with its first Newton step from the whole sample's estimate."
        )
