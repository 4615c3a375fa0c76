"""The objective of a likelihood with linear logits, which the fused kernels and the fast solvers serve.

Its argument theta has shape (logits, 1 + columns): each row is an intercept, for the source's centred
columns, followed by the coefficients.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from logitkit.matrices.building import compressed, is_mostly_centre
from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, bordered_sums, logits
from logitkit.responses.likelihood import Likelihood
from logitkit.solvers.columns import Columns, Penalty


class NotFiniteError(ArithmeticError):
    """The data hold NaN or infinity, or overflow. The door that let them in finds the place."""


class Point(NamedTuple):
    """The smooth part of the objective at theta: everything but the L1 penalty."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    loss: float  # The value without any penalty.
    loss_gradient: np.ndarray
    extra: Any = None  # The sum of what `also` returned.

    def restricted(self, kept: np.ndarray) -> Point:
        """For `Objective.restricted`, if theta is zero in the other columns."""
        theta, gradient, of_loss = (a.compress(kept, axis=1) for a in (self.theta, self.gradient, self.loss_gradient))
        return Point(theta, self.value, gradient, self.loss, of_loss)


@dataclass(frozen=True, eq=False)
class Objective(Columns):
    likelihood: Likelihood

    @property
    def shape(self) -> tuple[int, int]:
        return self.likelihood.n_logits, len(self.free)

    def evaluate(self, theta: np.ndarray, also: Callable[[Block, np.ndarray], Any] | None = None) -> Point:
        """One pass. `also(block, logits)` is summed in the same pass, while the block is at hand."""
        likelihood = self.likelihood

        def on_block(block: Block) -> tuple[float, np.ndarray, Any]:
            with np.errstate(over="ignore", invalid="ignore"):  # The caller tests the result.
                if also is None and _is_left_out(block):
                    return 0.0, np.zeros(theta.shape), None
                loss, gradient, z = block.X.sweep(likelihood, theta, block.outcome)
                return loss, gradient, also(block, z) if also else None

        with np.errstate(over="ignore", invalid="ignore"):
            return self.point(theta, *self.source.sum(on_block))

    def point(self, theta: np.ndarray, loss: float, loss_gradient: np.ndarray, extra: Any = None) -> Point:
        """Add the penalty to what a pass found."""
        pull = self.penalty.l2 * theta
        value, gradient = np.float64(loss) + inner(pull, theta) / 2, np.add(pull, loss_gradient, out=pull)
        if not self.free.all():
            gradient *= self.free
        return Point(theta, value, gradient, loss, loss_gradient, extra)

    def total(self, point: Point) -> float:
        """The whole objective, with the L1 penalty."""
        return point.value + (self.penalty.lasso(point.theta) if self.penalty.l1.any() else 0.0)

    def first_order_change(self, point: Point, step: np.ndarray) -> float:
        """Of the whole objective over this step, with the smooth part taken as linear."""
        if not self.penalty.l1.any():
            return inner(point.gradient, step)
        # Entry by entry, because near the optimum the two terms cancel.
        growth = np.abs(point.theta + step) - np.abs(point.theta)
        return float(np.sum(point.gradient * step + self.penalty.l1 * growth))

    def at(self, start: np.ndarray | Point) -> Point:
        """A solver's start, evaluated unless it has been."""
        return start if isinstance(start, Point) else require_finite(self.evaluate(start))

    def revisit(self, point: Point) -> Point:
        """A point of the same rows under another penalty, without a pass."""
        return self.point(point.theta, point.loss, point.loss_gradient, point.extra)

    def least_penalised(self, point: Point) -> Point:
        """Shift all of a softmax's logits, which leaves the loss as it is, to where the penalty is least."""
        if not self.likelihood.symmetric:
            return point
        return self.revisit(point._replace(theta=point.theta - self.penalty.best_shift(point.theta)))

    def summing_to_zero(self, theta: np.ndarray) -> np.ndarray:
        """Adding a constant to all of a softmax's logits changes nothing, so their mean is taken out."""
        return theta - theta.mean(axis=0) if self.likelihood.symmetric else theta

    def evaluate_many(self, thetas: Sequence[np.ndarray], gradients: bool = True) -> tuple[np.ndarray, Any]:
        """The loss at each theta, and its gradient if wanted, without the penalty. It is still one pass."""
        likelihood, stacked = self.likelihood, np.concatenate(thetas)

        def on_block(block: Block) -> tuple[np.ndarray, np.ndarray | None]:
            if _is_left_out(block):
                return np.zeros(len(thetas)), np.zeros(stacked.shape) if gradients else None
            every, k = logits(block.X, stacked, block.outcome), likelihood.n_logits
            each = (every[at : at + k] for at in range(0, len(stacked), k))
            losses, residuals = zip(*(likelihood.residuals(z, block.outcome) for z in each), strict=True)
            if not gradients:
                return np.array(losses), None
            together = [np.concatenate(residuals)] if isinstance(every, np.ndarray) else residuals
            return np.array(losses), np.concatenate([bordered_sums(block.X, own) for own in together])

        losses, gradient = self.source.sum(on_block)
        return losses, None if gradient is None else np.split(gradient, len(thetas))

    def restricted(self, kept: np.ndarray) -> Objective:
        """With only the columns of theta that `kept` marks, the intercept's among them."""
        if kept.all():
            return self
        return Objective(
            self.source.columns(np.flatnonzero(kept[1:])),
            self.penalty.restricted(kept),
            self.free[kept],
            self.likelihood,
        )

    def compressed(self) -> Objective:
        """The same function, on sparse rows if dense ones in memory are mostly zero once centred."""
        source = self.source
        if not (isinstance(source, MemorySource) and isinstance(X := source.whole.X, Dense) and is_mostly_centre(X)):
            return self
        return replace(self, source=MemorySource(source.whole._replace(X=compressed(X)), source.centre))

    def scaled(self, alpha: float) -> Objective:
        """With the penalty multiplied by alpha."""
        return replace(self, penalty=Penalty(self.penalty.l1 * alpha, self.penalty.l2 * alpha, self.penalty.bounds))

    def unbounded(self) -> Objective:
        return replace(self, penalty=replace(self.penalty, bounds=None))

    def null_theta(self) -> np.ndarray:
        """Zero coefficients, and an intercept that knows the weights and the mean offset."""
        theta, likelihood = np.zeros(self.shape), self.likelihood

        def on_block(block: Block) -> tuple[np.ndarray, float]:
            outcome = block.outcome
            return likelihood.class_totals(outcome), outcome.weights() @ outcome.offset if outcome.offset.size else 0

        if self.free[0]:
            totals, offset = self.source.sum(on_block)
            # A sample or a fold may lack a class.
            theta[:, 0] = likelihood.null_logits(np.maximum(totals, 1e-15 * totals.sum())) - offset / totals.sum()
        return theta


def theta_of(start: np.ndarray | Point) -> np.ndarray:
    return start.theta if isinstance(start, Point) else start


def inner(a: np.ndarray, b: np.ndarray) -> float:
    """Of two arrays shaped as theta. `np.vdot` alone would copy those in Fortran order."""
    return float(np.vdot(a.T, b.T) if a.flags.f_contiguous else np.vdot(a, b))


def _is_left_out(block: Block) -> bool:
    """Such as a block that lies within a held-out fold. On a device, finding out would cost a wait."""
    weight = block.outcome.weight
    return isinstance(weight, np.ndarray) and weight.size > 0 and not weight.any()


def require_finite(point: Point) -> Point:
    """Any NaN or infinity in X reaches the gradient, so the first pass checks the data at no cost."""
    if not (np.isfinite(point.value) and np.isfinite(point.gradient).all()):
        raise NotFiniteError
    return point
