"""The span of a model's columns: which repeat earlier ones, a basis for the rest, and whether others lie within it.

Rank is found from sums alone, to the accuracy of a QR factorisation.

A Gram matrix squares the condition number, so it cannot tell a dependent column from a nearly dependent one. It
only names the suspects. Each is replaced by its residual on the sound columns before it, and that is measured
again from the rows, until every column is either clear of the others or no more than rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri

from logitkit.inference.comparisons import Comparisons, TwoSides, in_tiles
from logitkit.matrices.building import from_array
from logitkit.matrices.source import Block, Source, bordered_gram, for_host
from logitkit.responses.binary import Binary
from logitkit.runtime.blocks import tiles
from logitkit.solvers.columns import AnyColumns, Columns
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.hessian import Hessian, evaluate_with_hessian, gram_in_basis
from logitkit.solvers.objective import Objective

ILL_CONDITIONED = 1e6  # Past this variance inflation, a Gram matrix's inverse has under eight right digits.
NEGLIGIBLE = 1e-11  # A residual this small beside its column is none. R's glm draws the same line.
ROUNDING = 1e-14  # What 15 written digits lose of a value.
TRACE = 1e-9  # A column's share in a combination, below which it is the rounding of a zero.
MOST_ROUNDS = 20  # Each resolves one more link of a chain such as x, x², x³.
MOST_WHITENED = 100  # Whitening adds digits, but mixes every column into all later ones and so makes dummies dense.

Weigh = Callable[[Block], np.ndarray]  # A weight for each comparison.
IN_SPAN = 1e-7  # The most of a column's length that may lie outside a span that holds it.


@dataclass(frozen=True, eq=False)
class Rank:
    """Combinations are rows over all the columns, each with a 1 for its own and nothing after that."""

    kept: np.ndarray  # For each column, whether it is independent of those before it.
    null: np.ndarray  # For each of the others, the combination with kept columns that vanishes.
    clear: np.ndarray  # For each kept column, a combination; together they are well conditioned.
    factor: Cholesky  # Of their Gram matrix.
    lengths: np.ndarray  # Of the columns.
    strained: bool  # Whether the kept columns are nearly dependent as they stand.

    def solve(self, right: np.ndarray) -> np.ndarray:
        """A solution of Gram·x = right."""
        return self.factor.solve(self.clear @ right) @ self.clear


def reveal(source: Source, comparisons: Comparisons, weigh: Weigh) -> Rank:
    """The rank of the weighted comparisons. One pass, and one more for each round that has suspects."""
    source = for_host(source)
    gram = source.sum(lambda block: comparisons.gram(block, weigh(block)))
    lengths, size = np.sqrt(gram.diagonal()), len(gram)
    logit, column = comparisons.coordinates
    of_ones = np.sqrt(np.bincount(logit, lengths**2 * (column == 0)))
    uncentred = lengths + of_ones[logit] * np.abs(np.append(0, source.centre))[column]
    combinations, kept, changed = np.eye(size), np.ones(size, bool), np.zeros(size, bool)
    for _ in range(MOST_ROUNDS):
        noise = np.maximum(NEGLIGIBLE * lengths, ROUNDING * (np.abs(combinations) @ uncentred))
        kept &= np.sqrt(gram.diagonal()) > noise
        index = np.flatnonzero(kept)
        factor = Cholesky(gram[np.ix_(index, index)])
        suspect = (inverse_factor(factor, scaled=True) ** 2).sum(axis=1) > ILL_CONDITIONED
        if not suspect.any():
            break
        sound, suspects = index[~suspect], index[suspect]
        combinations[suspects] -= _regress(gram, suspects, sound) @ combinations[sound]
        changed[suspects] = True
        again = np.flatnonzero(changed & kept)
        among, across = _measure(source, comparisons, weigh, combinations[again])
        gram[again], gram[:, again] = across, across.T
        gram[np.ix_(again, again)] = among
    null, clear = combinations[~kept], combinations[kept]
    if len(null):
        null = solve_triangular(null[:, ~kept], null, lower=True, unit_diagonal=True)
        clear -= clear[:, ~kept] @ null
        null[(np.abs(null) * lengths <= TRACE * lengths[~kept, None]) & kept] = 0
    return Rank(kept, null, clear, factor, lengths, bool(changed[kept].any()))


def inverse_factor(factor: Cholesky, scaled: bool = False) -> np.ndarray:
    """W such that W·A·Wᵀ = I; with `scaled`, for A scaled to a unit diagonal."""
    if not len(factor.scale):
        return np.empty((0, 0))
    inverse = np.tril(dtrtri(factor.lower, lower=True)[0])
    return inverse if scaled else inverse * factor.scale


@np.errstate(over="ignore", invalid="ignore")
def inverse_of(factor: Cholesky) -> np.ndarray:
    whiten = inverse_factor(factor)
    return whiten.T @ whiten


@np.errstate(over="ignore", invalid="ignore")
def is_ill_conditioned(factor: Cholesky, inverse: np.ndarray | None = None) -> bool:
    """Whether a variance inflation is above `ILL_CONDITIONED`. It is quicker with the matrix's `inverse`."""
    if inverse is None:
        return not ((inverse_factor(factor, scaled=True) ** 2).sum(axis=0) <= ILL_CONDITIONED).all()
    return not (inverse.diagonal() <= ILL_CONDITIONED * factor.scale**2).all()


