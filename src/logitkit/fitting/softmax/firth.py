"""Firth's (1993) estimate for two classes: the minimum of the loss minus half the log-determinant of its Hessian.

It is finite even when the classes are separated. Limits and p-values come from the same penalised loss, as in
Heinze and Schemper (2002), so a restricted fit keeps the whole model's penalty. That loss is not convex, so
every fit, restricted or not, is followed by a search for lower minima.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc

from logitkit.fitting.record import STORED_LEVEL
from logitkit.fitting.softmax.multistart import LOOSE, Multistart, row_variances
from logitkit.inference.profiles import Profile, side_by_side
from logitkit.inference.rank import in_basis, whitened
from logitkit.matrices.forms import QuadraticForm
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, bordered_gram, bordered_sums, logits
from logitkit.responses.binary import variance_slopes
from logitkit.runtime.errors import ConvergenceWarning, InputError, warn
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.curvature.cholesky import SMALLEST_SHIFT, Cholesky
from logitkit.solvers.curvature.hessian import evaluate_with_hessian
from logitkit.solvers.objective import NotFiniteError, Objective, require_finite
from logitkit.solvers.smooth.flat import SUM_ERROR, Descent, LocalModel, descend
from logitkit.solvers.solution import Stopping

MOST_COEFFICIENTS = 1000  # Each has three refits, whose every step inverts the Hessian.
ESTIMATE_PROMISE = 1e-22  # A promised decrease that puts the estimate within 1e-10 of a standard error.
LOST_PIVOT = 10 * SMALLEST_SHIFT  # Below this the determinant is rounding, and its barrier would give way.
NOISY_DETERMINANT = 1e-10  # With more rounding than this in the determinant, a change of basis pays.
MOST_BASES = 5
MOST_VALLEYS = 5
LOWER_VALLEY = 1e-8  # A likelihood-ratio statistic this far below 0 is no rounding.
DEFAULT_STOPPING = Stopping()


class FirthFit(NamedTuple):
    theta: np.ndarray
    converged: bool
    iterations: int
    loss: float  # Without the penalty.
    hessian: np.ndarray  # The loss's, as `evaluate_with_hessian` gives it.
    # Shaped as theta, for the columns as given. NaN for those that are not free.
    p_value: np.ndarray
    limits: np.ndarray  # Lower and upper at `STORED_LEVEL`, along a first axis.


class PenalisedLoss:
    """A surface: two passes give the value and its exact gradient. The objective has no basis."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.among_free = objective, np.ix_(objective.free, objective.free)
        # The Hessian is largest where every probability is ½. Measured from there, no value is negative.
        largest = objective.source.sum(lambda block: bordered_gram(block.X, block.outcome.weights() / 4))
        self.ceiling, weight = _half_log_determinant(Cholesky(largest[self.among_free])), 4 * largest[0, 0]
        # The penalty curves like one more trial for each coefficient, spread over the rows.
        self.damping = weight / (weight + np.count_nonzero(objective.free))

    def __call__(self, theta: np.ndarray) -> LocalModel:
        objective = self.objective
        point = evaluate_with_hessian(objective, theta[None])
        if not np.isfinite(point.value) or not np.isfinite(point.extra).all():
            return LocalModel.out_of_reach(theta)
        factor = Cholesky(point.extra[self.among_free])
        if factor.pivots.min() < LOST_PIVOT:
            return LocalModel.out_of_reach(theta)
        inverse = np.zeros(point.extra.shape)
        inverse[self.among_free] = factor.solve(np.eye(len(factor.scale)))
        form = QuadraticForm(inverse)

        def on_block(block: Block) -> tuple[np.ndarray, list[float]]:
            """Σ h·(p − ½)·[1, x], where h is the row's leverage, and the largest variance of a logit."""
            variances = form.by_row(block.X)
            pull = variance_slopes(logits(block.X, theta[None], block.outcome)[0]) * variances
            if block.outcome.weight.size:
                pull *= block.outcome.weight
            return bordered_sums(block.X, pull[None])[0] / -2, [variances.max()]

        of_penalty, variances = objective.source.sum(on_block)
        value = point.loss + self.ceiling - _half_log_determinant(factor)
        gradient = point.gradient[0] + of_penalty * objective.free
        noise = SUM_ERROR * (value + abs(self.ceiling) + inverse.diagonal() @ point.extra.diagonal())
        return LocalModel(theta, value, gradient, self.damping * inverse, noise, logit_variance=max(variances))

    def distance_from_minimum(self, theta: np.ndarray) -> float:
        """What Newton's step would gain, from the rows alone. It is infinite unless the loss curves up all around."""
        if not np.isfinite((point := self(theta)).value):
            return np.inf
        inverse = point.inverse / self.damping
        # The Hessian is at least the information times 1 − q/2, where q is the largest variance of a logit.
        if point.logit_variance < LOOSE:
            return point.gradient @ inverse @ point.gradient / (2 - point.logit_variance)
        axes = np.eye(len(theta))[:, self.objective.free] @ Cholesky(inverse[self.among_free]).root
        curvatures, directions = np.linalg.eigh(self._hessian(theta, axes))
        return np.sum((point.gradient @ axes @ directions) ** 2 / curvatures) / 2 if curvatures.min() > 0 else np.inf

    def _hessian(self, theta: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Along axes that make the information I. With u a row there and v its curvature, that is I − B/2 + Σₐ Gₐ²/2.

        Gₐ = Σ v′·uₐ·u·uᵀ is the information's derivative along axis a, and B = Σ v″·(u·u)·u·uᵀ.
        """
        source, form = self.objective.source, QuadraticForm(axes @ axes.T)

        def gram(weight_of: Callable[[Block, np.ndarray], np.ndarray]) -> np.ndarray:
            def on_block(block: Block) -> np.ndarray:
                weight = block.outcome.weights() * weight_of(block, logits(block.X, theta[None], block.outcome)[0])
                return bordered_gram(block.X, weight.clip(0)) - bordered_gram(block.X, (-weight).clip(0))

            return axes.T @ source.sum(on_block) @ axes

        def along(axis: np.ndarray, block: Block, z: np.ndarray) -> np.ndarray:
            return variance_slopes(z) * (axis[0] + block.X.times(axis[None, 1:])[0])

        bend = gram(lambda block, z: row_variances(z) * (1 - 6 * row_variances(z)) * form.by_row(block.X))
        slopes = (gram(partial(along, axis)) for axis in axes.T)
        return np.eye(len(bend)) - bend / 2 + sum(slope @ slope for slope in slopes) / 2


def firth(objective: Objective, stopping: Stopping) -> FirthFit:
    """The estimate with its tests and limits. The rows are in memory, with no penalty and no aliased column free."""
    with thread_pool():
        free = np.flatnonzero(objective.free)
        combinations = objective.to_original(np.eye(len(objective.free))).T
        found, start, iterations = np.full((3, *objective.shape), np.nan), None, 0
        for _ in range(MOST_VALLEYS):
            profile, descent = penalised_profile(objective, start, stopping)
            iterations += descent.iterations
            if not descent.converged:
                found[:] = np.nan
                break
            rows = side_by_side(partial(_examine, profile), combinations[free], objective.source)
            statistics, thetas, limits = zip(*rows, strict=True)
            found[0, 0, free], found[1:, 0, free] = chdtrc(1, np.maximum(statistics, 0)), np.transpose(limits)
            # A restricted fit may come upon a lower minimum that the search has missed.
            if not np.less(statistics, -max(LOWER_VALLEY, 10 * descent.point.noise)).any():
                break
            start = thetas[np.nanargmin(statistics)]
        if descent.converged and np.isnan(found[..., free]).any():
            warn(
                "Some of Firth's p-values or 95% limits are NaN, because the refits for them did not converge. "
                "Look for extreme values and for columns that nearly repeat others.",
                ConvergenceWarning,
            )
        theta = (profile.axes @ descent.point.theta)[None]
        point = evaluate_with_hessian(objective, theta)
        return FirthFit(theta, descent.converged, iterations, point.loss, point.extra, found[0], found[1:])


def penalised_profile(
    objective: Objective, start: np.ndarray | None = None, stopping: Stopping = DEFAULT_STOPPING
) -> tuple[Profile, Descent]:
    """Minimise the penalised loss, and give the means to explore around the minimum."""
    _check(objective)
    null = objective.null_theta()[0]
    require_finite(objective.evaluate(null[None]))
    objective, axes = in_basis(objective)
    theta, spent = null if start is None else solve_triangular(axes, start.ravel()), 0
    nothing = np.empty((len(theta), 0))
    for bases_left in reversed(range(MOST_BASES)):
        surface = PenalisedLoss(objective)
        search = Multistart(surface, cast(MemorySource, objective.source).whole, objective.free, surface.damping)
        if np.isfinite((first := surface(theta)).value):
            descent = descend(surface, first, nothing, ESTIMATE_PROMISE, stopping.max_iter - spent)
            lowest, *rivals = search(descent.point, nothing) if descent.converged else [descent.point]
            if lowest is not descent.point:
                spent += descent.iterations
                descent = descend(surface, lowest, nothing, ESTIMATE_PROMISE, stopping.max_iter - spent)
            theta, spent = descent.point.theta, spent + descent.iterations
            if not bases_left or descent.point.noise - SUM_ERROR * descent.point.value < NOISY_DETERMINANT:
                origin = surface(null)  # Only its intercept is not 0, so it is the same in any basis.
                origin = origin if np.isfinite(origin.value) else descent.point
                profile = Profile(
                    [surface], descent.point, origin, axes, rivals, replace(search, has_rivals=bool(rivals))
                )
                allowed = Certificate(objective.source, stopping).allowed_gap(descent.point.value)
                # A descent that gave up has skipped the search. One that claims to have arrived is not believed.
                converged = descent.converged and bool(surface.distance_from_minimum(theta) <= allowed)
                return profile, Descent(descent.point, converged, spent)
        # On separated data the few rows near the boundary carry the Hessian, and can make it nearly singular.
        objective, change = in_basis(whitened(objective, theta[None]))
        theta, axes = solve_triangular(change, theta), axes @ change
    raise NotFiniteError


def _examine(profile: Profile, combination: np.ndarray) -> tuple[float, np.ndarray, list[float]]:
    null, limits = profile.test_and_limits(combination, STORED_LEVEL)
    return profile.rise(null), profile.axes @ null.theta, limits


def _half_log_determinant(factor: Cholesky) -> float:
    return np.log(factor.lower.diagonal() / factor.scale).sum()


def _check(objective: Objective) -> None:
    if (count := np.count_nonzero(objective.free)) > MOST_COEFFICIENTS:
        raise InputError(
            f'method="firth" takes at most {MOST_COEFFICIENTS:,} coefficients, and this model has {count:,}. '
            "Merge rare levels, or use a penalty such as alpha=1."
        )
