"""The loss with an effect for every level, and Newton's step for it.

With A the weighted least-squares fit of the columns on the indicators, and X̃ = X − D·A, the coefficients' own
Hessian is X̃ᵀWX̃ (Frisch, Waugh and Lovell; Stammann 2018). The effects' Hessian is never formed. The first factor's
means leave X in the pass that finds the loss, and the later factors' small share then leaves its Gram matrix.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from logitkit.fitting.effects.within.factors import LevelSpan
from logitkit.fitting.effects.within.projection import LEAST_RESIDUAL, Projection, add_to_row, table, times
from logitkit.fitting.effects.within.transformation import Within
from logitkit.inference.separation import DOUBTFUL
from logitkit.matrices.source import Source
from logitkit.responses.binary import loss_and_residual, variance_at
from logitkit.runtime.compiling import kernel
from logitkit.runtime.simd import LANES, padded, read_lanes, write_lanes, zeros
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
    slopes: np.ndarray  # Of the residuals, by level.
    means: np.ndarray  # A table of X's, by the first factor's levels. C is X less these.
    gram: np.ndarray  # CᵀWC
    sums: np.ndarray  # By the later levels: of WC, and then of the residuals less their first level's share.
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
        weight, factors, cut = within.outcome.weights(), within.factors, within.factors.n_first
        events = factors.sums(weight * y if within.outcome.weight.size else y)[:cut]
        totals = (factors.sums(weight) if within.outcome.weight.size else factors.sizes)[:cut]
        unit, theta = weight.min(), np.zeros(within.width + factors.n_levels)
        own = logit((events + unit / 2) / (totals + unit))
        if offset.size:
            own -= factors.sums(weight * offset)[:cut] / np.maximum(totals, unit)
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
        within, factors, theta = self.within, self.within.factors, np.ascontiguousarray(theta)
        width, cut = within.width, factors.n_first
        residual, variance = np.empty((2, factors.n_rows))
        means, scalars = table(cut, width + 1), np.zeros((factors.n_levels, 3))

        def on_span(span: LevelSpan) -> tuple[float, list[float], tuple[np.ndarray, ...]]:
            X, outcome = within.X[span.rows], within.outcome.take(span.rows)
            factors.logits(span, X, theta, z := np.empty(len(X)))
            if outcome.offset.size:
                z += outcome.offset
            loss = _differentiate(z, outcome.y, outcome.weight, r := residual[span.rows], w := variance[span.rows])
            of_later = table(factors.n_levels - cut + 1, width or 1), np.zeros(scalars[cut:].shape)
            out = table(LANES, LANES) if width <= LANES else np.empty((len(X), padded(width)))
            _centre(span.starts, span.later, X, r, w, (means[span.levels], scalars[span.levels]), of_later, out)
            return loss, [z.max(), -z.min()], (out if width <= LANES else out.T @ out, *of_later)

        loss, extremes, (gram, of_later, scalars[cut:]) = factors.sum(on_span)
        totals, slopes, left = scalars.T.copy()
        sums = np.column_stack([of_later[:-1, :width], left[cut:]])
        rows = Rows(residual, variance, totals, slopes, means, gram[:width, :width], sums, max(extremes))

        of_gaps, by_gaps = within.thresholds.at(coef := theta[:width])
        loss, of_columns, pull = loss + of_gaps, of_later[-1, :width] + by_gaps, within.ridge @ coef
        gradient, of_loss = np.concatenate([of_columns + pull, slopes]), np.concatenate([of_columns, slopes])
        return Point(theta, loss + pull @ coef / 2, gradient, loss, of_loss, rows)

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
        effects, cut = table(len(rows.totals), within.width + 1), within.factors.n_first
        alone = rows.slopes * self._projection.inverse  # The gradient by the effects shares the columns' solve.
        effects[:cut], effects[:cut, within.width] = rows.means, alone[:cut]

        sizes = np.append(rows.gram.diagonal(), alone @ rows.slopes)
        uncentred = np.append(sizes[:-1] + (rows.totals[:cut] @ rows.means**2)[: within.width], rows.totals.sum())
        wanted = np.maximum(tolerance**2 * sizes, LEAST_RESIDUAL**2 * uncentred)
        found, residual, self.solved = self._projection.finish(effects, rows.sums, wanted)

        self._means, self._of_gradient = found[:, :-1], found[:, -1:]
        # With the residual, an error in the later effects enters only by its square.
        explained = self._means[cut:].T @ (rows.sums + residual)[:, :-1]
        self.of_gaps = within.thresholds.hessian(theta[: within.width])
        whole = rows.gram + self.of_gaps + within.ridge
        self._schur = Cholesky(whole - (explained + explained.T) / 2, whole.diagonal())

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        columns = right.reshape(len(right), -1)
        of_columns, of_levels = columns[: self._within.width], columns[self._within.width :]
        alone = self._of_gradient
        if not np.array_equal(of_levels, self.rows.slopes[:, None]):
            alone, _, solved = self._projection.solve(of_levels, self.rows.totals.sum(), self._tolerance)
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

    def centred(self, span: LevelSpan, scale: np.ndarray, out: np.ndarray) -> np.ndarray:
        """The span's rows of X̃, each times its `scale`."""
        self._within.factors.residuals(span, self._within.X[span.rows], self._means, scale[span.rows], out)
        return out

    def centred_sum(self, values: np.ndarray) -> np.ndarray:
        """X̃ᵀ·values"""
        return values @ self._within.X - self._within.factors.sums(values) @ self._means

    def moving(self, step: np.ndarray) -> np.ndarray:
        """A step of the coefficients, and then of the effects that stay at their best beside it, to first order."""
        return np.append(step, -self._means @ step)

    def influences(self, solved: np.ndarray | None = None) -> Source:
        """Each row's score times the inverse: for the coefficients, or for functions whose gradients are `solved`."""
        within, residual = self._within, self.residuals()
        if solved is not None:
            return within.units(np.column_stack([within.logits(theta) * residual for theta in solved.T]))
        found = np.empty(within.X.shape)

        def on_span(span: LevelSpan) -> None:
            found[span.rows] = self.centred(span, residual, found[span.rows]) @ self.covariance

        within.factors.sum(on_span)
        return within.units(found)


