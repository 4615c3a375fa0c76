"""Cheap stand-ins for the Hessian, for quasi-Newton solvers to correct, and axes on which they work better."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.matrices.building import from_array
from logitkit.matrices.dense import MOST_VALUES, SmallDense
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Block, bordered_gram, bordered_sums, logits
from logitkit.responses.likelihood import Likelihood
from logitkit.runtime.threads import in_order
from logitkit.solvers.curvature.cholesky import SMALLEST_SHIFT, Cholesky
from logitkit.solvers.curvature.hessian import Hessian, many_class_hessian
from logitkit.solvers.objective import NotFiniteError, Objective

Solve = Callable[[np.ndarray], np.ndarray]  # From a gradient to an approximate H⁻¹·gradient.

MOST_LOGITS = 24  # For the exact correction, whose matrix has their square as its side.
DISTINCT_LOGITS = 1e-6  # The least pivot at which the logits still span as many directions as there are.
FACTOR_PER_VALUE = 32  # A Cholesky factor takes as long as reading its side cubed, over this, in values.
DISTINCT = 1e-9  # Directions are told apart down to this share of the columns' lengths.


class Structure(Enum):
    """The first two stand for (curvature between logits) ⊗ (Gram matrix), exact with two classes."""

    WHOLE = auto()
    ARROW = auto()  # The Gram block between a wide category's own levels is diagonal, and is kept so.
    DIAGONAL = auto()  # For each logit, with the columns centred so that the intercept comes apart from them.


class _Sums(NamedTuple):
    rows: np.ndarray  # Of the Gram matrix: the head columns', or for a diagonal each logit's intercept's.
    diagonal: np.ndarray
    between_logits: np.ndarray | None = None
    of_logits: np.ndarray | None = None  # The exact Hessian, with the logits themselves as the columns.


class CurvatureModel:
    """The loss's curvature as last measured, on an objective's own rows or on a sample of them."""

    def __init__(self, measured_on: Objective, structure: Structure, cost: float, corrected: bool = False) -> None:
        """A `corrected` whole form has the exact Hessian along the logits."""
        self.measured_on, self.structure, self._corrected = measured_on, structure, corrected
        self.cost = cost  # Of one measurement, in passes.
        self.drift = np.inf  # How far theta has moved since, as a relative decrease of the objective.
        self.is_head = np.ones(measured_on.shape[1], bool)
        if structure is Structure.ARROW:
            self.is_head[1 + measured_on.source.exclusive] = False

    def measure(self, theta: np.ndarray) -> None:
        objective, head = self.measured_on, np.flatnonzero(self.is_head[1:])
        on_block = partial(_block_sums, objective.likelihood, self.structure, self._corrected, head, theta)
        self._sums = objective.source.sum(on_block)
        if not np.isfinite(self._sums.diagonal).all():
            raise NotFiniteError
        self.drift, self._theta = 0.0, theta

    def solver(self, objective: Objective) -> Solve:
        """With this objective's ridge and free columns."""
        (rows, diagonal, between, of_logits), free, l2 = self._sums, objective.free, objective.penalty.l2
        if between is None:
            solve = _centred_diagonal(rows * free * free[0], np.where(free, diagonal + l2, 1))
            # Without a lasso, theta stays where it sums to zero over the logits.
            return (
                _summing_to_zero(solve) if objective.likelihood.symmetric and not objective.penalty.l1.any() else solve
            )

        strengths, mixes = np.linalg.eigh(between := between / np.trace(between))
        if objective.likelihood.symmetric:  # The weakest mix moves all logits together, and has no gradient.
            strengths, mixes = (np.maximum(strengths[1:], SMALLEST_SHIFT), mixes[:, 1:] - mixes[:, 1:].mean(axis=0))
        rows = rows if free.all() else rows * free * free[self.is_head, None]

        def factored(strength: float) -> Solve:
            return _arrow(rows * strength, np.where(free, diagonal * strength + l2, 1), self.is_head)

        solvers = list(in_order(factored, strengths, rows.size * len(rows) / FACTOR_PER_VALUE))

        def kronecker(gradient: np.ndarray) -> np.ndarray:
            return mixes @ [solve(g) for solve, g in zip(solvers, mixes.T @ gradient, strict=True)]

        # The Kronecker form is worst along the logits themselves, which are what curvature depends on. There
        # the exact Hessian is small, and takes its place.
        basis = _along_logits(self._theta) * free[:, None]
        if of_logits is None or Cholesky(gram := basis.T @ rows @ basis).pivots.min() < DISTINCT_LOGITS:
            return kronecker
        along_logits = replace(objective, basis=basis)
        exact, modelled = Hessian(along_logits, of_logits), Hessian(along_logits, np.kron(between, gram))
        return lambda gradient: kronecker(gradient) + exact.solve(gradient) - modelled.solve(gradient)


