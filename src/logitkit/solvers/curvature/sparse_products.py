"""Products with the Hessian of sparse rows in memory, and its diagonal as a preconditioner.

A vector has shape (p + 1, width), with the intercept first, so that an entry of X touches adjacent numbers. The width
is the number of logits, padded to whole SIMD lanes if there are several.
"""

from __future__ import annotations

from dataclasses import replace
from operator import iadd
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from logitkit.matrices.building import from_array
from logitkit.matrices.mixed import Mixed, as_sparse
from logitkit.matrices.source import Block
from logitkit.matrices.sparse import Sparse, Storage, add_paired, paired_dot, stored_at
from logitkit.matrices.sparse_loops import gather, scatter
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.simd import add_multiple, aligned_zeros, padded
from logitkit.runtime.threads import in_order, shared_sum
from logitkit.solvers.curvature.preconditioner import principal_axes
from logitkit.solvers.curvature.products import HostVectors, Staleness, damped_masses
from logitkit.solvers.objective import Objective, Point

# Rare columns leave many eigenvalues equal to the ridge, a cluster that the whole diagonal would break up.
# So the preconditioner takes only this share of the loss's diagonal (after Hsia, Chiang and Lin 2018).
DIAGONAL_SHARE = 0.2
DIAGONAL_LASTS = 1e-2, 6  # It is measured again after this relative decrease and this many products.
NEGLIGIBLE = 1e-12  # Relative to a block's largest. A smaller curvature would only make slow, subnormal numbers.
COPY_RUN = 2**20  # Values that a thread converts at a time. With the shorter runs of `in_runs` it takes 40% longer.
# After a solve of so many products the Hessian itself is worth making, if the usual row has at most so many entries.
WORTH_ASSEMBLING, SHORT_ROWS = 100, 32
SCALED_RUN = 2**18  # Values that a thread preconditions at a time.
MOST_TURNED = 512  # Dense columns. Rotating more would cost as much as a fit.


class _Part(NamedTuple):
    storage: Storage
    mass: np.ndarray  # Rows by logits: w·p or, with two classes, w·p·(1 − p).


