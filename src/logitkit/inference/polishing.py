"""The last Newton steps to the optimum, and the proof that there is an optimum.

If a Newton step moves no row's logit by 1, then the residuals after it, taken to first order, keep their signs
and sum to zero against every column. No direction can then favour some rows and harm none (Stiemke's lemma), so
the classes overlap. With many classes the same holds of the range of a row's moves.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.inference.bases import whitened
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.information import Information
from logitkit.likelihoods.elementary import SMALLEST_EXPONENT
from logitkit.matrices.matrix import logits
from logitkit.objective.hessian import loss_hessian
from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.duality import SHORT_MOVE
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.solution import Approximation, Stopping
from logitkit.sources.source import Block

OVERLAP = SHORT_MOVE  # Separated rows tend to a move of exactly 1, where rounding would decide.
SETTLED = 2e-7  # A step that moves no logit further changes no standard error by 1e-7.
MOST_STEPS = 50 - int(SMALLEST_EXPONENT)  # A row with an extreme value gains one unit of logit in each.
MOST_BASES = 2


class Optimum(NamedTuple):
    theta: np.ndarray
    loss: float
    information: Information
    reached: bool
    gap: float  # A proven bound on how far the loss is above its minimum.


def last_safe(solution: Approximation) -> np.ndarray:
    """A solver does not evaluate its last step, which can be vast where separation leaves no curvature."""
    before = solution.last.theta
    return solution.theta if np.abs(solution.theta - before).max() <= np.abs(before).max() else before


def polish(objective: Objective, theta: np.ndarray, baseline: int, stopping: Stopping) -> Optimum:
    """From a solver's answer: reached only if the columns are clear of each other and the classes overlap."""
    return _Polish(objective, baseline, None, False, stopping).run(theta)


def settle(
    objective: Objective, theta: np.ndarray, baseline: int, stopping: Stopping, flat: np.ndarray | None = None
) -> Optimum:
    """The same where rank and separation are already known, and `flat` holds the separating thetas."""
    optimum = _Polish(objective, baseline, flat, True, stopping).run(theta)
    for _ in range(MOST_BASES):
        if flat is not None or objective.penalty.l2.any() or not optimum.information.ill_conditioned:
            break
        objective = whitened(objective, optimum.theta)
        optimum = _Polish(objective, baseline, None, True, stopping).run(optimum.theta)
    return optimum


class _Polish(NamedTuple):
    """Newton steps until the next would change no standard error. Usually the first pass shows that.

    Only a step that moves every logit a little shows anything. One extreme value can supply nearly all of a
    column's curvature, and make the step promise nothing while the coefficient is far from its estimate.
    """

    objective: Objective
    baseline: int
    flat: np.ndarray | None
    vouched: bool
    stopping: Stopping

    def run(self, theta: np.ndarray) -> Optimum:
        evaluate = partial(_evaluate, self.objective)
        certificate = Certificate(self.objective.source, self.stopping)
        point, expected = require_finite(evaluate(theta)), np.inf
        for _ in range(MOST_STEPS):
            hessian, curvatures = point.extra
            information = Information(self.objective, hessian, self.baseline, self.flat)
            if not self.vouched and information.ill_conditioned:
                break
            step = information.step(point.gradient)
            promise = max(-float(np.vdot(point.gradient, step)), 0.0)
            # No row's curvature times its squared move exceeds the promise, which often spares a pass.
            move = SETTLED if promise < SETTLED**2 * min(curvatures) and self.flat is None else self._move(point, step)
            if move < OVERLAP:
                verdict = certificate.after_newton_step(point.value, promise, move if move <= SETTLED else OVERLAP)
                if (move <= SETTLED and verdict.holds) or promise > expected:
                    gap = verdict.gap if self.flat is None else point.value
                    return Optimum(point.theta + step, point.loss - promise / 2, information, verdict.holds, gap)
                # The curvature changes too little for so short a step to fail, whatever rounding says of the loss.
                point, expected = evaluate(point.theta + step), promise / 2
            elif self.vouched and (lower := _not_higher(self.objective, point, step)):
                point, expected = lower, np.inf
            else:
                break
        return Optimum(point.theta, point.loss, information, False, point.value)

    def _move(self, point: Point, step: np.ndarray) -> float:
        """The largest among a row's logits. Once vouched for, a ruled-out class does not count."""
        comparisons, theta, vouched = Comparisons(len(step), self.objective.free), point.theta, self.vouched

        def on_block(block: Block) -> list[float]:
            shifts = block.X.times(step[:, 1:]) + step[:, :1]
            if (bound := _spread(shifts)) <= SETTLED or (bound < OVERLAP and not vouched):
                return [bound]
            margins, moves = comparisons.of_logits(block, np.array([logits(block.X, theta, block.outcome), shifts]))
            ruled_out = vouched & (np.minimum(margins, margins + moves) > -SMALLEST_EXPONENT)
            moves[ruled_out | ~comparisons.present(block)] = 0
            return [float((np.abs(moves) if len(step) == 1 else np.ptp(moves, axis=0)).max())]

        return float(np.max(self.objective.source.sum(on_block)))


def _evaluate(objective: Objective, theta: np.ndarray) -> Point:
    """The point's `extra` is the loss's Hessian, and for each block a curvature that all its rows exceed."""
    likelihood, basis = objective.likelihood, objective.basis

    def also(block: Block, z: np.ndarray) -> tuple[np.ndarray, list[float]]:
        weight = block.outcome.weight
        lightest = weight.min(where=weight > 0, initial=np.finfo(float).max) if weight.size else 1.0
        least = np.exp(-np.abs(z).max()) / 4 if len(z) == 1 else np.exp(-_spread(z)) / (4 * len(z))
        return loss_hessian(block, z, likelihood, basis), [lightest * least]

    return objective.evaluate(theta, also)


def _spread(z: np.ndarray) -> float:
    """No row's logits lie further apart, counting the 0 of two classes."""
    return max(float(z.max()), 0) - min(float(z.min()), 0)


def _not_higher(objective: Objective, point: Point, step: np.ndarray) -> Point | None:
    """The whole step unless the loss is seen to rise, since what one extreme row gains is lost in rounding."""
    evaluate = partial(_evaluate, objective)
    if -np.vdot(point.gradient, step) <= ROUNDING * point.value:
        trial = evaluate(point.theta + step)
        if trial.value <= point.value * (1 + ROUNDING):
            return trial
    found = search(objective, point, step, evaluate)
    return found and found.point_by(evaluate)
