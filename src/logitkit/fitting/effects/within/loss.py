"""The loss with an effect for every level, and Newton's step for it.

With A the weighted least-squares fit of the columns on the indicators, and X̃ = X − D·A, the coefficients' own
Hessian is X̃ᵀWX̃ (Frisch, Waugh and Lovell; Stammann 2018). The effects' Hessian is never formed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from logitkit.fitting.effects.within.factors import LevelSpan, Projection
from logitkit.fitting.effects.within.transformation import Within
from logitkit.inference.separation import DOUBTFUL
from logitkit.matrices.source import Source
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import ABSENT
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Point
from logitkit.solvers.smooth.flat import Descent, approach

# Of the conjugate gradients. Far from the optimum a rough step does as well as an exact one.
ROUGH, EXACT = 3e-3, 1e-9
ONE_STEP_AWAY = 1e-12  # A promise, as a share of the loss.


class Rows(NamedTuple):
    """What a pass keeps for the Hessian."""

    residual: np.ndarray  # w·(p − y)
    variance: np.ndarray  # w·p·(1 − p)
    totals: np.ndarray  # Of the variances, by level.
    sums: np.ndarray  # DᵀWX, and then the gradient by the effects, so that one solve serves both.
    largest_logit: float


@dataclass(frozen=True, eq=False)
class AbsorbedLoss:
    within: Within
    tolerance: float = EXACT

    @property
    def source(self) -> Source:
        return self.within.source

    def null_theta(self) -> np.ndarray:
        """The first factor's levels have their own log odds, with half an event added to each side."""
        within, (y, _, offset, *_) = self.within, self.within.outcome
        weight, cut = within.outcome.weights(), within.factors.n_first
        events, totals = (within.factors.sums(values)[:cut] for values in (weight * y, weight))
        unit, theta = weight.min(), np.zeros(within.width + within.factors.n_levels)
        own = logit((events + unit / 2) / (totals + unit))
        if offset.size:
            own -= within.factors.sums(weight * offset)[:cut] / np.maximum(totals, unit)
        theta[: within.width], theta[within.width :][:cut] = within.thresholds.start(weight.sum()), own
        return theta

    def approach(self, start: np.ndarray | None = None) -> Descent:
        """The last step is not tried here, since `polish` begins by doing so."""
        start = self.null_theta() if start is None else start
        near = approach(replace(self, tolerance=ROUGH), start, share=ONE_STEP_AWAY)
        theta, _, gradient, inverse, *_ = near.point
        last = inverse.step(gradient) if near.converged and not inverse.ill_conditioned else 0
        return near._replace(point=near.point._replace(theta=theta + last))

    def evaluate(self, theta: np.ndarray) -> Point:
        return self.with_hessian(theta)

    def with_hessian(self, theta: np.ndarray) -> Point:
        within, factors, (coef, effects) = self.within, self.within.factors, np.split(theta, [self.within.width])
        residual, variance = np.empty((2, factors.n_rows))
        slopes, totals = np.zeros((2, factors.n_levels))
        sums = np.zeros((factors.n_levels, within.width))

        def on_span(span: LevelSpan) -> tuple[float, np.ndarray, list[float], tuple[np.ndarray, ...]]:
            X, outcome = within.X[span.rows], within.outcome.take(span.rows)
            z = X @ coef + outcome.offset if outcome.offset.size else X @ coef
            factors.add_effects(span, effects, z)
            loss, (residual[span.rows],) = Binary().residuals(z[None], outcome)
            variance[span.rows] = Binary().curvature(z[None], outcome).variance
            later = (
                factors.span_sums(span, residual[span.rows], ABSENT, slopes),
                factors.span_sums(span, variance[span.rows], ABSENT, totals),
                factors.span_sums(span, X, variance[span.rows], sums),
            )
            return loss, residual[span.rows] @ X, [z.max(), -z.min()], later

        cut = factors.n_first
        loss, of_columns, extremes, (slopes[cut:], totals[cut:], sums[cut:]) = factors.sum(on_span)
        of_gaps, by_gaps = within.thresholds.at(coef)
        loss, of_columns = loss + of_gaps, of_columns + by_gaps
        pull, of_loss = within.ridge @ coef, np.append(of_columns, slopes)
        rows = Rows(residual, variance, totals, np.column_stack([sums, slopes]), max(extremes))
        return Point(theta, loss + pull @ coef / 2, np.append(of_columns + pull, slopes), loss, of_loss, rows)

    def curvature(self, point: Point) -> AbsorbedHessian:
        return AbsorbedHessian(self.within, point.theta, point.extra, self.tolerance)

    def inverse(self, point: Point) -> AbsorbedHessian:
        return self.curvature(point)

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        within = self.within
        of_rows = float(np.abs(within.logits(step)).max(where=point.extra.variance > 0, initial=0))
        return max(of_rows, within.thresholds.largest_move(point.theta[: within.width], step[: within.width]))