class SparseProducts(HostVectors):
    cost = 0.4
    order: Literal["C", "F"] = "F"

    def __init__(self, X: Sparse, n_logits: int, dtype: type[np.floating] = np.float32) -> None:
        self._k, self._dtype = n_logits, dtype
        self._shape = X.shape[1] + 1, 1 if n_logits == 1 else padded(n_logits)
        self._values = None if X.values is None else _converted(X.values, dtype)
        self._staleness = Staleness(*DIAGONAL_LASTS)
        self._X, self._may_assemble = X, n_logits == 1

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[_Part]:
        assert isinstance(block.X, Sparse)
        if self._k == 1:
            own = objective.likelihood.curvature(z, block.outcome).diagonal
        else:
            own = damped_masses(objective.likelihood, z, block.outcome, drift)
        mass = np.zeros((z.shape[1], self._shape[1]), self._dtype)
        _transpose(own, NEGLIGIBLE * own.max(), mass)
        return [_Part(block.X.storage, mass)]

    def use(self, objective: Objective, point: Point, drift: float, products: int) -> None:
        self._parts, self._free, self._ridge = point.extra, objective.free, objective.penalty.l2.astype(self._dtype)
        self._gram = None
        if self._may_assemble and (products >= WORTH_ASSEMBLING or self._dtype is np.float64):  # Float32 gave way.
            self._gram = self._assembled()
            self._may_assemble = self._gram is not None
        if self._staleness.is_due(drift, products):
            self._mean, self._inverse = shared_sum(self._moments, self._parts, iadd)
            _invert_diagonal(self._mean, self._inverse, self._ridge, self._free, self._k)

    def pack(self, values: np.ndarray, factor: float) -> np.ndarray:
        vector = self._zeros()
        np.multiply(values.T, factor, out=vector[:, : self._k], casting="same_kind")
        return vector

    def unpack(self, vector: np.ndarray, factor: float) -> np.ndarray:
        values = np.multiply(vector.T[: self._k], factor, dtype=float, order="F")
        if self._k > 1:
            values -= np.full(self._k, 1 / self._k) @ values
        return values

    def times(self, vector: np.ndarray) -> np.ndarray:
        if self._gram is not None:
            return (self._ridge[:, None] * vector + self._gram @ vector).astype(self._dtype, copy=False)

        def on_part(part: _Part) -> np.ndarray:
            out = self._zeros()
            if part is self._parts[0]:
                np.multiply(self._ridge[:, None], vector, out=out)
            if self._k == 1:
                paired = np.empty(2 * len(vector), self._dtype)
                _binary_product(part.storage, self._values, part.mass.ravel(), vector.ravel(), paired, out.ravel())
            else:
                move = np.empty(self._shape[1], self._dtype)
                _softmax_product(part.storage, self._values, part.mass, vector, move, out)
            return out

        return shared_sum(on_part, self._parts, iadd)

    def precondition(self, vector: np.ndarray) -> np.ndarray:
        """The diagonal is that of the centred columns, which decouples them from the intercept."""
        if self._k == 1:
            out = (vector - self._mean * vector[0]) * self._inverse
            out[0] -= np.vdot(self._mean, out)
            return out
        out = self._zeros()

        def on_run(run: slice) -> np.ndarray:
            shift = np.zeros(self._shape[1], self._dtype)
            _scale_softmax(self._mean[run], self._inverse[run], vector[run], vector[0], self._k, shift, out[run])
            return shift

        shift = shared_sum(on_run, tiles(*self._shape, SCALED_RUN), iadd)[: self._k]
        out[0, : self._k] -= shift - shift.mean()
        return out

    def _assembled(self) -> sparse.csr_array | None:
        """The loss's Hessian, if it has far fewer entries than X, as it has for many rows of a few categories."""
        X, entries = replace(self._X, values=self._values), self._X.cost.values
        if np.square(np.diff(X.starts), dtype=float).sum() > SHORT_ROWS * entries:
            return None

        def of_part(part: _Part) -> sparse.csr_array:
            rows = replace(X, starts=part.storage[0].view(X.starts.dtype)).to_scipy()
            rows = sparse.hstack([sparse.csr_array(np.ones(part.mass.shape)), rows], "csr", float)
            rows.data *= np.repeat(np.sqrt(part.mass[:, 0], dtype=float), np.diff(rows.indptr))
            return rows.T.tocsr() @ rows

        gram = sparse.csr_array((self._shape[0],) * 2)
        for own in in_order(of_part, iter(self._parts)):  # From an iterator, only a few are made ahead.
            if (gram := gram + own).nnz > entries / 2:
                return None
        return gram

    def _zeros(self) -> np.ndarray:
        return aligned_zeros(*self._shape, dtype=self._dtype)

    def _moments(self, part: _Part) -> np.ndarray:
        """Σ v·x and Σ v·x² for each logit's curvature v."""
        out = np.zeros((2, *self._shape), self._dtype)
        _add_moments(part.storage, self._values, part.mass, np.empty(self._shape[1], self._dtype), out[0], out[1])
        return out


class TurnedProducts(SparseProducts):
    """For mixed rows, of which it keeps a copy with the dense columns turned to their principal axes."""

    def __init__(self, objective: Objective, X: Mixed, dtype: type[np.floating] = np.float32) -> None:
        self._places, self._basis, values = principal_axes(objective, X)
        super().__init__(as_sparse(replace(X, dense=from_array(values)), dtype), objective.shape[0], dtype)

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[_Part]:
        own = self._X.rows(slice(block.start, block.start + z.shape[1]))
        return super().of_block(objective, drift, block._replace(X=own), z)

    def use(self, objective: Objective, point: Point, drift: float, products: int) -> None:
        l2 = objective.penalty.l2.copy()
        l2[self._places] = l2[self._places] @ self._basis**2
        super().use(replace(objective, penalty=replace(objective.penalty, l2=l2)), point, drift, products)

    def pack(self, values: np.ndarray, factor: float) -> np.ndarray:
        turned = values.copy(order="K")
        turned[:, self._places] = values[:, self._places] @ self._basis
        return super().pack(turned, factor)

    def unpack(self, vector: np.ndarray, factor: float) -> np.ndarray:
        values = super().unpack(vector, factor)
        values[:, self._places] = values[:, self._places] @ self._basis.T
        return values


