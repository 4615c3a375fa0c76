"""A start for small ridge problems of many classes, where the general solvers' time would be the interpreter's.

It is inexact Newton on bare arrays, preconditioned class by class. It gives up at the first sign of trouble.
The certificate then checks the result, so only speed depends on this.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource
from logitkit.solvers.objective import Objective

MOST_WORK, MOST_COLUMNS = 1e6, 160  # The first is of rows times columns times classes.
MOST_STEPS, MOST_PRODUCTS = 25, 60
REFRESH, STALE = 3, 1e-3  # The preconditioner is made again every so many steps, while they gain this share.
ROUGHEST, FINEST = 0.1, 1e-6  # The share of its squared residual that a solve leaves.
UNSEEN = 1e-11  # A step that promises less than this share of the objective is taken on trust,
DONE = 1e-15  # and after one that promises this, only rounding is left.


def small_softmax_start(objective: Objective, start: np.ndarray | None) -> tuple[np.ndarray, bool] | None:
    """If the problem is small enough: the optimum, as far as this can tell."""
    source, (k, width), l2 = objective.source, objective.shape, objective.penalty.l2
    if not (isinstance(source, MemorySource) and isinstance(source.whole.X, Dense) and objective.likelihood.symmetric):
        return None
    if source.shape[0] * width * k > MOST_WORK or width > MOST_COLUMNS or not l2[1:].all():
        return None
    outcome, free = source.whole.outcome, objective.free
    rows, weight = np.column_stack([np.ones(source.shape[0]), source.whole.X.to_array()])[:, free], outcome.weights()
    theta = objective.null_theta() if start is None else start.copy()
    with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
        own = outcome.shares.T if outcome.shares.size else outcome.y == np.arange(k)[:, None]
        if (found := _newton(rows, own, weight, l2[free], theta[:, free])) is not None:
            theta[:, free] = found - found.mean(axis=0)
            return theta, True
    return None


def _newton(
    rows: np.ndarray, own: np.ndarray, weight: np.ndarray, ridge: np.ndarray, theta: np.ndarray
) -> np.ndarray | None:
    """rows (n, w); own (k, n), whether that is the row's class; weight (n,); ridge (w,); theta (k, w)."""
    columns = np.ascontiguousarray(rows.T)

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = theta @ columns
        z -= z.max(axis=0)
        odds = np.exp(z)
        total = odds.sum(axis=0)
        return weight @ (np.log(total) - (z * own).sum(axis=0)) + np.vdot(theta * ridge, theta) / 2, odds / total

    def precondition(vector: np.ndarray) -> np.ndarray:
        solved = np.matmul(inverses, vector[:, :, None])[:, :, 0]
        return solved - solved.sum(axis=0) / len(solved)

    def solve(p: np.ndarray, residual: np.ndarray, share: float) -> np.ndarray | None:
        """Conjugate gradients."""
        mass, step, direction = weight * p, np.zeros(residual.shape), precondition(residual)
        first = size = np.vdot(residual, direction)
        for _ in range(MOST_PRODUCTS):
            if size <= share * first:
                return step
            moves = direction @ columns
            moves -= np.einsum("kn,kn->n", p, moves)
            bent = (moves * mass) @ rows + ridge * direction
            length = size / np.vdot(direction, bent)
            step += length * direction
            residual = residual - length * bent
            fresh = precondition(residual)
            size, before = np.vdot(residual, fresh), size
            direction = fresh + size / before * direction
        return None

    (value, p), drift = evaluate(theta), 1.0
    inverses = np.linalg.inv((columns * (weight * (p * (1 - p)).mean(axis=0))) @ rows + np.diag(ridge))
    for steps in range(MOST_STEPS):
        if steps and steps % REFRESH == 0 and drift > STALE:
            inverses = np.linalg.inv((columns * (weight * p * (1 - p))[:, None]) @ rows + np.diag(ridge))
        downhill = (weight * (own - p)) @ rows - ridge * theta
        if (step := solve(p, downhill, min(max(drift**0.5, FINEST), ROUGHEST))) is None:
            return None
        drift = np.vdot(downhill, step) / 2 / value
        if not drift > DONE:
            return theta + step if drift >= 0 else None
        for length in 0.5 ** np.arange(10):
            lower, p = evaluate(theta + length * step)
            if lower < value * (1 - length * drift / 5) or drift < UNSEEN:
                break
        else:
            return None
        theta, value = theta + length * step, lower
    return None
