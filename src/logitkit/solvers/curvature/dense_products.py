"""Products with the many-class Hessian of dense rows in memory, in float32, preconditioned class by class.

Once the fit is roughly right, each row has curvature in only a few classes, which differ from row to row. So a
product visits only those pairs of row and class, and each class's Gram matrix needs only its own few rows.
A vector has shape (k, width): logits by columns, as theta is, padded with zeros after the last column.
"""

from __future__ import annotations

from operator import iadd
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from logitkit.matrices.memory import GOLDEN
from logitkit.matrices.row_major import RowMajor, Storage, by_rows, row
from logitkit.matrices.source import Block, Matrix
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.prefetching import prefetch
from logitkit.runtime.simd import DOT_LANES, add_multiple, aligned_zeros, dot, padded, padded_dot
from logitkit.runtime.threads import in_order, shared_sum
from logitkit.solvers.curvature.products import HostVectors, Staleness, damped_masses
from logitkit.solvers.objective import Objective, Point

# A pair with less than this share of a row's mean curvature is kept at random, and reweighted to be unbiased.
THIN_FAR, THIN_NEAR = 0.1, 0.01
FAR_DRIFT = 1e-3  # The optimum counts as far while a step lowers the objective by more than this share.
GRAM_ROWS_PER_COLUMN = 4
# The Gram matrices are made again after this relative decrease, once they have served for this many products,
# or sooner once the decrease times the products has reached the third number.
GRAMS_LAST = 1e-3, 12, 0.3
FLOAT32_SHIFT = 1e-6  # Of a Gram matrix's diagonal: just above its rounding in float32.
GRAM_VALUES = 2**19  # Values handed to BLAS at a time.


class _Part(NamedTuple):
    """A block's pairs of row and class, in CSR form."""

    first_row: int
    starts: np.ndarray
    classes: np.ndarray
    mass: np.ndarray  # w·p