def _converted(values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    if values.dtype == dtype:
        return values
    copy = np.empty(len(values), dtype)
    list(in_order(lambda run: np.copyto(copy[run], values[run], "same_kind"), tiles(len(values), 1, COPY_RUN)))
    return copy


@kernel
def _transpose(mass: np.ndarray, least: float, out: np.ndarray) -> None:
    """out (n, width) = the transpose of mass (k, n), with 0 for entries up to `least`."""
    for i in range(len(out)):
        for a in range(len(mass)):
            out[i, a] = mass[a, i] if mass[a, i] > least else 0.0


@kernel
def _binary_product(
    storage: Storage,
    values: np.ndarray | None,
    variance: np.ndarray,
    vector: np.ndarray,
    paired: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (p + 1,) += the Hessian times vector (p + 1,). variance (n,); scratch paired (2·(p + 1),)."""
    for j in range(vector.size):
        paired[2 * j], paired[2 * j + 1] = vector[j], out[j]
    columns, total = paired[2:], 0.0
    for i in range(variance.size):
        pull = variance[i] * (paired[0] + paired_dot(storage, values, i, columns))
        add_paired(storage, values, i, pull, columns)
        total += pull
    paired[1] += total
    for j in range(vector.size):
        out[j] = paired[2 * j + 1]


@kernel
def _softmax_product(
    storage: Storage, values: np.ndarray | None, mass: np.ndarray, vector: np.ndarray, move: np.ndarray, out: np.ndarray
) -> None:
    """out (p + 1, width) += the Hessian times vector (p + 1, width). mass (n, width); scratch move (width,)."""
    (starts, indices), by_column, sums = storage, vector[1:], out[1:]
    for i in range(len(mass)):
        for a in range(move.size):
            move[a] = vector[0, a]
        gather(move, by_column, indices, values, starts[i], starts[i + 1], False)
        weight, moved = np.float32(1e-35), np.float32(0)
        for a in range(move.size):
            weight += mass[i, a]
            moved += mass[i, a] * move[a]
        for a in range(move.size):
            move[a] = mass[i, a] * (move[a] - moved / weight)
        add_multiple(out[0], np.float32(1), move)
        scatter(move, sums, indices, values, starts[i], starts[i + 1], False)


@kernel
def _add_moments(
    storage: Storage, values: np.ndarray | None, mass: np.ndarray, v: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    """sums += Σ v·x and squares += Σ v·x², both (p + 1, width). mass (n, width); scratch v (width,)."""
    starts, indices = storage
    for i in range(len(mass)):
        if v.size == 1:
            sums[0, 0] += mass[i, 0]
            for entry in range(starts[i], starts[i + 1]):
                j, x = 1 + np.intp(indices[entry]), stored_at(values, entry)
                sums[j, 0] += mass[i, 0] * x
                squares[j, 0] += mass[i, 0] * x * x
            continue
        weight = np.float32(1e-35)
        for a in range(v.size):
            weight += mass[i, a]
        for a in range(v.size):
            v[a] = mass[i, a] * (weight - mass[i, a]) / weight
        add_multiple(sums[0], np.float32(1), v)
        scatter(v, sums[1:], indices, values, starts[i], starts[i + 1], False)
        scatter(v, squares[1:], indices, values, starts[i], starts[i + 1], True)


@kernel
def _invert_diagonal(sums: np.ndarray, squares: np.ndarray, ridge: np.ndarray, free: np.ndarray, k: int) -> None:
    """Turn the sums into the columns' means, and the squares into the inverse of the centred diagonal.

    sums, squares (p + 1, width); ridge, free (p + 1,).
    """
    for a in range(k):
        squares[0, a] = 1 / sums[0, a] if free[0] and sums[0, a] > 0 else 0.0
        sums[0, a] = 0.0
    for j in range(1, len(sums)):
        for a in range(k):
            mean = sums[j, a] * squares[0, a]
            diagonal = ridge[j] + DIAGONAL_SHARE * max(squares[j, a] - mean * sums[j, a], 1e-5 * squares[j, a])
            sums[j, a], squares[j, a] = mean, 1 / diagonal if free[j] and diagonal > 0 else 0.0
    for a in range(k):
        squares[0, a] /= DIAGONAL_SHARE


@kernel
def _scale_softmax(
    mean: np.ndarray,
    inverse: np.ndarray,
    vector: np.ndarray,
    intercept: np.ndarray,
    k: int,
    shift: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = some rows of a vector, scaled by the diagonal, and centred over the k logits as the optimum is.

    shift += what the intercept must make up for. mean, inverse, vector, out (m, width); intercept, shift (width,).
    """
    for j in range(len(out)):
        total = np.float32(0)
        for a in range(shift.size):
            own = (vector[j, a] - mean[j, a] * intercept[a]) * inverse[j, a]
            shift[a] += mean[j, a] * own
            out[j, a] = own
            total += own
        total /= np.float32(k)
        for a in range(shift.size):
            out[j, a] -= total if a < k else np.float32(0)