@kernel
def _differentiate(
    z: np.ndarray, y: np.ndarray, weight: np.ndarray, residual: np.ndarray, variance: np.ndarray
) -> float:
    """The loss, with each row's residual and variance from the same exponential. All are (n,), or weight is empty."""
    total = 0.0
    for i in range(z.size):
        w = weight[i] if weight.size else 1.0
        (loss, difference), curvature = loss_and_residual(z[i], y[i]), variance_at(z[i])
        total, residual[i], variance[i] = total + w * loss, w * difference, w * curvature
    return total


@kernel
def _centre(
    starts: np.ndarray,
    later: np.ndarray,
    X: np.ndarray,
    r: np.ndarray,
    w: np.ndarray,
    of_first: tuple[np.ndarray, np.ndarray],
    of_later: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """What `Rows` holds by level, from X (n, k) and each row's residual r and variance w.

    Each pair starts as zeros. Its table gets the means or the sums, and the later one has a last row for Xᵀr. Its other
    array (levels, 3) gets the sums of w, of r, and of what the first factor leaves of r. If k is at most `LANES`, CᵀWC
    is added to the table `out`. For more columns BLAS is quicker, so out (n, padded k) = √w·C. Padding means nothing.
    """
    (means, own), (sums, others), width = of_first, of_later, X.shape[1]
    for lane in range(0, max(width, 1), LANES):
        by_columns = zeros()
        for level in range(starts.size - 1):
            first, end = np.uint64(starts[level]), np.uint64(starts[level + 1])
            weighted, total, slope = zeros(), 0.0, 0.0
            for i in range(first, end):
                x = read_lanes(X, np.intp(i) * width + lane, X.size - np.intp(i) * width - lane)
                weighted, by_columns = weighted + times(x, w[i]), by_columns + times(x, r[i])
                total, slope = total + w[i], slope + r[i]
            inverse = 1 / total if total > 0 else 0.0
            mean, own[level, 0], own[level, 1] = times(weighted, inverse), total, slope
            add_to_row(means, level, lane, mean)
            for i in range(first, end):
                centred = read_lanes(X, np.intp(i) * width + lane, X.size - np.intp(i) * width - lane) - mean
                weighted = times(centred, w[i])
                if width <= LANES:
                    for j in range(width):
                        add_to_row(out, j, 0, times(weighted, X[i, j] - means[level, j]))
                else:
                    write_lanes(out, np.intp(i) * out.shape[1] + lane, times(centred, np.sqrt(w[i])))
                for factor in range(later.shape[1]):
                    at = np.uint32(later[i, factor])
                    add_to_row(sums, at, lane, weighted)
                    if not lane:
                        others[at, 0] += w[i]
                        others[at, 1] += r[i]
                        others[at, 2] += r[i] - w[i] * inverse * slope
        add_to_row(sums, len(others), lane, by_columns)