class DenseProducts(HostVectors):
    cost = 0.2
    order: Literal["C", "F"] = "C"

    def __init__(self, X: Matrix, n_logits: int) -> None:
        self._X, self._k = by_rows(X, np.float32), n_logits
        self._centre = self._X.centre.astype(self._X.values.dtype)
        self._staleness = Staleness(*GRAMS_LAST)
        self._shape = n_logits, padded(X.shape[1] + 1, DOT_LANES)
        pieces = tiles(*X.shape, 8 * GRAM_VALUES)
        lengths = np.concatenate(
            list(in_order(lambda rows: X.rows(rows).times(np.ones((1, X.shape[1])), True)[0], pieces))
        )
        # A row with an extreme value matters however small its curvature.
        self._stretch = np.fmax(lengths / np.median(lengths), 1)

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[_Part]:
        masses, n = damped_masses(objective.likelihood, z, block.outcome, drift), z.shape[1]
        curvature = np.mean(masses.sum(axis=0) - masses.max(axis=0))
        share = THIN_FAR if drift > FAR_DRIFT else THIN_NEAR
        least = share * curvature / self._stretch[block.start : block.start + n]
        starts, classes, mass = np.zeros(n + 1, np.uint32), np.empty(z.size, np.uint32), np.empty(z.size, np.float32)
        _thin(masses, least, block.start, starts, classes, mass)
        return [_Part(block.start, starts, classes[: starts[-1]].copy(), mass[: starts[-1]].copy())]

    def use(self, objective: Objective, point: Point, drift: float, products: int) -> None:
        self._parts, self._free, self._ridge = point.extra, objective.free, objective.penalty.l2.astype(np.float32)
        if self._staleness.is_due(drift, products):
            by_class = sparse.vstack([self._variances(part) for part in self._parts], format="csr").tocsc()
            self._factors: list[np.ndarray] = []  # Free the old factors first.
            self._factors = list(in_order(lambda a: self._factor(by_class, a), range(self._k)))

    def pack(self, values: np.ndarray, factor: float) -> np.ndarray:
        vector = aligned_zeros(*self._shape)
        vector[:, : values.shape[1]] = values * factor
        return vector

    def unpack(self, vector: np.ndarray, factor: float) -> np.ndarray:
        values = vector[:, : len(self._free)].astype(float) * factor
        return values - values.mean(axis=0)

    def times(self, vector: np.ndarray) -> np.ndarray:
        def on_part(part: _Part) -> np.ndarray:
            out, scratch = aligned_zeros(*self._shape), aligned_zeros(self._shape[1])
            _product(self._X.storage, self._centre, part, vector, scratch, np.empty(self._k), out)
            return out

        out = shared_sum(on_part, self._parts, iadd)
        out[:, : len(self._ridge)] += self._ridge * vector[:, : len(self._ridge)]
        return out

    def precondition(self, vector: np.ndarray) -> np.ndarray:
        out = self.pack(vector[:, : len(self._free)] * self._free, 1)

        def solve(classes: range) -> None:
            for a in classes:
                _solve(self._factors[a], out[a, : len(self._free)])

        halves = [range(side, self._k, 2) for side in range(2)]
        list(in_order(solve, halves, out.size * out.shape[1] / 4))
        out -= out.mean(axis=0)
        return out

    def _variances(self, part: _Part) -> sparse.csr_array:
        """Rows by classes: w·p·(1 − p)."""
        variance, starts = np.empty_like(part.mass), part.starts.view(np.int32)
        _variances(part, variance)
        return sparse.csr_array((variance, part.classes.view(np.int32), starts), (len(starts) - 1, self._k))

    def _factor(self, by_class: sparse.csc_array, a: int) -> np.ndarray:
        """The lower Cholesky factor of one class's Gram matrix, from rows drawn by their curvature."""
        own, width = slice(*by_class.indptr[a : a + 2]), len(self._free)
        rows, variance = by_class.indices[own], by_class.data[own].astype(float)
        chance = np.minimum(variance * self._stretch[rows] * (GRAM_ROWS_PER_COLUMN * width / (variance.sum() or 1)), 1)
        gram = drawn_gram(self._X, rows, variance, chance)
        gram[~self._free] = gram[:, ~self._free] = 0
        diagonal = gram.diagonal() + self._ridge
        for shift in FLOAT32_SHIFT * 100.0 ** np.arange(5):
            np.fill_diagonal(gram, np.where(diagonal > 0, diagonal * (1 + shift), 1))
            try:
                return _packed(np.linalg.cholesky(gram))
            except np.linalg.LinAlgError:
                continue
        return np.full(width * (width + 1) // 2, np.nan, np.float32)  # NaN ends this solver, and the next takes over.


def drawn_gram(X: RowMajor, rows: np.ndarray, weight: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The Gram matrix of [1, X] over these rows, in float32. Each is drawn by its chance, and stands for those left."""
    drawn, width = np.arange(1, len(rows) + 1) * GOLDEN % 1 < chance, 1 + X.shape[1]
    rows, root = rows[drawn].astype(np.intp), np.sqrt(weight[drawn] / chance[drawn]).astype(np.float32)
    gram, centre = np.zeros((width, width), np.float32), X.centre.astype(X.values.dtype)
    for run in tiles(len(rows), width, GRAM_VALUES, width):
        tile = np.empty((len(rows[run]), width), np.float32)
        _gather(X.storage, centre, rows[run], root[run], tile)
        gram += tile.T @ tile
    return gram


def _packed(lower: np.ndarray) -> np.ndarray:
    """The lower triangle's rows, one after another."""
    return lower[np.tri(len(lower), dtype=bool)]


@helper
def _read_row(storage: Storage, centre: np.ndarray, i: int, factor: float, out: np.ndarray) -> None:
    """out[: p + 1] = factor·[1, row i − centre (p,)]."""
    x, out[0] = row(storage, i), factor
    for j in range(centre.size):
        out[j + 1] = np.float32(x[j] - centre[j]) * factor


@kernel
def _thin(
    mass: np.ndarray, least: np.ndarray, first_row: int, starts: np.ndarray, classes: np.ndarray, kept: np.ndarray
) -> None:
    """Choose the pairs of row and class from mass (k, n), as CSR: starts (n + 1,); classes, kept (k·n,).

    A mass below its row's entry of least (n,) is either raised to that or left out.
    """
    count = 0
    for i in range(least.size):
        first = count
        for a in range(len(mass)):
            turns = (first_row + i + 1) * GOLDEN + a * 2**0.5
            classes[count], kept[count] = a, max(mass[a, i], least[i])
            count += mass[a, i] > least[i] * (turns - np.floor(turns))
        if count == first + 1:  # One class alone has no curvature.
            count = first
        starts[i + 1] = count


@kernel
def _variances(part: _Part, out: np.ndarray) -> None:
    """out (pairs,) = w·p·(1 − p), from part.mass (pairs,)."""
    for i in range(part.starts.size - 1):
        weight = 0.0
        for at in range(part.starts[i], part.starts[i + 1]):
            weight += part.mass[at]
        for at in range(part.starts[i], part.starts[i + 1]):
            out[at] = part.mass[at] * (1 - part.mass[at] / weight)


@kernel
def _product(
    storage: Storage,
    centre: np.ndarray,
    part: _Part,
    vector: np.ndarray,
    x: np.ndarray,
    moves: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (k, width) += the part's Hessian times vector (k, width). centre (p,); scratch x (width,), moves (k,)."""
    first_row, starts, classes, mass = part
    for i in range(starts.size - 1):
        first, count = np.intp(starts[i]), np.intp(starts[i + 1] - starts[i])
        if not count:
            continue
        _read_row(storage, centre, first_row + i, np.float32(1), x)
        following = i + 1
        while following + 2 < starts.size and starts[following + 1] == starts[following]:
            following += 1
        ahead, share = storage[0] + (first_row + following) * storage[1], centre.nbytes // (2 * count) + 1
        weight, moved = 0.0, 0.0
        for at in range(count):
            prefetch(ahead + at * share, share)
            moves[at] = padded_dot(x, vector[classes[first + at]])
            weight += mass[first + at]
            moved += mass[first + at] * moves[at]
        mean = moved / weight
        for at in range(count):
            prefetch(ahead + (count + at) * share, share)
            add_multiple(out[classes[first + at]], np.float32(mass[first + at] * (moves[at] - mean)), x)


@kernel
def _gather(storage: Storage, centre: np.ndarray, rows: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """out (m, p + 1) = [1, row − centre (p,)] for each of rows (m,), times its entry of factors (m,)."""
    for i in range(rows.size):
        prefetch(storage[0] + rows[min(i + 1, rows.size - 1)] * storage[1], centre.nbytes)
        _read_row(storage, centre, rows[i], factors[i], out[i])


@kernel
def _solve(packed: np.ndarray, x: np.ndarray) -> None:
    """Solve L·Lᵀ·x = x in place. x (w,); packed (w·(w + 1)/2,) is L as `_packed` gives it."""
    for i in range(x.size):
        line = packed[i * (i + 1) // 2 : (i + 1) * (i + 2) // 2]
        x[i] = (x[i] - dot(line[:i], x)) / line[i]
    for i in range(x.size - 1, -1, -1):
        line = packed[i * (i + 1) // 2 : (i + 1) * (i + 2) // 2]
        x[i] /= line[i]
        add_multiple(x[:i], -x[i], line[:i])
