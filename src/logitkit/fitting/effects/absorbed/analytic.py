"""Fernández-Val and Weidner's (2016) correction of the incidental-parameter bias, for long groups.

A level's effect is estimated with an error, of variance 1/W where W sums its rows' p·(1 − p). The logistic curve bends,
so those errors do not average out of the coefficients' score. Their share of it is known to first order, and one Newton
step takes it out. That step climbs the profile likelihood plus ½·Σ log W, which is the saddlepoint approximation to
the conditional likelihood, and which gives the likelihood ratios.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from logitkit.fitting.effects.absorbed.fitter import AbsorbedFitter
from logitkit.fitting.effects.absorbed.remaining_bias import BiasRemainsError, after_step, require_small, shrinkage
from logitkit.fitting.effects.within.identifying import overlaps
from logitkit.fitting.effects.within.loss import AbsorbedHessian, AbsorbedLoss
from logitkit.fitting.effects.within.maximum import Fit
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.inference.variance.information import LinearInformation
from logitkit.matrices.source import Source
from logitkit.solvers.columns import Columns
from logitkit.solvers.objective import Point
from logitkit.solvers.smooth.flat import FactoredHessian, Smooth, polish
from logitkit.solvers.solution import REFIT, Stopping


@dataclass(frozen=True, eq=False)
class AnalyticFitter(AbsorbedFitter):
    sampling: bool  # The weights do not count observations.
    shortness: float  # As `remaining_bias.shortness`.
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
        require_small(left, within, coef, covariance, self.sampling)
        note = "The coefficients have Fernández-Val and Weidner's correction for the incidental-parameter bias."
        return _moved(fit, step)._replace(notes=(note,))

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        """Of the approximate conditional likelihood. In the plain one's ratios, a null term's would be too large."""
        fit, _ = self._fit(self._within(columns), REFIT)
        if fit is None:
            return 0.0
        if fit.optimum.reached and fit.within.width:
            fit = _moved(fit, self._step(fit))
        totals = fit.optimum.hessian.rows.totals
        sums, signs = _free_levels(fit.within, totals)
        # The chance of a level's own count of events is about 1/√(2πW), and cannot pass 1.
        adjustment = signs @ np.log(np.maximum(2 * np.pi * (sums @ totals), 1)) / 2
        return fit.optimum.loss - float(adjustment) if fit.optimum.reached else nan

    def profiled(self, within: Within, theta: np.ndarray) -> tuple[Smooth, np.ndarray]:
        return TiltedLoss.at(AbsorbedLoss(within), theta), theta

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        """Each row's score loses its share of the bias, which would otherwise add up within a cluster."""
        hessian = copy(fit.optimum.hessian)
        hessian.rows = hessian.rows._replace(residual=hessian.rows.residual - self._residual_bias(fit))
        return super().informed(fit._replace(optimum=fit.optimum._replace(hessian=hessian)), n_effects)

    def bias_notes(self, within: Within, n_effects: int) -> Iterator[str]:
        return iter(())

    def _step(self, fit: Fit) -> np.ndarray:
        """From the plain coefficients to the corrected ones."""
        hessian = fit.optimum.hessian
        return hessian.covariance @ hessian.centred_sum(self._residual_bias(fit))

    def _residual_bias(self, fit: Fit) -> np.ndarray:
        """For each row: half the second derivative of its probability, times the variance of its effects' sum."""
        within, hessian = fit.within, fit.optimum.hessian
        outcome, variance, totals = within.outcome, hessian.rows.variance, hessian.rows.totals
        p = expit(within.logits(fit.optimum.theta) + (outcome.offset if outcome.offset.size else 0))
        sums, signs = _free_levels(within, totals)
        information = score_variance = sums @ totals
        if self.sampling:
            score_variance = sums @ within.factors.sums(within.given_weights * variance)
        effect_variance = np.divide(score_variance, information**2, out=np.zeros(len(signs)), where=information > 0)
        by_row = within.logits(np.append(np.zeros(within.width), (signs * effect_variance) @ sums))
        return variance * (1 - 2 * p) * by_row / 2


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
