"""The exact Hessian at the optimum, and the proof that there is an optimum.

If a Newton step moves no row's logit by 1, then the residuals after it, taken to first order, keep their signs
and sum to zero against every column. No direction can then favour some rows and harm none (Stiemke's lemma), so
the classes overlap. With many classes the same holds of the range of a row's moves.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu, solve_triangular

from logitkit.inference.rank import ILL_CONDITIONED, inverse_factor
from logitkit.objective.cholesky import Cholesky
from logitkit.objective.hessian import loss_hessian
from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.sources.source import Block

OVERLAP = 0.5  # Separated rows tend to a move of exactly 1, where rounding would decide.
SETTLED = 2e-7  # A step that moves no logit further changes no standard error by 1e-7.
ARRIVED = 1e-7  # Nor does a step of this many standard errors.
MOST_STEPS = 50
MOST_BASES = 2


class Information:
    """The loss's Hessian with the baseline class held still, factored.

    Its coordinates are each logit's columns or, if the objective has one, its basis. `flat` holds thetas along
    which the loss no longer curves. As many coordinates are held still too, which leaves the inverse right for
    every combination of coefficients that those thetas do not change.
    """

    def __init__(
        self, objective: Objective, hessian: np.ndarray, baseline: int, flat: np.ndarray | None = None
    ) -> None:
        self.objective, self.baseline, k = objective, baseline, objective.shape[0]
        self.kept = np.ones((k, len(hessian) // k), bool)
        if objective.basis is None:
            self.kept &= objective.free
        if k > 1:
            self.kept[baseline] = False
        if flat is not None:
            self.kept.flat[self._most_moved(flat, hessian)] = False
        self.factor = Cholesky(self.restrict(hessian))

    def restrict(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix laid out as the Hessian, over the coordinates that move."""
        return matrix if self.kept.all() else matrix[self.kept.ravel()][:, self.kept.ravel()]

    @cached_property
    def inverse(self) -> np.ndarray:
        """Over the coordinates that move."""
        whiten = inverse_factor(self.factor)
        return whiten.T @ whiten

    @property
    def ill_conditioned(self) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            return not (self.inverse.diagonal() <= ILL_CONDITIONED * self.factor.scale**2).all()

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's, shaped as theta."""
        basis, step = self.objective.basis, np.zeros(self.kept.shape)
        step[self.kept] = -self.factor.solve((gradient if basis is None else gradient @ basis)[self.kept])
        step = step if basis is None else step @ basis.T
        return step - step.mean(axis=0) if len(step) > 1 else step

    def for_coefficients(self, matrix: np.ndarray) -> np.ndarray:
        """A covariance of the coordinates that move, as one of the classes' coefficients against the baseline.

        The result is for the columns as given, intercept included, and is 0 for those that are not free.
        """
        objective, (k, size) = self.objective, self.kept.shape
        full = np.zeros((k * size, k * size))
        full[np.ix_(self.kept.ravel(), self.kept.ravel())] = matrix
        compared = np.arange(k) != self.baseline if k > 1 else np.ones(1, bool)
        full = full.reshape(k, size, k, size)[compared][:, :, compared]
        for _ in range(2):
            rows = full.reshape(-1, size)
            rows = (
                objective.to_original(rows)
                if objective.basis is None
                else rows @ objective.to_original(objective.basis.T)
            )
            full = rows.reshape(*full.shape[:3], -1).transpose(2, 3, 0, 1)
        full = full.reshape(2 * [len(full) * objective.shape[1]])
        return (full + full.T) / 2

    def _most_moved(self, flat: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Coordinates, one for each flat theta, that no combination of those leaves all unchanged."""
        basis, free = self.objective.basis, self.objective.free
        if basis is not None:
            flat = solve_triangular(basis[free], flat[..., free].reshape(-1, basis.shape[1]).T).T
        # Any such choice is right. Weighing by curvature makes the pivots free of the columns' units.
        size = np.sqrt(np.maximum(hessian.diagonal(), np.finfo(float).tiny))
        moves = (flat.reshape(-1, self.kept.size) * size)[:, self.kept.ravel()]
        order = lu(moves.T, p_indices=True)[0]
        return np.flatnonzero(self.kept)[order < len(moves)]


class Optimum(NamedTuple):
    theta: np.ndarray
    loss: float
    information: Information
    reached: bool


def certify(objective: Objective, theta: np.ndarray, baseline: int) -> Optimum:
    """From a solver's answer: reached only if the columns are clear of each other and the classes overlap."""
    return _Polish(objective, baseline, None, vouched=False).run(theta)


def settle(objective: Objective, theta: np.ndarray, baseline: int, flat: np.ndarray | None = None) -> Optimum:
    """The same where rank and separation are already known, and `flat` holds the separating thetas."""
    optimum = _Polish(objective, baseline, flat, vouched=True).run(theta)
    for _ in range(MOST_BASES):
        if flat is not None or not optimum.information.ill_conditioned:
            break
        objective = _whitened(objective, optimum.theta)
        optimum = _Polish(objective, baseline, None, vouched=True).run(optimum.theta)
    return optimum


class _Curvature(NamedTuple):
    hessian: np.ndarray
    least: list[float]  # Of any row with weight, for each block.
    weight: float


class _Polish(NamedTuple):
    """Newton steps until the next would change no standard error. Usually the first pass shows that."""

    objective: Objective
    baseline: int
    flat: np.ndarray | None
    vouched: bool

    def run(self, theta: np.ndarray) -> Optimum:
        evaluate = partial(_evaluate, self.objective)
        point, previous = require_finite(evaluate(theta)), np.inf
        for _ in range(MOST_STEPS):
            information = Information(self.objective, point.extra.hessian, self.baseline, self.flat)
            if not self.vouched and information.ill_conditioned:
                break
            step = information.step(point.gradient)
            promise = max(-float(np.vdot(point.gradient, step)), 0.0)
            move = self._largest_move(point, step, promise)
            if not self.vouched and not move < OVERLAP:
                break
            only_rounding = previous / 2 < promise <= ROUNDING * point.value
            if move <= SETTLED or only_rounding or not promise:
                return Optimum(point.theta + step, point.loss - promise / 2, information, True)
            lower = search(evaluate, point, step)
            if lower is None:
                return Optimum(point.theta, point.loss, information, promise <= ROUNDING * point.value)
            point, previous = lower, promise
        return Optimum(point.theta, point.loss, information, False)

    def _largest_move(self, point: Point, step: np.ndarray, promise: float) -> float:
        """Of any row's logits against each other, or 0 where it is known without a pass not to matter."""
        source, curvature = self.objective.source, point.extra
        # The promise is Σ curvature·move² over the rows, so it bounds the move of each.
        overlaps = self.vouched or 2 * promise < OVERLAP**2 * min(curvature.least)
        if overlaps and promise <= ARRIVED**2 * curvature.weight / source.shape[0]:
            return 0.0

        def on_block(block: Block) -> list[float]:
            z = block.X.times(step[:, 1:]) + step[:, :1]
            moves = np.abs(z[0]) if len(z) == 1 else np.ptp(z, axis=0)
            return [moves.max(initial=0.0, where=_counts(block))]

        return float(np.max(source.sum(on_block)))


def _counts(block: Block) -> np.ndarray | bool:
    return block.outcome.weight > 0 if block.outcome.weight.size else True


def _evaluate(objective: Objective, theta: np.ndarray) -> Point:
    likelihood, basis = objective.likelihood, objective.basis

    def also(block: Block, logits: np.ndarray) -> _Curvature:
        curvature, counts = likelihood.curvature(logits, block.outcome), _counts(block)
        least = min(curvature.entry(a, a).min(initial=np.inf, where=counts) for a in range(len(logits)))
        weight = block.outcome.weight.sum() if block.outcome.weight.size else logits.shape[1]
        return _Curvature(loss_hessian(block, logits, likelihood, basis), [least], weight)

    return objective.evaluate(theta, also)


def _whitened(objective: Objective, theta: np.ndarray) -> Objective:
    """With a basis for the rows as the fit weighs them, which may be far more uneven than the design."""
    k, basis = objective.shape[0], objective.basis
    hessian = _evaluate(objective, theta).extra.hessian
    pooled = np.einsum("aiaj->ij", hessian.reshape(k, len(hessian) // k, k, -1))
    if basis is None:
        basis, pooled = np.eye(len(pooled))[:, objective.free], pooled[np.ix_(objective.free, objective.free)]
    return replace(objective, basis=basis @ inverse_factor(Cholesky(pooled)).T)
