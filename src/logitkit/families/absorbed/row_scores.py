"""Sandwiches for an absorbed fit that was conditioned on its groups.

The conditional likelihood has one score for each group. But here the independent units are the rows or the clusters,
as in any other absorbed fit, so each row gets its share of its group's score.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.families.absorbed.cluster_sums import is_cut
from logitkit.families.conditional.loss import ConditionalHessian
from logitkit.families.within.loss import units
from logitkit.families.within.transformation import Within
from logitkit.sources.source import Source
from logitkit.variance.clusters import TwoWay
from logitkit.variance.estimators import Variance
from logitkit.variance.information import ClusterSums
from logitkit.variance.leverages import FITTED_EXACTLY
from logitkit.variance.survey import Surveyed
from logitkit.variance.totals import Members, sums_of_rows

LEAST_CHANCE = 1e-12  # It keeps a group whose outcomes are all but certain from dividing 0 by 0.


@dataclass(frozen=True, eq=False)
class RowScores:
    hessian: ConditionalHessian
    table: Within  # With one row for any number of trials or copies.
    origins: np.ndarray  # The row there of each of the likelihood's observations.
    sampling: bool
    design: Variance | None

    def influences(self, width: int) -> Source:
        """On the first `width` coefficients."""
        scores, _ = self._shares()
        return units(self.table, scores @ self.hessian.covariance[:, :width], self.table.outcome, self.table.order)

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if self.table.width > most_coordinates or not self._cut.any():
            if (sums := self.hessian.cluster_sums(most_coordinates)) is None:
                return None
            return sums._replace(scores=sums.scores - sums.information @ self._step_back(sums.scores))
        scores, root = self._shares()
        # A cut group's information can be shared out only roughly. That serves for the leverages, and the scores
        # are turned so that the exact inverse still multiplies them.
        scores = scores @ (self.hessian.covariance @ (root.T @ root))
        return sums_of_rows(root, root, scores, Members(self.table.clusters, self.table.outcome.weights()))

    @cached_property
    def _cut(self) -> np.ndarray:
        """For each row, whether its group lies in several of the independent units."""
        groups, clusters, design = self.table.factors.first, self.table.clusters, self.design
        if clusters is None or (isinstance(design, Surveyed) and design.strata is None):
            return np.ones(len(groups), bool)
        kinds = np.divmod(clusters, design.n_second) if isinstance(design, TwoWay) else [clusters]
        return np.all([is_cut(groups, each) for each in kinds], axis=0)

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, and a root of its information.

        A group's residuals add up to 0, so each is smaller than an independent one, by its row's leverage in the group.
        Where the group is cut, its parts are no longer added before they are squared, and that is made up for.
        """
        table, groups, weight = self.table, self.table.factors.first, self.table.outcome.weights()
        residual = np.bincount(self.origins, self.hessian.residuals())
        chance = (table.outcome.y + residual / weight).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        variance = weight * chance * (1 - chance)
        share = variance / table.factors.sums(variance)[groups]
        centred = table.X - table.factors.sums(table.X, share)[groups]
        leverage = share if self.sampling else share / table.given_weights  # Each copy of a row is a unit.
        widening = 1 / np.sqrt(np.maximum(1 - leverage, FITTED_EXACTLY))
        scores = centred * (residual * np.where(self._cut, widening, 1))[:, None]
        root = centred * (np.sqrt(variance) * widening)[:, None]
        return scores - root * (root @ self._step_back(residual[None] @ table.X))[:, None], root

    def _step_back(self, scores: np.ndarray) -> np.ndarray:
        """After a step that removes bias the scores no longer add up to 0, and each must lose its share of the sum."""
        return self.hessian.covariance @ scores.sum(axis=0)