@np.errstate(over="ignore", invalid="ignore")
def _block_sums(
    likelihood: Likelihood, structure: Structure, corrected: bool, head: np.ndarray, theta: np.ndarray, block: Block
) -> _Sums:
    X = block.X
    z = logits(X, theta, block.outcome)
    curvature = likelihood.curvature(z, block.outcome)
    if structure is Structure.DIAGONAL:
        each = curvature.diagonal
        return _Sums(bordered_sums(X, each), bordered_sums(X, each, squared=True))
    weight = curvature.trace()
    if structure is Structure.ARROW:
        return _Sums(bordered_gram(X, weight, head), bordered_sums(X, weight[None], True)[0], curvature.total())
    rows, exact = bordered_gram(X, weight), None
    if corrected and 1 < len(z) <= min(MOST_LOGITS, X.shape[1]):
        if isinstance(z, np.ndarray):  # On the host, the logits can serve as columns without another product.
            X, basis = SmallDense(z[1:].T) if z.size <= MOST_VALUES else from_array(z[1:].T), None
        else:
            basis = _along_logits(theta)
        exact = many_class_hessian(curvature, X, len(z), basis)
    return _Sums(rows, rows.diagonal(), curvature.total(), exact)


def _along_logits(theta: np.ndarray) -> np.ndarray:
    """A basis of the intercept, and of every logit but the first."""
    return np.column_stack([np.eye(theta.shape[1], 1), theta[1:].T])


def _arrow(rows: np.ndarray, diagonal: np.ndarray, is_head: np.ndarray) -> Solve:
    """Eliminate the diagonal block, and factor its Schur complement."""
    corner = rows[:, is_head]
    np.fill_diagonal(corner, diagonal[is_head])
    if is_head.all():
        return Cholesky(corner).solve
    root = np.sqrt(np.where(diagonal > 0, diagonal, 1)[~is_head])
    side = rows[:, ~is_head] / root
    schur = Cholesky(corner - side @ side.T, diagonal[is_head])

    def solve(gradient: np.ndarray) -> np.ndarray:
        step, tail = np.empty_like(gradient), gradient[~is_head] / root
        step[is_head] = schur.solve(gradient[is_head] - side @ tail)
        step[~is_head] = (tail - step[is_head] @ side) / root
        return step

    return solve


def _centred_diagonal(rows: np.ndarray, diagonal: np.ndarray) -> Solve:
    """Eliminate the intercept, and keep the diagonal of its Schur complement."""
    mean = rows / diagonal[:, :1]
    mean[:, 0] = 0
    spread = np.maximum(diagonal - mean * rows, SMALLEST_SHIFT * diagonal)
    inverse = 1 / np.where(spread > 0, spread, 1)

    def solve(gradient: np.ndarray) -> np.ndarray:
        step = (gradient - mean * gradient[:, :1]) * inverse
        step[:, 0] -= np.einsum("kj,kj->k", mean, step)
        return step

    return solve


def _summing_to_zero(solve: Solve) -> Solve:
    def projected(gradient: np.ndarray) -> np.ndarray:
        step = solve(gradient)
        return step - step.mean(axis=0)

    return projected


class Axes(NamedTuple):
    """Combinations of the intercept and the dense columns that are orthogonal under both XᵀX and the ridge.

    Dense columns among sparse ones, such as timestamps beside dummies, are often nearly dependent, and in units so
    large that no penalty hides it. Only on these axes can a diagonal, or float32, tell them apart.
    """

    places: np.ndarray  # Of those columns in theta, the intercept's first.
    basis: np.ndarray  # Those columns by axes. The first axis is the intercept, and a fixed column is an axis.
    values: np.ndarray  # Rows by the other axes.


def principal_axes(objective: Objective, X: Mixed) -> Axes:
    """By a generalised singular value decomposition (Golub and Van Loan 2013, section 8.7), without forming XᵀX."""
    places, values = np.append(0, 1 + np.flatnonzero(X.is_dense)), X.dense.to_array()
    if not np.isfinite(np.einsum("ij,ij", values, values)):
        raise NotFiniteError
    mean, free = values.mean(axis=0) * objective.free[0], objective.free[places[1:]]
    values -= mean
    turn = np.eye(len(free))
    if free.any():
        triangle = np.asarray(np.linalg.qr(values, "r"))[:, free]
        floor, ridge = DISTINCT * np.linalg.norm(triangle, axis=0), np.sqrt(objective.penalty.l2[places[1:]][free])
        orthogonal, whole = np.linalg.qr(np.vstack([triangle, np.diag(np.where(floor > 0, floor, 1)), np.diag(ridge)]))
        rotation = np.linalg.svd(orthogonal[-len(ridge) :]).Vh.T
        turn[np.ix_(free, free)] = solve_triangular(whole, rotation, check_finite=False)
    basis = np.block([[np.ones((1, 1)), -mean @ turn], [np.zeros((len(turn), 1)), turn]])
    return Axes(places, basis, values @ turn)
