"""The scores and leverages of rows and clusters beside absorbed effects.

A factor that is nested in the clusters drops out (Pustejovsky and Tipton 2018, theorem 2). One that crosses them takes
its own part of each cluster's residuals, so its indicators join the columns.

The conditional likelihood has one score for each group. But here the independent units are the rows or the clusters,
as in any other absorbed fit, so each row gets its share of its group's score.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.fitting.effects.conditional.fitter import ConditionalHessian
from logitkit.fitting.effects.within.factors import Factors, LevelSpan, sorting_order
from logitkit.fitting.effects.within.identifying import independent, indicators
from logitkit.fitting.effects.within.loss import AbsorbedHessian
from logitkit.fitting.effects.within.projection import Projection
from logitkit.fitting.effects.within.transformation import Within
from logitkit.inference.variance.clusters import TwoWay
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.information import ClusterSums
from logitkit.inference.variance.leverages import FITTED_EXACTLY
from logitkit.inference.variance.survey import Surveyed
from logitkit.inference.variance.totals import Members, added_up, sums_of_rows
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Membership, Source
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.threads import in_order

# Indicators, and rows times indicators. More would cost more than the fit.
MOST_JOINED, MOST_JOINED_VALUES = 100, 2**24
LEAST_CHANCE = 1e-12  # It keeps a group whose outcomes are all but certain from dividing 0 by 0.


def cluster_influences(within: Within, hessian: AbsorbedHessian) -> Source:
    """For a sandwich that needs only the clusters' totals. Each span adds up its own rows, which are never all held."""
    clusters, residual = within.clusters, hessian.residuals()
    assert clusters is not None

    def on_span(span: LevelSpan) -> tuple[np.ndarray, np.ndarray]:
        return added_up(hessian.centred(span, residual, np.empty(within.X[span.rows].shape)), clusters[span.rows])

    met, scores = map(np.concatenate, zip(*in_order(on_span, within.factors.spans), strict=True))
    totals = Block(from_array(scores @ hessian.covariance), Outcome(np.ones(len(met))), 0, met)
    return MemorySource(totals, np.zeros(within.width))


