"""A response's loss plus a prior's penalty, as one `Smooth` objective for the usual descent and proof."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from logitkit.fitting.fitter import Fitter, ThetaAxes, theta_axes
from logitkit.fitting.ordinal.fitter import OrdinalFitter
from logitkit.fitting.ordinal.loss import OrdinalLoss
from logitkit.fitting.posterior.prior import Prior, ThetaPrior
from logitkit.fitting.softmax.fitter import SoftmaxFitter
from logitkit.fitting.softmax.loss import Exact
from logitkit.inference.rank import in_basis, inverse_of, is_ill_conditioned
from logitkit.matrices.source import Source
from logitkit.solvers.columns import Columns
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Point
from logitkit.solvers.smooth.flat import Smooth


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its theta is the likelihood's own, laid out flat. A point's `extra` is the likelihood's point."""

    likelihood: Smooth
    hessian_of: Callable[[Point], np.ndarray]  # The likelihood's, written out.
    null_theta: Callable[[], np.ndarray]
    axes: ThetaAxes
    prior: ThetaPrior
    moving: np.ndarray  # Those of `axes.moving` that no separation holds still.
    lacking: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # Marks the middle classes without rows.

    @classmethod
    def of(cls, plain: Fitter, columns: Columns, prior: Prior) -> Posterior:
        """The columns have no penalty of their own. Any basis must leave those with a prior as they are."""
        (turned, basis), width = in_basis(columns), len(columns.free)
        if isinstance(plain, OrdinalFitter):
            loss, count = OrdinalLoss.of(turned, plain.totals), len(plain.totals) - 1
            axes = theta_axes(columns, basis, count)
            axes = axes._replace(centred=axes.centred[:, 1:], moving=axes.moving[1:])
            on_theta = prior.on(axes, np.pad(np.arange(1, width), (0, count)))
            lacking = plain.totals[1:-1] == 0
            return cls(loss, partial(_ordinal_hessian, loss), loss.null_theta, axes, on_theta, axes.moving, lacking)
        assert isinstance(plain, SoftmaxFitter)
        objective, one = plain.objective(turned), theta_axes(columns, basis, 0)
        # With many classes theta has a row for the baseline, which stays at 0.
        compared = (np.arange(objective.shape[0]) != plain.baseline) | (not plain.likelihood.symmetric)
        logits, moving = np.eye(len(compared))[compared], np.outer(compared, one.moving).ravel()
        axes = ThetaAxes(
            np.kron(logits, one.centred), np.tile(one.estimated, len(logits)), moving, one.centre, 0, len(logits)
        )

        def null_theta() -> np.ndarray:
            theta = np.zeros(objective.shape)
            theta[compared] = plain.against_baseline(objective.null_theta())
            return theta.ravel()

        on_theta = prior.on(axes, np.outer(compared, np.arange(width)).ravel())
        return cls(Exact(objective, plain.baseline), lambda point: point.extra[0], null_theta, axes, on_theta, moving)

    @property
    def source(self) -> Source:
        return self.likelihood.source

    def evaluate(self, theta: np.ndarray) -> Point:
        return self.revisit(self.likelihood.evaluate(theta))

    def with_hessian(self, theta: np.ndarray) -> Point:
        return self.revisit(self.likelihood.with_hessian(theta))

    def revisit(self, own: Point) -> Point:
        """Add the penalty to a point of the likelihood, without a pass."""
        theta, of_loss = own.theta.ravel(), own.loss_gradient.ravel()
        penalty, pull = self.prior.at(theta)
        return Point(theta, own.loss + penalty, (of_loss + pull) * self.moving, own.loss, of_loss, own)

    def curvature(self, point: Point) -> PosteriorHessian:
        return PosteriorHessian(self.prior.added_to(self.hessian_of(point.extra)), self.moving)

    def inverse(self, point: Point) -> PosteriorHessian:
        return self.curvature(point)

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        shape = point.extra.theta.shape
        return self.likelihood.largest_move(
            point.extra._replace(gradient=point.gradient.reshape(shape)), step.reshape(shape)
        )

    def with_finite_optimum(self) -> Posterior:
        """Once that is known, a class that a row rules out may move freely."""
        own = self.likelihood
        return replace(self, likelihood=replace(own, known_finite=True)) if isinstance(own, Exact) else self


def _ordinal_hessian(loss: OrdinalLoss, point: Point) -> np.ndarray:
    return point.extra.to_array() + loss.gaps.hessian(point.theta)


class PosteriorHessian:
    """Over the entries of theta that move. `@` multiplies by its inverse."""

    def __init__(self, matrix: np.ndarray, moving: np.ndarray) -> None:
        self.matrix, self._moving = matrix if moving.all() else matrix[np.ix_(moving, moving)], moving
        self._factor = Cholesky(self.matrix)

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        solved = np.zeros(right.shape)
        solved[self._moving] = self._factor.solve(right[self._moving])
        return solved

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -(self @ gradient)

    @cached_property
    def covariance(self) -> np.ndarray:
        return inverse_of(self._factor)

    @property
    def ill_conditioned(self) -> bool:
        return is_ill_conditioned(self._factor, self.covariance)