class AbsorbedHessian:
    """`@` multiplies by its inverse."""

    def __init__(self, within: Within, theta: np.ndarray, rows: Rows, tolerance: float) -> None:
        self._within, self.theta, self.rows, self._tolerance = within, theta, rows, tolerance
        self._projection = Projection(within.factors, rows.variance, rows.totals)
        found, self.solved = self._projection.solve(rows.sums, np.append(within.squares, rows.totals.sum()), tolerance)
        self._means, self._of_gradient = np.ascontiguousarray(found[:, :-1]), found[:, -1:]

        def gram(span: LevelSpan) -> np.ndarray:
            scaled = self._residuals(span, np.sqrt(rows.variance[span.rows]))
            return scaled.T @ scaled

        self.of_gaps = within.thresholds.hessian(theta[: within.width])
        self._schur = Cholesky(within.factors.sum(gram) + self.of_gaps + within.ridge)

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        of_columns, of_levels = np.split(right.reshape(len(right), -1), [self._within.width])
        alone = self._of_gradient
        if not np.array_equal(of_levels, self.rows.sums[:, -1:]):
            alone, solved = self._projection.solve(of_levels, self.rows.totals.sum(), self._tolerance)
            self.solved &= solved
        coef = self._schur.solve(of_columns - self._means.T @ of_levels)
        return np.concatenate([coef, alone - self._means @ coef]).reshape(right.shape)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -(self @ gradient)

    @property
    def ill_conditioned(self) -> bool:
        """Conjugate gradients cannot vouch for a direction in which only rows of almost no variance curve."""
        return self.rows.largest_logit > -np.log(DOUBTFUL)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the coefficients."""
        return self._schur.solve(np.eye(self._within.width))

    def residuals(self) -> np.ndarray:
        """The slope of the whole loss by each row's logit, with its part in any gap."""
        outcome, thresholds = self._within.outcome, self._within.thresholds
        if not thresholds.finite.any():
            return self.rows.residual
        return self.rows.residual + outcome.weights() * thresholds.pushes(self.theta[: self._within.width], outcome.y)

    def centred(self, scale: np.ndarray) -> np.ndarray:
        """X̃, with each row times its `scale`."""
        within, found = self._within, np.empty(self._within.X.shape)

        def on_span(span: LevelSpan) -> None:
            within.factors.residuals(span, within.X[span.rows], self._means, scale[span.rows], found[span.rows])

        within.factors.sum(on_span)
        return found

    def centred_sum(self, values: np.ndarray) -> np.ndarray:
        """X̃ᵀ·values"""
        return values @ self._within.X - self._within.factors.sums(values) @ self._means

    def moving(self, step: np.ndarray) -> np.ndarray:
        """A step of the coefficients, and then of the effects that stay at their best beside it, to first order."""
        return np.append(step, -self._means @ step)

    def influences(self, solved: np.ndarray | None = None) -> Source:
        """Each row's score times the inverse: for the coefficients, or for functions whose gradients are `solved`."""
        within, residual = self._within, self.residuals()
        if solved is None:
            found = np.empty(within.X.shape)

            def on_span(span: LevelSpan) -> None:
                np.matmul(self._residuals(span, residual[span.rows]), self.covariance, out=found[span.rows])

            within.factors.sum(on_span)
        else:
            found = np.column_stack([within.logits(np.ascontiguousarray(theta)) * residual for theta in solved.T])
        return within.units(found)

    def _residuals(self, span: LevelSpan, scale: np.ndarray) -> np.ndarray:
        out = np.empty((len(scale), self._within.width))
        self._within.factors.residuals(span, self._within.X[span.rows], self._means, scale, out)
        return out
