"""Absorbed effects without bias, for short groups whose outcome has thresholds.

No count of a group's classes says all about its effect. But cut each of two rows at a threshold: given that just one
lies above its cut, the chance that it is the first is logistic in the difference of their logits, and the effect is
gone. The estimate maximises the product of those chances over all pairs of a group's rows and all pairs of thresholds.
Equal thresholds give the estimator of Baetschmann, Staub and Winkelmann (2015), and unequal ones give the gaps too
(Muris 2017).

The comparisons share rows, so their product is a composite likelihood. Its curvature is no information, and only a
sandwich gives errors.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.absorbed.conditioned import ConditionedFitter, ConditionedLoss, sets_of_first_factor
from logitkit.fitting.effects.absorbed.sandwiches import RowScores
from logitkit.fitting.effects.conditional.fitter import SetBatch, batches_of
from logitkit.fitting.effects.within.maximum import Fit
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.inference.variance.information import ClusterSums, LinearInformation
from logitkit.inference.variance.leverages import FITTED_EXACTLY
from logitkit.runtime.compiling import kernel
from logitkit.runtime.elementary import exp_negative, log1p_unit
from logitkit.runtime.errors import InputError
from logitkit.runtime.simd import add_multiple
from logitkit.runtime.threads import in_order, shared_sum
from logitkit.solvers.columns import Columns
from logitkit.solvers.objective import Point
from logitkit.solvers.solution import Stopping

NO_GAP = 1e-9  # In log odds. A narrower gap is the rounding of a zero.


@dataclass(frozen=True, eq=False)
class PairwiseFitter(ConditionedFitter):
    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        self.require_clusters(columns)
        return super().maximise(columns, stopping, start)

    def minimised(self, within: Within) -> PairwiseLoss:
        """A group's pairs are weighted by 1 over its size, so that each row counts about alike in any group."""
        sets, levels = sets_of_first_factor(within)
        terms = sets.terms
        _, first = np.unique(np.asarray(terms.rows), return_index=True)  # A term of every row, separated or not.
        sizes = np.bincount(terms.groups[0].codes[first], terms.block.outcome.weights()[first])
        batches = batches_of(
            sets, _as_likelihood(np.array(self.response.classes.totals)) / sizes[np.unique(sets.factors.first)]
        )
        return PairwiseLoss(sets, batches, levels, sets, np.arange(len(sets.order)), self.sampling)

    def concluded(self, fit: Fit) -> Fit:
        gaps = fit.within.thresholds.gaps(fit.optimum.theta[: fit.within.width])
        if (gaps <= NO_GAP).any():
            label, name = self.response.classes.labels[gaps.argmin()], self.groups[0].name
            raise InputError(
                f'Class "{label}" occurs only in groups of "{name}" that have one row, so no comparison within a '
                "group shows how wide it is. Merge it with a neighbour."
            )
        return super().concluded(fit)

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        hessian = fit.optimum.hessian
        scores = PairScores(hessian, hessian.loss.table, hessian.loss.origins, self.sampling, self.variance)
        return fit.information(len(hessian.theta), partial(scores.influences, fit.within.width), scores.cluster_sums)

    def _notes(self, within: Within) -> Iterator[str]:
        yield (
            "The estimates maximise a composite likelihood, of the pairs of rows in each group of "
            f'"{within.groups[0].name}", so its effects bring no incidental-parameter bias. That likelihood needs '
            "sandwich errors and Wald's tests."
        )


def _as_likelihood(totals: np.ndarray) -> float:
    """The factor that gives it the likelihood's curvature at slopes and effects of 0, so a ridge keeps its scale."""
    shares = totals / totals.sum()
    below = shares.cumsum()[:-1]
    first_wins = np.outer(1 - below, below)
    return float((1 - np.sum(shares**3)) / 3 / np.sum(first_wins * first_wins.T / (first_wins + first_wins.T)))


class Compared(NamedTuple):
    """Sums over the comparisons of some sets. A term stands for its row at its own threshold, and at those beyond."""

    loss: float
    X: np.ndarray  # The terms' columns, without their thresholds.
    residual: np.ndarray  # Terms by thresholds: the loss's slope by that logit.
    variance: np.ndarray  # For each term, the curvature of all its comparisons.
    hessian: np.ndarray


