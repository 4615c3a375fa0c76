"""The covariance in a survey: from its strata and units, or from its replicate weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from logitkit.inference.variance.estimators import Covariance
from logitkit.inference.variance.information import EstimatingEquations, Refittable, Scores
from logitkit.inference.variance.totals import Totals, added_up, by_cluster
from logitkit.matrices.source import Block
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import Caution
from logitkit.runtime.threads import shared_sum

DEPENDENT_WEIGHTS = 1e-10  # An eigenvalue of the weights' correlations. R's survey package cuts their QR at its root.


@dataclass(frozen=True, eq=False)
class Surveyed:
    """By linearisation (Binder 1983), as in R's `survey::svyglm`.

    The meat sums, over the strata, (1 − f)·m/(m − 1) times the centred products of the score totals of the stratum's m
    units, where f is the share of its population that they are. Units with no row in the fit have totals of 0, and
    still count in m. A stratum's only unit is centred at the mean of all units, which is 0.
    """

    sizes: np.ndarray  # The units of each stratum.
    # Each unit's stratum, where the blocks' clusters are the units. With None, each row is a unit, and their clusters,
    # if they have any, are the strata.
    strata: np.ndarray | None
    fractions: np.ndarray | float = 0.0  # Each stratum's f.

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        if self.sizes.sum() < 2:
            return Covariance.none("These sandwich errors need more clusters than 1, and the data has 1.")
        meat, spare = self._of_rows(equations) if self.strata is None else self._of_units(equations, self.strata)
        return Covariance("survey", equations.sandwich(meat), df=residual_df(spare, equations))

    @cached_property
    def _factors(self) -> np.ndarray:
        """Of each stratum's products."""
        return (1 - self.fractions) * self.sizes.clip(1) / (self.sizes - 1).clip(1)

    @cached_property
    def _mean_shares(self) -> np.ndarray:
        """The part of each stratum's total that its units are centred at."""
        return (self.sizes > 1) / self.sizes.clip(1)

    def _of_units(self, equations: EstimatingEquations, strata: np.ndarray) -> tuple[np.ndarray, int]:
        """The meat, and the units less the strata among those that hold a row."""
        totals = equations.source.sum(partial(by_cluster, equations.scores()))
        held, own, counts = np.unique(strata[totals.clusters], return_inverse=True, return_counts=True)
        means, factors = added_up(totals.sums, own)[1] * self._mean_shares[held, None], self._factors[held]
        apart = (totals.sums - means[own]) * np.sqrt(factors)[own, None]
        return apart.T @ apart + means.T * ((self.sizes[held] - counts) * factors) @ means, len(own) - len(held)

    def _of_rows(self, equations: EstimatingEquations) -> tuple[np.ndarray, int]:
        meat, totals, n_rows = equations.source.sum(partial(self._row_sums, equations.scores()))
        if totals is None:  # One stratum's scores add up to 0.
            return meat, n_rows - 1
        centring = (self._factors * self._mean_shares)[totals.clusters]
        return meat - totals.sums.T * centring @ totals.sums, n_rows - len(totals.clusters)

    def _row_sums(self, scores: Scores, block: Block) -> tuple[np.ndarray, Totals | None, int]:
        weights, strata = block.outcome.weights(), block.clusters
        factors = np.full(len(weights), self._factors[0]) if strata is None else self._factors[strata]
        totals = None if strata is None else by_cluster(scores, block)
        with np.errstate(divide="ignore"):  # A stratum that was counted in full adds nothing.
            copies = 1 / factors
        return scores.outer_products(block, copies)[0], totals, int(np.count_nonzero(weights))


def residual_df(design_df: int, equations: EstimatingEquations) -> float:
    """Each parameter but the intercept costs one."""
    return float(max(design_df + 1 - equations.n_parameters, 0))


@dataclass(frozen=True, eq=False)
class Replicated:
    """The scaled squares of the replicates' estimates about the whole sample's.

    Equations that cannot be solved again get each replicate's first Newton step, which agrees to first order.
    """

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
        return int(np.count_nonzero(np.linalg.eigvalsh(gram / lengths / lengths[:, None]) > DEPENDENT_WEIGHTS))

    def _of_rows(self, rows: slice) -> np.ndarray:
        return np.array([each[rows] for each in self.weights])

    def _score_totals(self, scores: Scores, block: Block) -> np.ndarray:
        """What each replicate's weights add to the sum of the scores."""
        own = block.outcome.weights()
        changes = self._of_rows(block.span) / np.where(own > 0, own, 1) - 1
        return np.sum([changes[:, rows] @ values for rows, values in scores.by_row(block)], axis=0)

    def _diverged(self, count: int) -> str:
        return Caution(
            f"No finite estimate was reached in {count:,} of the {len(self.weights):,} replicates, as when a rare "
            "level loses all its events. Each counts with its first Newton step from the whole sample's estimate."
        )
