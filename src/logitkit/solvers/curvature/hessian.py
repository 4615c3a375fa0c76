"""The exact Hessian, in float64. Its rows follow `theta.ravel()`, or each logit's `Objective.basis`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import singledispatch
from itertools import combinations
from math import comb

import numpy as np

from logitkit.matrices.building import from_array
from logitkit.matrices.dense import Dense, SmallDense
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.pair_grams import cost_together, count_values, pair_grams
from logitkit.matrices.source import Block, Matrix, bordered_gram, bordered_sums
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import Curvature, Likelihood
from logitkit.responses.multinomial import SoftmaxCurvature
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order, in_runs
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import CALL

HESSIAN_TILE = 2**18  # Values written out at a time.
SMALL_GRAM = 2e5  # One that costs less is not worth a call of its own.


def gram_in_basis(X: Matrix, weight: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    """The Gram matrix of [1, X]·basis. Forming the product first keeps the digits that squaring would lose."""
    if basis is None:
        return bordered_gram(X, weight)
    gram, plain = np.zeros((basis.shape[1],) * 2), (np.count_nonzero(basis, axis=0) == 1) & (basis.sum(axis=0) == 1)
    # Columns as they stand have a cheaper Gram matrix of their own. And only rows on the host can be written out.
    if plain.mean() > 0.5 or not isinstance(weight, np.ndarray):
        own, mixed = basis[:, plain].argmax(axis=0), basis[:1, ~plain].T + X.times(basis[1:, ~plain].T)
        gram[np.ix_(plain, plain)] = bordered_gram(X, weight)[np.ix_(own, own)]
        gram[np.ix_(~plain, plain)] = across = bordered_sums(X, mixed * weight)[:, own]
        gram[np.ix_(plain, ~plain)], gram[np.ix_(~plain, ~plain)] = across.T, mixed * weight @ mixed.T
        return gram
    for tile in tiles(len(weight), len(basis), HESSIAN_TILE, len(basis)):
        gram += from_array(basis[0] + X.rows(tile).to_array() @ basis[1:]).gram(weight[tile])
    return gram


def loss_hessian(block: Block, z: np.ndarray, likelihood: Likelihood, basis: np.ndarray | None) -> np.ndarray:
    """One block's share at the logits z, without the penalty."""
    X, curvature = block.X, likelihood.curvature(z, block.outcome)
    if likelihood.n_logits == 1:
        return gram_in_basis(X, curvature.entry(0, 0), basis)
    return many_class_hessian(curvature, X, likelihood.n_logits, basis)


@singledispatch
def many_class_hessian(curvature: Curvature, X: Matrix, k: int, basis: np.ndarray | None) -> np.ndarray:
    """A device has its own."""
    if isinstance(curvature, SoftmaxCurvature) and basis is None:
        if _has_small_grams(X):
            return _all_pairs_at_once(curvature.root, X.to_array())
        return between_classes(X, curvature.root, curvature.root / 2)
    return _by_pairs(X, k, lambda a, b: -curvature.entry(a, b), basis)


