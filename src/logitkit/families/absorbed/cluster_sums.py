"""Each cluster's score and information beside absorbed effects, from which CR2 finds its leverage.

A factor that is nested in the clusters drops out (Pustejovsky and Tipton 2018, theorem 2). One that crosses them takes
its own part of each cluster's residuals, so its indicators join the columns.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from logitkit.families.within.factors import Factors, sorting_order
from logitkit.families.within.identifying import independent, indicators
from logitkit.families.within.loss import AbsorbedHessian
from logitkit.families.within.projection import Projection
from logitkit.families.within.transformation import Within
from logitkit.likelihoods.likelihood import ABSENT
from logitkit.sources.groups import Membership
from logitkit.variance.information import ClusterSums
from logitkit.variance.leverages import FITTED_EXACTLY
from logitkit.variance.totals import Members, sums_of_rows

MOST_JOINED, MOST_VALUES = 100, 2**24  # Indicators, and rows times indicators. More would cost more than the fit.


def cluster_sums(within: Within, hessian: AbsorbedHessian, most_coordinates: int) -> ClusterSums | None:
    if within.width > most_coordinates:
        return None
    factors, clusters, (residual, variance, totals, *_) = within.factors, within.clusters, hessian.rows
    assert clusters is not None
    room = min(most_coordinates - within.width, MOST_JOINED, MOST_VALUES // factors.n_rows)
    nested, joined, leverage = [], [np.empty(0, np.intp)], np.zeros(factors.n_rows)
    for group, codes in reversed(list(zip(within.groups, factors.codes, strict=True))):  # The narrowest first.
        levels = np.flatnonzero(np.bincount(codes, variance))
        if not is_cut(codes, clusters).any():
            nested.insert(0, group)
        elif len(levels) <= room:
            joined.append(levels)
            room -= len(levels)
        else:  # Among so many levels, a row's own leverage on its effect stands in for its cluster's.
            leverage += np.divide(variance, totals[codes], out=np.zeros(len(codes)), where=variance > 0)
    columns = hessian.centred(ABSENT)
    if len(levels := np.concatenate(joined)):
        crossing = _without(nested, within, indicators(factors.codes, levels, factors.n_levels), variance)
        kept = independent(crossing * np.sqrt(variance)[:, None], totals[levels])
        columns = np.hstack([columns, crossing[:, kept]])
    residual = residual / np.sqrt(np.maximum(1 - leverage, FITTED_EXACTLY))
    root = columns * np.sqrt(variance)[:, None]
    return sums_of_rows(root, root, columns * residual[:, None], Members(clusters, within.outcome.weights()))


def is_cut(codes: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """For each row, whether its level lies in several clusters."""
    of_level = np.zeros(codes.max() + 1, clusters.dtype)
    of_level[codes] = clusters
    return np.bincount(codes, of_level[codes] != clusters)[codes] > 0


def _without(groups: Sequence[Membership], within: Within, X: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """X less its weighted fit on these factors' indicators, in place."""
    if groups:
        order = sorting_order(groups[0].codes[within.order], groups[0].n_levels)
        factors, own, weight = Factors(groups, within.order[order]), X[order], weight[order]
        means = Projection(factors, weight).solve(factors.sums(own, weight), weight @ own**2).effects
        factors.sum(lambda span: factors.residuals(span, own[span.rows], means, ABSENT, own[span.rows]))
        X[order] = own
    return X