def _regress(gram: np.ndarray, suspects: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """Each suspect's coefficients on the sound columns before it."""
    whiten = inverse_factor(Cholesky(gram[np.ix_(sound, sound)]))
    return (gram[np.ix_(suspects, sound)] @ whiten.T * (sound < suspects[:, None])) @ whiten


def _measure(
    source: Source, comparisons: Comparisons, weigh: Weigh, combinations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The products of these combinations with each other, and with the columns."""

    def on_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
        count, weight = len(combinations), weigh(block)
        among, across = np.zeros((count, count)), np.zeros(combinations.shape)
        for rows, tile in in_tiles(comparisons, block, count):
            margins = comparisons.margins(tile, combinations)
            weighted = margins * weight[:, rows]
            among += weighted.reshape(count, -1) @ margins.reshape(count, -1).T
            across += comparisons.transposed(tile, weighted)
        return among, across

    return source.sum(on_block)


class Aliases(NamedTuple):
    columns: np.ndarray  # Of theta.
    null: np.ndarray  # For each, a row like theta's that changes no logit, with a 1 in that column.

    @classmethod
    def none(cls, width: int) -> Aliases:
        return cls(np.empty(0, np.intp), np.empty((0, width)))

    def removed_from(self, theta: np.ndarray) -> np.ndarray:
        """The same logits, with 0 for every aliased column."""
        return theta - theta[:, self.columns] @ self.null


def without_aliases(columns: AnyColumns) -> tuple[AnyColumns, Aliases]:
    """With the aliased columns fixed and, if the rest are nearly dependent, a basis for them."""
    design = TwoSides(columns.free)

    def weigh(block: Block) -> np.ndarray:  # Rank depends on which rows have weight, and not on how much.
        return (block.outcome.weights() > 0) * np.array([[1.0], [0.0]])

    rank = reveal(columns.source, design, weigh)
    free, aliased = columns.free.copy(), np.flatnonzero(columns.free)[~rank.kept]
    free[aliased] = False
    whiten = rank.strained and len(rank.clear) <= MOST_WHITENED
    clear = inverse_factor(rank.factor) @ rank.clear if whiten else rank.clear
    basis = design.to_theta(clear)[:, 0].T if rank.strained else None
    return replace(columns, free=free, basis=basis), Aliases(aliased, design.to_theta(rank.null)[:, 0])


# Combinations of nearly dependent columns that are clear of each other. Each uses only earlier columns.


def whitened(objective: Objective, theta: np.ndarray) -> Objective:
    """With a basis for the rows as the fit weighs them, which may be far more uneven than the design."""
    k, basis = objective.shape[0], objective.basis
    hessian = evaluate_with_hessian(objective, theta).extra
    pooled = np.einsum("aiaj->ij", hessian.reshape(k, len(hessian) // k, k, -1))
    if basis is None:
        basis, pooled = np.eye(len(pooled))[:, objective.free], pooled[np.ix_(objective.free, objective.free)]
    return replace(objective, basis=basis @ inverse_factor(Cholesky(pooled)).T)


def in_basis(columns: AnyColumns) -> tuple[AnyColumns, np.ndarray]:
    """With its basis written out as its columns, and the triangular matrix that takes the new theta to the old.

    The old columns need huge coefficients, whose rounding would swamp the small steps of a search.
    """
    axes = np.eye(len(columns.free))
    if columns.basis is None:
        return columns, axes
    axes[:, columns.free] = columns.basis
    axes[0, 0] = 1.0
    return replace(columns, source=columns.source.map(partial(_combined, axes)), basis=None), axes


def _combined(axes: np.ndarray, block: Block) -> Block:
    values = np.empty(block.X.shape, order="F")
    for rows in tiles(*values.shape):
        values[rows] = axes[0, 1:] + block.X.rows(rows).to_array() @ axes[1:, 1:]
    return block._replace(X=from_array(values))


# Models inside models: the restrictions that make one model of another.


class Span:
    """Weighted least squares on the free columns."""

    def __init__(self, columns: Columns) -> None:
        source, basis = columns.source, columns.basis
        self.source = source
        self.gram = source.sum(lambda block: bordered_gram(block.X, block.outcome.weights()))
        in_basis = self.gram
        if basis is not None:
            in_basis = source.sum(lambda block: gram_in_basis(block.X, block.outcome.weights(), basis))
        self.solver = Hessian(Objective(source, columns.penalty, columns.free, Binary(), basis=basis), in_basis)

    def of_own(self, columns: np.ndarray) -> np.ndarray:
        """A theta, in each row, for each of the source's columns at these positions in theta."""
        return np.reshape([self.solver.solve(self.gram[j, None]) for j in columns], (-1, len(self.gram)))

    def fit(self, values: np.ndarray) -> np.ndarray | None:
        """The theta, of one row, that gives each of the source's rows its value; None if there is none."""
        theta = np.zeros((1, len(self.gram)))

        def on_block(block: Block) -> tuple[float, np.ndarray]:
            rest = values[block.span] - theta[0, 0] - block.X.times(theta[:, 1:])
            weighted = rest * block.outcome.weights()
            return np.vdot(weighted, rest), np.append(weighted.sum(), block.X.transposed_times(weighted))

        squares = []
        for _ in range(3):  # Solve, correct for rounding, and measure what is left.
            left, products = self.source.sum(on_block)
            theta = theta + self.solver.solve(products[None])
            squares.append(left)
        return theta if squares[-1] <= IN_SPAN**2 * squares[0] else None

    def restrictions(self, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Columns that span the combinations of theta[own] that are 0 for every theta among the rows of `others`."""
        held = np.zeros((len(self.gram), len(own) - len(others)))
        scale = np.sqrt(self.gram.diagonal()[own, None])
        held[own] = scale * np.linalg.qr(scale * others[:, own].T, mode="complete").Q[:, len(others) :]
        return held
