"""The conditional fit beside later factors of so many levels that their effects bring a bias of their own.

One Newton step removes it to first order, as in `analytic`. It climbs the conditional likelihood's profile plus half
the log determinant of those effects' information (Barndorff-Nielsen 1983).
"""

from __future__ import annotations

from dataclasses import dataclass
from math import nan

import numpy as np

from logitkit.fitting.effects.absorbed.analytic import TiltedLoss
from logitkit.fitting.effects.absorbed.conditioned import ConditionedFitter, ConditionedLoss
from logitkit.fitting.effects.absorbed.remaining_bias import after_step, shrinkage
from logitkit.fitting.effects.within.maximum import Fit
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Parameters
from logitkit.solvers.columns import Columns
from logitkit.solvers.smooth.flat import Smooth, descend, loss_surface
from logitkit.solvers.solution import REFIT

PROBE = 1e-4  # In standard errors. The log determinant is straight over so short a way, and moves far beyond rounding.


@dataclass(frozen=True, eq=False)
class AdjustedFitter(ConditionedFitter):
    shortness: float  # Of the later factors, as `remaining_bias.shortness`.

    def without_later_bias(self, fit: Fit) -> Fit:
        step, own = self._step(fit), slice(fit.within.width)
        coef, covariance = fit.optimum.theta[own], fit.optimum.hessian.covariance[own, own]
        left = after_step(self.shortness, shrinkage(coef, step[own], covariance))
        self.require_small(left, fit.within, coef, covariance)
        return _moved(fit, step)._replace(
            notes=("The bias from the other absorbed effects is removed to first order.",)
        )

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        fit, _ = self._fit(self._within(columns), REFIT)
        if fit is None:
            return 0.0
        found = (_moved(fit, self._step(fit)) if fit.optimum.reached and fit.within.width else fit).optimum
        return found.loss - _adjustment(found.hessian.loss, found.theta) if found.reached else nan

    def profiled(self, within: Within, theta: np.ndarray) -> tuple[Smooth, np.ndarray]:
        loss, estimate = super().profiled(within, theta)
        return TiltedLoss.at(loss, estimate), estimate

    def _step(self, fit: Fit) -> np.ndarray:
        found, width = fit.optimum, fit.within.width
        loss, covariance = found.hessian.loss, found.hessian.covariance
        # Along these directions the later effects stay at their best, and the coefficients' errors are independent.
        directions = np.linalg.solve(np.linalg.cholesky(covariance[:width, :width]), covariance[:width])
        level = _adjustment(loss, found.theta)
        slopes = [(_adjustment(loss, found.theta + PROBE * each) - level) / PROBE for each in directions]
        # The likelihood takes sampling weights for counts, and so the effects for better known than they are.
        return (fit.within.usual_weight if self.sampling else 1.0) * (slopes @ directions)


def _moved(fit: Fit, step: np.ndarray) -> Fit:
    """With the coefficients moved, and the later effects and the Hessian found again beside them."""
    found, loss = fit.optimum, fit.optimum.hessian.loss
    surface = loss_surface(loss)
    if not np.isfinite((start := surface(found.theta + step)).value):
        return fit._replace(optimum=found._replace(reached=False))
    refit = descend(surface, start, np.eye(len(step), fit.within.width))
    point = loss.with_hessian(refit.point.theta)
    found = found._replace(theta=point.theta, loss=point.loss, hessian=loss.curvature(point), reached=refit.converged)
    return fit._replace(optimum=found)


def _adjustment(loss: ConditionedLoss, theta: np.ndarray) -> float:
    """Minus the log of the chance of the later levels' own counts of events, by the saddlepoint approximation."""
    later = slice(len(theta) - len(loss.levels), None)
    return float(np.linalg.slogdet(2 * np.pi * loss.with_hessian(theta).extra[later, later]).logabsdet) / 2