@dataclass(frozen=True, eq=False)
class PairwiseLoss(ConditionedLoss):
    sampling: bool  # A weight does not repeat its row, so a row is never paired with a copy of itself.

    @property
    def n_observations(self) -> float:
        weights = self.within.outcome.weights()[self.within.table_places]
        return len(weights) if self.sampling else float(weights.sum())

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        moves, thresholds = self.within.X @ step, self.within.thresholds
        return float(np.ptp(moves) + 2 * np.abs(np.diff(thresholds.axes @ step)[thresholds.finite]).sum())

    def compared(self, batch: SetBatch, theta: np.ndarray, with_hessian: bool) -> Compared:
        within, axes = self.within, self.within.thresholds.axes
        outcome, own = within.outcome.take(batch.rows), within.thresholds.of_terms[batch.rows]
        X = within.X[batch.rows] - axes[own]
        z, weight = X @ theta + outcome.shift, outcome.weights()
        copies = np.zeros(len(z)) if self.sampling else (weight - 1).clip(0)
        # A term reaches outwards to the last threshold that no infinite gap parts from its own.
        runs = within.thresholds.runs
        reach = np.where(outcome.y > 0, np.searchsorted(runs, runs)[own], np.searchsorted(runs, runs, "right")[own] - 1)
        terms = np.array([within.table_rows[batch.rows], own, reach])
        (residual, across), between = np.zeros((2, len(z), len(axes))), np.zeros((len(axes), len(axes)))
        variance, partners = np.zeros(len(z)), np.zeros((len(z) * with_hessian, len(theta)))
        sums = residual, across, between, variance, partners
        loss = _compare_pairs(*batch[1:], terms, weight, copies, z, axes @ theta, X, *sums)
        if not with_hessian:
            return Compared(loss, X, residual, variance, partners)
        between += between.T
        of_thresholds = axes.T @ (np.diag(between.sum(axis=0)) - between) @ axes
        mixed = X.T @ (variance[:, None] * X - 2 * partners + 2 * across @ axes)
        return Compared(loss, X, residual, variance, mixed + of_thresholds)

    def sums(self, theta: np.ndarray, with_hessian: bool) -> tuple[float, np.ndarray, np.ndarray]:
        def on_batch(batch: SetBatch) -> tuple[float, np.ndarray, np.ndarray]:
            loss, X, residual, _, hessian = self.compared(batch, theta, with_hessian)
            gradient = residual.sum(axis=1) @ X + residual.sum(axis=0) @ self.within.thresholds.axes
            return loss, gradient, hessian if with_hessian else np.zeros(2 * [len(theta)])

        return shared_sum(on_batch, self.batches)


class PairScores(RowScores):
    def _of_whole_groups(self) -> ClusterSums:
        return self._of_shares()

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        table, loss, groups = self.table, self.hessian.loss, self.table.factors.first
        assert isinstance(loss, PairwiseLoss)
        each = in_order(lambda batch: loss.compared(batch, self.hessian.theta, False)[1:4], loss.batches)
        X, residual, variance = map(np.concatenate, zip(*each, strict=True))
        totals = table.factors.sums(variance)[groups]
        share = np.divide(variance, totals, out=np.zeros(len(totals)), where=totals > 0)
        means = table.factors.sums(table.X, share)[groups]
        scores = (X - means) * residual.sum(axis=1, keepdims=True) + residual @ table.thresholds.axes
        leverage = table.with_other_term(share) / (1 if self.sampling else table.given_weights)
        widening = 1 / np.sqrt(np.maximum(1 - leverage, FITTED_EXACTLY))
        return scores * np.where(self._cut, widening, 1)[:, None], (table.X - means) * np.sqrt(variance)[:, None]


@kernel
def _compare_pairs(
    starts: np.ndarray,
    events: np.ndarray,
    of_sets: np.ndarray,
    terms: np.ndarray,
    weight: np.ndarray,
    copies: np.ndarray,
    z: np.ndarray,
    intercepts: np.ndarray,
    X: np.ndarray,
    residual: np.ndarray,
    across: np.ndarray,
    between: np.ndarray,
    variance: np.ndarray,
    partners: np.ndarray,
) -> float:
    """The loss of comparing each of a set's first `events` terms, which lie above their thresholds, with the rest.

    terms (3, n) has each one's row, threshold and farthest threshold. A row meets itself only through its other copies
    (n,). The logits z (n,) lack the intercepts (thresholds,). It adds the slopes to residual (n, thresholds), and the
    curvatures: by a term's logit and an intercept to across (n, thresholds); by two intercepts to between; by a term's
    logit to variance (n,); and, if partners (n, k) has rows, times the lower term's row of X to the upper one's there.
    """
    total = 0.0
    for s in range(events.size):
        for high in range(starts[s], starts[s] + events[s]):
            for low in range(starts[s] + events[s], starts[s + 1]):
                pair = of_sets[s] * weight[high] * (copies[low] if terms[0, high] == terms[0, low] else weight[low])
                if pair == 0:
                    continue
                of_pair = 0.0
                for j in range(terms[2, high], terms[1, high] + 1):
                    for k in range(terms[1, low], terms[2, low] + 1):
                        margin = z[high] - z[low] + intercepts[j] - intercepts[k]
                        e = exp_negative(-abs(margin))
                        likelier = 1 / (1 + e)
                        slope, curvature = pair * likelier * (e if margin > 0 else 1.0), pair * e * likelier * likelier
                        total += pair * (log1p_unit(e) + max(-margin, 0.0))
                        residual[high, j] -= slope
                        residual[low, k] += slope
                        across[high, j] += curvature
                        across[high, k] -= curvature
                        across[low, j] -= curvature
                        across[low, k] += curvature
                        between[j, k] += curvature
                        of_pair += curvature
                variance[high] += of_pair
                variance[low] += of_pair
                if partners.shape[0]:
                    add_multiple(partners[high], of_pair, X[low])
    return total
