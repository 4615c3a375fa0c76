"""Fernández-Val and Weidner's (2016) correction of the incidental-parameter bias, for long groups.

A level's effect is estimated with an error, of variance 1/W where W sums its rows' p·(1 − p). The logistic curve bends,
so those errors do not average out of the coefficients' score. Their share of it is known to first order, and one Newton
step takes it out. That step climbs the profile likelihood plus ½·Σ log W, which is the saddlepoint approximation to
the conditional likelihood, and which gives the likelihood ratios.

With thresholds a row's curvature depends on its class, and so goes with the error of its effect. That adds a second
term (Hahn and Newey 2004).
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from logitkit.fitting.effects.absorbed.fitter import LONG_GROUP, AbsorbedFitter, CorrectedFitter
from logitkit.fitting.effects.absorbed.remaining_bias import BiasRemainsError, after_step, shrinkage
from logitkit.fitting.effects.within.identifying import overlaps
from logitkit.fitting.effects.within.loss import AbsorbedHessian, AbsorbedLoss
from logitkit.fitting.effects.within.maximum import Fit
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.inference.variance.information import LinearInformation
from logitkit.inference.variance.leverages import FITTED_EXACTLY
from logitkit.matrices.source import Source
from logitkit.solvers.columns import Columns
from logitkit.solvers.objective import Point
from logitkit.solvers.smooth.flat import FactoredHessian, Smooth, polish
from logitkit.solvers.solution import REFIT, Stopping


@dataclass(frozen=True, eq=False)
class AnalyticFitter(CorrectedFitter):
    shortness: float  # As `remaining_bias.shortness`.
    effects_share: float  # Free effects for each observation.
    # For coefficients so large that few rows stay in doubt, and the groups are short after all. It is slower.
    reserve: AbsorbedFitter | None

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        try:
            return super().maximise(columns, stopping, start)
        except BiasRemainsError:
            if self.reserve is None:
                raise
        return self.reserve.maximise(columns, stopping, start)

    def information(self, columns: Columns, parameters: Parameters) -> LinearInformation:
        found = self.maximise(columns, REFIT, None)[1].information
        assert isinstance(found, LinearInformation)
        return found

    def concluded(self, fit: Fit) -> Fit:
        within, plain = fit.within, fit.optimum
        if not (plain.reached and within.width):
            return fit
        coef, covariance = plain.theta[: within.width], plain.hessian.covariance
        step = self._step(fit)
        left = after_step(self.shortness, shrinkage(coef, step, covariance))
        self.require_small(left, within, coef, covariance)
        what = "coefficients and thresholds" if within.thresholds.finite.any() else "coefficients"
        note = f"The {what} have Fernández-Val and Weidner's correction for the incidental-parameter bias."
        return _moved(fit, step)._replace(notes=(note,))

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        """Of the approximate conditional likelihood. In the plain one's ratios, a null term's would be too large."""
        fit, _ = self._fit(self._within(columns), REFIT)
        if fit is None:
            return 0.0
        if fit.optimum.reached and fit.within.width:
            fit = _moved(fit, self._step(fit))
        if not fit.optimum.reached:
            return nan
        within, totals = fit.within, fit.optimum.hessian.rows.totals
        sums, signs = _free_levels(within, totals)
        # The chance of a level's own count of events is about 1/√(2πW), and cannot pass 1.
        loss = fit.optimum.loss - float(signs @ np.log(np.maximum(2 * np.pi * (sums @ totals), 1))) / 2
        if within.terms.n_thresholds < 2:
            return loss
        # The gaps act as a scale that is estimated. As in a linear model, ratios are then too large by n/(n − effects).
        return loss * (1 - self.effects_share)

    def profiled(self, within: Within, theta: np.ndarray) -> tuple[Smooth, np.ndarray]:
        return TiltedLoss.at(AbsorbedLoss(within), theta), theta

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        """Each row's score loses its share of the bias, which would otherwise add up within a cluster."""
        hessian = copy(fit.optimum.hessian)
        hessian.rows = hessian.rows._replace(residual=hessian.rows.residual - self._residual_bias(fit))
        return super().informed(fit._replace(optimum=fit.optimum._replace(hessian=hessian)), n_effects)

    def _step(self, fit: Fit) -> np.ndarray:
        """From the plain coefficients to the corrected ones."""
        hessian = fit.optimum.hessian
        return hessian.covariance @ hessian.centred_sum(self._residual_bias(fit))

    def _residual_bias(self, fit: Fit) -> np.ndarray:
        """For each row: half the second derivative of its probability, times the variance of its effects' sum.

        With thresholds, less the covariance of that sum with the row's curvature.
        """
        within, hessian = fit.within, fit.optimum.hessian
        variance, z = hessian.rows.variance, within.fitted_logits(fit.optimum.theta)
        sums, signs = _free_levels(within, hessian.rows.totals)
        information, score_variance = sums @ hessian.rows.totals, sums @ self._score_variances(fit)

        def by_row(of_levels: np.ndarray) -> np.ndarray:
            return within.logits(np.append(np.zeros(within.width), (signs * of_levels) @ sums))

        bias = variance * (1 - 2 * expit(z)) * by_row(_ratio(score_variance, information**2)) / 2
        if within.thresholds.finite.any():
            gaps, own = within.thresholds.gaps(fit.optimum.theta[: within.width]), within.thresholds.of_terms
            # The chances of lying beyond the two classes that have this term: below them, less above them.
            skew = expit(-z - gaps[own]) - expit(z - gaps[own + 1])
            bias += variance * skew * by_row(_ratio(1, information)) * (within.given_weights if self.sampling else 1)
        return bias

    def _score_variances(self, fit: Fit) -> np.ndarray:
        """Of each level's effect."""
        within, rows = fit.within, fit.optimum.hessian.rows
        return within.factors.sums(within.given_weights * rows.variance) if self.sampling else rows.totals