def cluster_sums(within: Within, hessian: AbsorbedHessian, most_coordinates: int) -> ClusterSums | None:
    if within.width > most_coordinates:
        return None
    factors, clusters, (_, variance, totals, *_) = within.factors, within.clusters, hessian.rows
    assert clusters is not None
    room = min(most_coordinates - within.width, MOST_JOINED, MOST_JOINED_VALUES // factors.n_rows)
    nested, joined, leverage = list[Membership](), [np.empty(0, np.intp)], np.zeros(factors.n_rows)
    for group, codes in reversed(list(zip(within.groups, factors.codes, strict=True))):  # The narrowest first.
        levels = np.flatnonzero(np.bincount(codes, variance))
        if not is_cut(codes, clusters).any():
            nested.insert(0, group)
        elif len(levels) <= room:
            joined.append(levels)
            room -= len(levels)
        else:  # Among so many levels, a row's own leverage on its effect stands in for its cluster's.
            leverage += np.divide(variance, totals[codes], out=np.zeros(len(codes)), where=variance > 0)
    columns = np.empty(within.X.shape)
    list(in_order(lambda span: hessian.centred(span, ABSENT, columns[span.rows]), factors.spans))
    if len(levels := np.concatenate(joined)):
        crossing = _without(nested, within.order, indicators(factors.codes, levels, factors.n_levels), variance)
        kept = independent(crossing * np.sqrt(variance)[:, None], totals[levels])
        columns = np.hstack([columns, crossing[:, kept]])
    residual = hessian.residuals() / np.sqrt(np.maximum(1 - within.with_other_term(leverage), FITTED_EXACTLY))
    root, members = columns * np.sqrt(variance)[:, None], Members(clusters, within.outcome.weights())
    sums = sums_of_rows(root, root, columns * residual[:, None], members)
    if not within.thresholds.finite.any():
        return sums
    observed = root.T @ root
    observed[: within.width, : within.width] += hessian.of_gaps
    expected = _expected_information(within, hessian.theta, columns, nested)
    # That gives only the leverages. Its inverse takes these scores to the observed influences.
    return ClusterSums(sums.clusters, np.linalg.solve(observed, sums.scores.T).T @ expected.sum(axis=0), expected)


def _expected_information(
    within: Within, theta: np.ndarray, columns: np.ndarray, nested: Sequence[Membership]
) -> np.ndarray:
    """For each cluster, beside the `nested` factors' effects, in a model with thresholds.

    The observed information would give all of a rare class's curvature to the cluster that happens to hold it.
    """
    assert within.clusters is not None
    places, thresholds = within.table_places, within.thresholds.widened(columns.shape[1] - within.width)
    own, axes, gaps = thresholds.of_terms[places], thresholds.axes, within.thresholds.gaps(theta[: within.width])
    chances, curvatures = within.expected(theta)

    # A row's curvature is that at the mean of its thresholds, plus that of their spread about it.
    variance = np.maximum(curvatures.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    at_mean = columns[places] - axes[own] + curvatures / variance @ axes
    root = _without(nested, within.order[places], at_mean, variance[:, 0]) * np.sqrt(variance)
    members, shared = Members(within.clusters[places], within.outcome.weights()[places]), curvatures / np.sqrt(variance)
    of_rows, spread = sums_of_rows(root, root, root, members), sums_of_rows(shared, -shared, curvatures, members)
    with np.errstate(over="ignore"):
        of_gaps = added_up(chances, within.clusters[places])[1] / (2 * np.sinh(gaps / 2)) ** 2
    steps = np.diff(axes, axis=0)
    of_thresholds = axes.T @ (spread.information @ axes + spread.scores[:, :, None] * axes)
    return of_rows.information + of_thresholds + steps.T @ (of_gaps[:, 1:-1, None] * steps)


def is_cut(codes: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """For each row, whether its level lies in several clusters."""
    of_level = np.zeros(codes.max() + 1, clusters.dtype)
    of_level[codes] = clusters
    return np.bincount(codes, of_level[codes] != clusters)[codes] > 0


def _without(groups: Sequence[Membership], rows: np.ndarray, X: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """X, which has these rows, less its weighted fit on the factors' indicators, in place."""
    if groups:
        order = sorting_order(groups[0].codes[rows], groups[0].n_levels)
        factors, own, weight = Factors(groups, rows[order]), X[order], weight[order]
        means = Projection(factors, weight).solve(factors.sums(own, weight), weight @ own**2).effects
        factors.sum(lambda span: factors.residuals(span, own[span.rows], means, ABSENT, own[span.rows]))
        X[order] = own
    return X


# Sandwiches for an absorbed fit that was conditioned on its groups.


@dataclass(frozen=True, eq=False)
class RowScores:
    hessian: ConditionalHessian
    table: Within  # With one row for any number of trials or copies.
    origins: np.ndarray  # The row there of each of the likelihood's observations.
    sampling: bool
    variance: Variance | None  # As `FitterSetup.variance`.

    def influences(self, width: int) -> Source:
        """On the first `width` coefficients."""
        scores, _ = self._shares()
        return self.table.units(scores @ self.hessian.covariance[:, :width])

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if self.table.width > most_coordinates:
            return None
        return self._of_shares() if self._cut.any() else self._of_whole_groups()

    def _of_whole_groups(self) -> ClusterSums:
        sums = self.hessian.cluster_sums(self.table.width)
        assert sums is not None
        return sums._replace(scores=sums.scores - sums.information @ self._step_back(sums.scores))

    def _of_shares(self) -> ClusterSums:
        """A group's information can be shared out only roughly, which serves for the leverages.

        The scores are turned so that the exact inverse still multiplies them.
        """
        scores, root = self._shares()
        scores = scores @ (self.hessian.covariance @ (root.T @ root))
        return sums_of_rows(root, root, scores, Members(self.table.clusters, self.table.outcome.weights()))

    @cached_property
    def _cut(self) -> np.ndarray:
        """For each row, whether its group lies in several of the independent units."""
        groups, clusters, variance = self.table.factors.first, self.table.clusters, self.variance
        if clusters is None or (isinstance(variance, Surveyed) and variance.strata is None):
            return np.ones(len(groups), bool)
        kinds = np.divmod(clusters, variance.n_second) if isinstance(variance, TwoWay) else [clusters]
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