def between_classes(X: Matrix, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The Gram matrix of the differences between classes. Each pair's weights are left[a]·right[b] and the reverse."""
    k, n_pairs = len(left), comb(len(left), 2)
    if _is_for_threads(X) and cost_together(X.shape, count_values(X), n_pairs) < n_pairs * (CALL + X.cost.gram):
        return _from_pairs(pair_grams(X, left, right), k, 1 + X.shape[1])
    return _by_pairs(X, k, lambda a, b: left[a] * right[b] + left[b] * right[a], None)


def _is_for_threads(X: Matrix) -> bool:
    """A small matrix is not worth them, and a device's stream belongs to the calling thread."""
    return isinstance(X, Dense | Sparse | Mixed) and not isinstance(X, SmallDense)


def _by_pairs(X: Matrix, k: int, weight: Callable[[int, int], np.ndarray], basis: np.ndarray | None) -> np.ndarray:
    """From a Gram matrix for each pair of the k classes in turn, with the rows' `weight` for that pair."""
    pairs, values = list(combinations(range(k), 2)), X.cost.values if _is_for_threads(X) else 0
    grams = in_order(lambda pair: gram_in_basis(X, weight(*pair), basis), pairs, values)
    return _from_pairs(grams, k, 1 + X.shape[1] if basis is None else basis.shape[1])


def _from_pairs(grams: Iterable[np.ndarray], k: int, width: int) -> np.ndarray:
    blocks = np.zeros((k, width, k, width))
    for (a, b), own in zip(combinations(range(k), 2), grams, strict=True):
        blocks[a, :, b] = blocks[b, :, a] = -own
    return with_diagonal(blocks)


def with_diagonal(blocks: np.ndarray) -> np.ndarray:
    """Adding a constant to all logits leaves the softmax unchanged, so each row of blocks sums to 0."""
    own = np.einsum("aiaj->aij", blocks)
    own[...] = 0
    own[...] = -blocks.sum(axis=2)
    return blocks.reshape(len(blocks) * blocks.shape[1], -1)


def _has_small_grams(X: Matrix) -> bool:
    small = isinstance(X, Dense) and X.cost.gram < SMALL_GRAM and 2 * count_values(X) > X.cost.values
    return small or isinstance(X, SmallDense)


def _all_pairs_at_once(root: np.ndarray, values: np.ndarray) -> np.ndarray:
    """As `_by_pairs`, in one product. With few values, a call for each pair costs more than its arithmetic."""
    (k, n), columns = root.shape, np.vstack([np.ones(len(values)), values.T])
    pairs = np.zeros(2 * [k * len(columns)])
    for rows in tiles(n, len(pairs), HESSIAN_TILE):
        scaled = (root[:, None, rows] * columns[:, rows]).reshape(len(pairs), -1)
        pairs -= scaled @ scaled.T
    return with_diagonal(pairs.reshape(k, len(columns), k, -1))


def evaluate_with_hessian(objective: Objective, theta: np.ndarray) -> Point:
    """One pass. The point's `extra` is the loss's Hessian."""
    likelihood, basis = objective.likelihood, objective.basis
    return objective.evaluate(theta, lambda block, z: loss_hessian(block, z, likelihood, basis))


def penalised_hessian(objective: Objective, of_loss: np.ndarray) -> np.ndarray:
    """With the ridge, and made definite in the directions that symmetric logits leave open."""
    k, basis, (l1, l2) = objective.shape[0], objective.basis, objective.penalty.strengths
    given = of_loss.reshape(k, len(of_loss) // k, k, -1)
    shared = np.zeros((1, 1))  # What is added to the block of every pair of logits.
    blocks, ridge = np.empty(given.shape), l2 if basis is None else basis.T * l2 @ basis
    if objective.likelihood.symmetric:
        # Moving all of a column's logits together changes no loss, and without a lasso its optimum sums to
        # zero over them. Curvature added in that direction leaves steps as they are.
        shared = (np.einsum("aiaj->ij", given) + k * (np.diag(l2) if basis is None else ridge)) / k**2
        shared = shared * np.outer(l1 == 0, l1 == 0) if l1.any() else shared
    in_runs(lambda logits: np.add(given[logits], shared[:, None], out=blocks[logits]), k, given[0].size)
    np.einsum("aiai->ai" if basis is None else "aiaj->aij", blocks)[...] += ridge
    return blocks.reshape(of_loss.shape)


class Hessian:
    """The objective's Hessian, factored: over the free columns, or the entries of theta that `moving` marks."""

    def __init__(self, objective: Objective, of_loss: np.ndarray, moving: np.ndarray | None = None) -> None:
        self.k, self.free, self.basis = objective.shape[0], objective.free, objective.basis
        self.moving = np.broadcast_to(self.free if moving is None else moving, objective.shape)
        matrix = penalised_hessian(objective, of_loss)
        if self.basis is None and not self.moving.all():
            matrix = matrix.compress(self.moving.ravel(), axis=0).compress(self.moving.ravel(), axis=1)
        self.factor = Cholesky(matrix)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹·gradient, shaped as theta."""
        if self.basis is not None:
            return self.factor.solve((gradient @ self.basis).ravel()).reshape(self.k, -1) @ self.basis.T
        step = np.zeros(gradient.shape)
        step[self.moving] = self.factor.solve(gradient[self.moving])
        return step

    def inverse(self) -> np.ndarray:
        """H⁻¹ over `theta.ravel()`, 0 for fixed columns. With symmetric logits, only differences mean anything."""
        basis = np.eye(len(self.free))[:, self.free] if self.basis is None else self.basis
        directions = np.kron(np.eye(self.k), basis)
        return directions @ self.factor.solve(directions.T)