@dataclass(frozen=True, eq=False)
class QuasiFitter(AnalyticFitter):
    """For a loss that is right only in its mean. The scores' variances are then estimated from the residuals.

    Its `shortness` has been multiplied by `remaining_bias.dispersion`.
    """

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        # A short group's effect takes up so much of each row's residual that HC0 errors would be too small.
        if self.effects_share > 1 / LONG_GROUP:
            self.require_clusters(columns)
        return super().maximise(columns, stopping, start)

    def _score_variances(self, fit: Fit) -> np.ndarray:
        within, rows = fit.within, fit.optimum.hessian.rows
        copies = 1 if self.sampling else within.outcome.weights()
        leverage = _ratio(rows.variance, rows.totals[within.factors.first]) / np.maximum(copies, 1)
        return within.factors.sums(rows.residual**2 / copies / np.maximum(1 - leverage, FITTED_EXACTLY))


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    """0 for a level without rows."""
    return np.divide(above, below, out=np.zeros(len(below)), where=below > 0)


def _free_levels(within: Within, totals: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """A matrix that sums over each level and then over each connected set of them, and the sign of each sum.

    Two factors share one effect in each of their sets, so it is counted against them. A factor in which another is
    nested then adds nothing, as it should.
    """
    factors = within.factors
    blocks = [sparse.eye_array(factors.n_levels, format="csr")]
    for overlap in overlaps(factors.codes, factors.ends, totals > 0):
        sets = np.unique(overlap.sets[overlap.levels], return_inverse=True)[1]
        entries = np.ones(len(sets)), (sets, overlap.levels)
        blocks.append(sparse.csr_array(entries, shape=(overlap.n_sets, factors.n_levels)))
    sums = sparse.csr_array(sparse.vstack(blocks))
    return sums, np.where(np.arange(sums.shape[0]) < factors.n_levels, 1.0, -1.0)


def _moved(fit: Fit, step: np.ndarray) -> Fit:
    """With the coefficients moved, and the effects and the Hessian found again beside them."""
    within, plain = fit.within, fit.optimum
    if not np.isfinite(within.thresholds.at(plain.theta[: within.width] + step)[0]):  # Two thresholds would cross.
        return fit._replace(optimum=plain._replace(reached=False))
    coef, start = np.split(plain.theta + plain.hessian.moving(step), [within.width])
    of_effects = AbsorbedLoss(within.holding(coef))
    found = polish(of_effects, of_effects.approach(start).point.theta, REFIT, known_finite=True)
    theta, whole = np.append(coef, found.theta), AbsorbedLoss(within)
    point = whole.with_hessian(theta)
    hessian: AbsorbedHessian = whole.curvature(point)
    return fit._replace(optimum=plain._replace(theta=theta, loss=point.loss, hessian=hessian, reached=found.reached))


# The loss to profile where a bias was removed by a step from the minimum.


@dataclass(frozen=True, eq=False)
class TiltedLoss:
    """With the bias of the score taken as constant, so that the minimum is the corrected estimate."""

    loss: Smooth
    estimate: np.ndarray
    tilt: np.ndarray

    @classmethod
    def at(cls, loss: Smooth, estimate: np.ndarray) -> TiltedLoss:
        return cls(loss, estimate, loss.evaluate(estimate).gradient)

    @property
    def source(self) -> Source:
        return self.loss.source

    def evaluate(self, theta: np.ndarray) -> Point:
        return self._tilted(self.loss.evaluate(theta))

    def with_hessian(self, theta: np.ndarray) -> Point:
        return self._tilted(self.loss.with_hessian(theta))

    def curvature(self, point: Point) -> FactoredHessian:
        return self.loss.curvature(point)

    def inverse(self, point: Point) -> Any:
        return self.loss.inverse(point)

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        return self.loss.largest_move(point, step)

    def _tilted(self, point: Point) -> Point:
        value = point.value - self.tilt @ (point.theta - self.estimate)
        return point._replace(value=value, gradient=point.gradient - self.tilt)
