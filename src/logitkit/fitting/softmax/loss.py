"""The softmax's objective with its exact Hessian, for the last Newton steps and for profiles."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from logitkit.fitting.softmax.comparisons import comparisons_of
from logitkit.fitting.softmax.information import SoftmaxInformation
from logitkit.inference.rank import whitened
from logitkit.matrices.source import Block, Source, logits
from logitkit.runtime.elementary import SMALLEST_EXPONENT
from logitkit.solvers.curvature.hessian import Hessian, loss_hessian
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.smooth.flat import NEGLIGIBLE_MOVE, OVERLAP, Optimum, polish
from logitkit.solvers.solution import Approximation, Stopping

MOST_BASES = 2


def last_safe(solution: Approximation) -> np.ndarray:
    """A solver does not evaluate its last step, which can be vast where separation leaves no curvature."""
    before = solution.last.theta
    return solution.theta if np.abs(solution.theta - before).max() <= np.abs(before).max() else before


def well_conditioned(loss: Exact, optimum: Optimum, stopping: Stopping) -> Optimum:
    """A finite optimum, found again in a basis for the rows as it weighs them if its Hessian has lost digits."""
    for _ in range(MOST_BASES):
        if loss.objective.penalty.l2.any() or not optimum.hessian.ill_conditioned:
            break
        loss = replace(loss, objective=whitened(loss.objective, optimum.theta))
        optimum = polish(loss, optimum.theta, stopping, known_finite=True)
    return optimum


@dataclass(frozen=True, eq=False)
class Exact:
    """A `Smooth` objective. Theta may be flat, or have a row for each logit."""

    objective: Objective
    baseline: int = 0
    flat: np.ndarray | None = None  # Thetas along which the loss no longer curves.
    known_finite: bool = False  # Rank and separation are known, so a class that a row rules out may move freely.
    known: Point | None = None  # As `with_hessian` would give it.

    @property
    def source(self) -> Source:
        return self.objective.source

    def evaluate(self, theta: np.ndarray) -> Point:
        return self.objective.evaluate(theta.reshape(self.objective.shape))

    def with_hessian(self, theta: np.ndarray) -> Point:
        """The point's `extra` is the loss's Hessian, and for each block a curvature that all its rows exceed."""
        if self.known is not None and theta is self.known.theta:
            return self.known
        likelihood, basis = self.objective.likelihood, self.objective.basis

        def also(block: Block, z: np.ndarray) -> tuple[np.ndarray, list[float]]:
            weight = block.outcome.weight
            lightest = weight.min(where=weight > 0, initial=np.finfo(float).max) if weight.size else 1.0
            least = np.exp(-_spread(z)) / (4 * len(z)) if likelihood.symmetric else np.exp(-np.abs(z).max()) / 4
            return loss_hessian(block, z, likelihood, basis), [lightest * least]

        return self.objective.evaluate(theta.reshape(self.objective.shape), also)

    def curvature(self, point: Point) -> SoftmaxInformation:
        return SoftmaxInformation(self.objective, point.theta, point.extra[0], self.baseline, self.flat)

    def inverse(self, point: Point) -> np.ndarray:
        return Hessian(self.objective, point.extra[0]).inverse()

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        # No row's curvature times its squared move exceeds the step's promise, which often spares a pass.
        if self.flat is None and max(-np.vdot(point.gradient, step), 0) < NEGLIGIBLE_MOVE**2 * min(point.extra[1]):
            return NEGLIGIBLE_MOVE
        comparisons, theta, known_finite = comparisons_of(self.objective), point.theta, self.known_finite
        symmetric = self.objective.likelihood.symmetric

        def shifts_of(block: Block) -> np.ndarray:
            return block.X.times(step[:, 1:]) + step[:, :1]

        def on_block(block: Block) -> list[float]:
            shifts = shifts_of(block)
            if (bound := _spread(shifts)) <= NEGLIGIBLE_MOVE or (bound < OVERLAP and not known_finite):
                return [bound]
            if (copied := block.for_host()) is not block:  # Only now, since the bound is enough for a sound fit.
                block, shifts = copied, shifts_of(copied)
            margins, moves = comparisons.of_logits(block, np.array([logits(block.X, theta, block.outcome), shifts]))
            ruled_out = known_finite & (np.minimum(margins, margins + moves) > -SMALLEST_EXPONENT)
            moves[ruled_out | ~comparisons.present(block)] = 0
            return [float((np.ptp(moves, axis=0) if symmetric else np.abs(moves)).max())]

        return float(np.max(self.source.sum(on_block)))


def _spread(z: np.ndarray) -> float:
    """No row's logits lie further apart, counting the 0 of two classes."""
    return max(float(z.max()), 0) - min(float(z.min()), 0)
