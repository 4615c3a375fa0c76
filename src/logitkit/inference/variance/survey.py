"""The covariance under a survey's design, by linearisation (Binder 1983), as in R's `survey::svyglm`.

The meat sums, over the strata, (1 − f)·m/(m − 1) times the centred products of the score totals of the stratum's m
units, where f is the share of its population that they are. Units with no row in the fit have totals of 0, and
still count in m. A stratum's only unit is centred at the mean of all units, which is 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from logitkit.inference.variance.estimators import Covariance
from logitkit.inference.variance.information import EstimatingEquations, Scores
from logitkit.inference.variance.totals import Totals, added_up, by_cluster
from logitkit.matrices.source import Block


@dataclass(frozen=True, eq=False)
class Surveyed:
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
