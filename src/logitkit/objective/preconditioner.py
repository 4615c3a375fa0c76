"""Cheap stand-ins for the Hessian, of the form (curvature between logits) ⊗ (Gram matrix) + ridge.

With two classes the first factor is 1. The Gram matrix is kept whole, as an arrow, or as its diagonal.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from logitkit.matrices.matrix import bordered_gram, logits
from logitkit.objective.cholesky import SMALLEST_SHIFT, Cholesky
from logitkit.objective.objective import Objective
from logitkit.sources.source import Block

Solve = Callable[[np.ndarray], np.ndarray]


class Form(Enum):
    WHOLE = auto()
    ARROW = auto()  # Also exact: the block between a wide category's own levels is diagonal.
    DIAGONAL = auto()  # Of the columns centred at their means, so that the intercept comes apart from them.


class _Sums(NamedTuple):
    between_logits: np.ndarray
    rows: np.ndarray  # The Gram matrix's rows for the head columns.
    diagonal: np.ndarray


def preconditioner(objective: Objective, theta: np.ndarray, form: Form) -> Solve:
    """One pass. The result maps a gradient to an approximate H⁻¹·gradient."""
    is_head = np.full(objective.shape[1], form is not Form.DIAGONAL)
    if form is Form.ARROW:
        is_head[1 + objective.source.exclusive] = False
    is_head[0] = True
    sums = _sum(objective, theta, form, np.flatnonzero(is_head[1:]))

    strengths, mixes = np.linalg.eigh(sums.between_logits / np.trace(sums.between_logits))
    if objective.likelihood.symmetric:  # The weakest mix moves all logits together, and has no gradient.
        strengths, mixes = np.maximum(strengths[1:], SMALLEST_SHIFT), mixes[:, 1:]
        mixes = mixes - mixes.mean(axis=0)
    free, l2 = objective.free, objective.penalty.l2
    rows = sums.rows if free.all() else sums.rows * free * free[is_head, None]
    factor = _centred_diagonal if form is Form.DIAGONAL else _arrow
    solvers = [factor(rows * s, np.where(free, sums.diagonal * s + l2, 1), is_head) for s in strengths]
    if len(mixes) == 1:
        return lambda gradient: solvers[0](gradient[0])[None]
    return lambda gradient: mixes @ [solve(g) for solve, g in zip(solvers, mixes.T @ gradient, strict=True)]


def _sum(objective: Objective, theta: np.ndarray, form: Form, head: np.ndarray) -> _Sums:
    likelihood = objective.likelihood

    def on_block(block: Block) -> _Sums:
        X = block.X
        curvature = likelihood.curvature(logits(X, theta, block.outcome), block.outcome)
        weight = curvature.trace()
        if form is Form.WHOLE:
            rows = bordered_gram(X, weight)
            return _Sums(curvature.total(), rows, rows.diagonal())
        total = weight.sum()
        rows = (
            bordered_gram(X, weight, head)
            if len(head)
            else np.append(total, X.transposed_times(weight[None]))
        )
        return _Sums(
            curvature.total(), np.atleast_2d(rows), np.append(total, X.transposed_times(weight[None], True))
        )

    with np.errstate(over="ignore", invalid="ignore"):
        return objective.source.sum(on_block)


def _arrow(rows: np.ndarray, diagonal: np.ndarray, is_head: np.ndarray) -> Solve:
    """Eliminate the diagonal block, and factor its Schur complement."""
    corner, root = rows[:, is_head], np.sqrt(np.where(diagonal > 0, diagonal, 1)[~is_head])
    np.fill_diagonal(corner, diagonal[is_head])
    side = rows[:, ~is_head] / root
    schur = Cholesky(corner - side @ side.T, diagonal[is_head])

    def solve(gradient: np.ndarray) -> np.ndarray:
        step, tail = np.empty_like(gradient), gradient[~is_head] / root
        step[is_head] = schur.solve(gradient[is_head] - side @ tail)
        step[~is_head] = (tail - step[is_head] @ side) / root
        return step

    return solve


def _centred_diagonal(rows: np.ndarray, diagonal: np.ndarray, _: np.ndarray) -> Solve:
    """Eliminate the intercept, and keep the diagonal of its Schur complement."""
    mean = rows[0, 1:] / diagonal[0]
    spread = np.maximum(diagonal[1:] - mean * rows[0, 1:], SMALLEST_SHIFT * diagonal[1:])
    inverse = 1 / np.where(spread > 0, spread, 1)

    def solve(gradient: np.ndarray) -> np.ndarray:
        slopes = (gradient[1:] - mean * gradient[0]) * inverse
        return np.append(gradient[0] / diagonal[0] - mean @ slopes, slopes)

    return solve
