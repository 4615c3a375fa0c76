"""Compressed sparse rows. Without values every entry is 1: that is how categories stay codes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from logitkit.matrices.source import Cost, Sweep, logits
from logitkit.matrices.sparse_loops import gather, scatter
from logitkit.responses.binary import Binary, binary_residuals
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import formula, helper, kernel
from logitkit.runtime.prefetching import prefetch_entry

TILE_ROWS = 32  # Enough for the likelihood to vectorise, few enough for their entries to stay in cache.
STREAM_AHEAD = 256  # Entries to prefetch ahead.
GRAM_TILE = 2**18  # Values made dense at a time.
DENSIFY_COST = 1e5  # The fixed cost of making rows dense, in the units of `Cost`.
_ONE, _TWO, _FOUR = np.uint64(1), np.uint64(2), np.uint64(4)  # Numba makes a float of signed plus unsigned.

# Where each row starts (n + 1,), and each entry's column (nnz,); both unsigned. Kernels take values (nnz,) beside it.
Storage = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Sparse:
    """No column repeats within a row; their order is free. It is never centred."""

    starts: np.ndarray  # One more than there are rows. A view of some rows need not start at 0.
    indices: np.ndarray
    values: np.ndarray | None
    n_columns: int
    exclusive: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.n_columns

    @property
    def cost(self) -> Cost:
        n, entries = self.shape[0], float(self.starts[-1] - self.starts[0])
        return Cost(product=5 * n + 1.5 * entries, gram=min(self._gram_costs), values=entries)

    @property
    def _gram_costs(self) -> tuple[float, float]:
        """Of the two methods: looping over pairs of entries, and making the rows dense for BLAS."""
        (n, p), entries = self.shape, float(self.starts[-1] - self.starts[0])
        return 10 * n + 2 * entries**2 / max(n, 1), DENSIFY_COST + n * p * (4 + 0.03 * p)

    @property
    def storage(self) -> Storage:
        # Unsigned, or Numba would check every index for a negative value.
        return self.starts.view(f"u{self.starts.itemsize}"), self.indices.view(f"u{self.indices.itemsize}")

    def __reduce__(self) -> tuple[Any, ...]:
        own = slice(self.starts[0], self.starts[-1])
        values = None if self.values is None else self.values[own]
        return Sparse, (self.starts - self.starts[0], self.indices[own], values, self.n_columns, self.exclusive)

    def rows(self, index: slice | np.ndarray) -> Sparse:
        if isinstance(index, slice):
            span = range(self.shape[0])[index]
            if span.step == 1:
                return replace(self, starts=self.starts[span.start : span.start + len(span) + 1])
            index = np.array(span)
        firsts, lengths = self.starts[index], self.starts[index + 1] - self.starts[index]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
        values = None if self.values is None else self.values[entries]
        return replace(self, starts=starts.astype(self.starts.dtype), indices=self.indices[entries], values=values)

    def columns(self, index: np.ndarray) -> Sparse:
        kept = self.to_scipy()[:, index]
        exclusive = np.flatnonzero(np.isin(index, self.exclusive))
        return Sparse(kept.indptr, kept.indices, None if self.values is None else kept.data, len(index), exclusive)

    def typical_values(self) -> np.ndarray:
        return np.zeros(self.n_columns)

    def centred(self, centre: np.ndarray) -> Sparse:
        return self

    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        out = np.empty((len(coef), self.shape[0]))
        _times(self.storage, self.values, np.ascontiguousarray(coef.T, float), squared, np.empty(len(coef)), out)
        return out

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        return self._add_products(values, squared, np.zeros((self.n_columns, len(values)))).T

    def _add_products(self, values: np.ndarray, squared: bool, out: np.ndarray) -> np.ndarray:
        _transposed_times(self.storage, self.values, np.ascontiguousarray(values), squared, np.empty(len(values)), out)
        return out

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        if head is None and np.argmin(self._gram_costs):
            runs = tiles(*self.shape, GRAM_TILE, self.n_columns)
            scaled = (self.rows(rows).to_array() * np.sqrt(weight[rows, None]) for rows in runs)
            return reduce(iadd, (tile.T @ tile for tile in scaled))
        if head is None or len(head) == self.n_columns:
            _tabulate_half(self.storage, self.values, weight, half := np.zeros((self.n_columns, self.n_columns)))
            half.flat[:: self.n_columns + 1] /= 2
            return half + half.T
        slots, out = np.full(self.n_columns, -1, np.int32), np.zeros((len(head), self.n_columns))
        slots[head] = np.arange(len(head))
        _cross_tabulate(self.storage, self.values, weight, slots, out)
        return out

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        """With many logits, a theta and a gradient in Fortran order are not copied."""
        if isinstance(likelihood, Binary):
            return self._binary_sweep(theta[0], outcome)
        z, gradient = logits(self, theta, outcome), np.zeros(theta.shape, order="F")
        loss, residual = likelihood.residuals(z, outcome)
        gradient[:, 0] = residual.sum(axis=1)
        self._add_products(residual, False, gradient.T[1:])
        return Sweep(loss, gradient, z)

    def _binary_sweep(self, theta: np.ndarray, outcome: Outcome) -> Sweep:
        (z, residual), paired = np.empty((2, self.shape[0])), np.zeros((len(theta), 2))
        np.add(outcome.offset if outcome.offset.size else 0.0, theta[0], out=z)
        paired[:, 0] = theta
        loss = _binary_sweep(self.storage, self.values, paired[1:].ravel(), outcome.y, outcome.weight, z, residual)
        paired[0, 1] = residual.sum()
        return Sweep(loss, paired[None, :, 1].copy(), z[None])

    def to_scipy(self) -> sparse.csr_array:
        own = slice(self.starts[0], self.starts[-1])
        values = np.ones(own.stop - own.start) if self.values is None else self.values[own]
        return sparse.csr_array((values, self.indices[own], self.starts - self.starts[0]), shape=self.shape)

    def to_array(self) -> np.ndarray:
        return self.to_scipy().toarray().astype(float, copy=False)


def repeats_a_column(X: Sparse) -> bool:
    return _repeats_a_column(X.storage, np.full(X.n_columns, -1))


@helper
def value_at(values: np.ndarray | None, entry: int, squared: bool) -> float:
    if values is None:
        return 1.0
    value = float(np.float64(values[entry]))
    return value * value if squared else value


@helper
def stored_at(values: np.ndarray | None, entry: int) -> Any:
    """The entry's value in its stored type, without widening to float64."""
    return np.float32(1) if values is None else values[entry]


@formula
def _term(storage: Storage, values: np.ndarray | None, entry: int, squared: bool, coef: np.ndarray, step: int) -> Any:
    value = coef.dtype.type(stored_at(values, entry))
    return (value * value if squared else value) * coef[step * storage[1][entry]]


@formula
def _dot(storage: Storage, values: np.ndarray | None, i: int, squared: bool, coef: np.ndarray, step: int) -> Any:
    """Row i · coef[::step], in the type of coef. Four scalar sums are quicker than the gathers that LLVM would use."""
    starts, indices = storage
    at, end = np.uint64(starts[i]), np.uint64(starts[i + 1])
    a = b = c = d = coef.dtype.type(0)
    while at + _FOUR <= end:
        # Scattered reads keep the processor from fetching even these streams in time.
        prefetch_entry(indices, np.intp(at) + STREAM_AHEAD)
        if values is not None:
            prefetch_entry(values, np.intp(at) + STREAM_AHEAD)
        a += _term(storage, values, at, squared, coef, step)
        b += _term(storage, values, at + _ONE, squared, coef, step)
        c += _term(storage, values, at + _TWO, squared, coef, step)
        d += _term(storage, values, at + _TWO + _ONE, squared, coef, step)
        at += _FOUR
    while at < end:
        a += _term(storage, values, at, squared, coef, step)
        at += _ONE
    return (a + b) + (c + d)


@helper
def row_dot(storage: Storage, values: np.ndarray | None, i: int, squared: bool, coef: np.ndarray) -> float:
    """Row i · coef (p,)."""
    return _dot(storage, values, i, squared, coef, _ONE)


@helper
def add_row(storage: Storage, values: np.ndarray | None, i: int, squared: bool, factor: float, out: np.ndarray) -> None:
    """out (p,) += factor · row i."""
    starts, indices = storage
    for entry in range(starts[i], starts[i + 1]):
        out[indices[entry]] += factor * value_at(values, entry, squared)


@helper
def paired_dot(storage: Storage, values: np.ndarray | None, i: int, paired: np.ndarray) -> float:
    """Row i · the coefficients. paired (2p,) interleaves them with the column sums, so one cache miss loads both."""
    return _dot(storage, values, i, False, paired, _TWO)


@helper
def add_paired(storage: Storage, values: np.ndarray | None, i: int, factor: float, paired: np.ndarray) -> None:
    """Add factor · row i to the sums in paired (2p,), four entries at once, which is safe as no column repeats."""
    (starts, indices), sums = storage, paired[1:]
    at, end = np.uint64(starts[i]), np.uint64(starts[i + 1])
    while at + _FOUR <= end:
        b, c, d = at + _ONE, at + _TWO, at + _TWO + _ONE
        ja, jb, jc, jd = _TWO * indices[at], _TWO * indices[b], _TWO * indices[c], _TWO * indices[d]
        sums[ja], sums[jb], sums[jc], sums[jd] = (
            sums[ja] + factor * stored_at(values, at),
            sums[jb] + factor * stored_at(values, b),
            sums[jc] + factor * stored_at(values, c),
            sums[jd] + factor * stored_at(values, d),
        )
        at += _FOUR
    for entry in range(at, end):
        sums[_TWO * indices[entry]] += factor * stored_at(values, entry)


@helper
def add_scaled(
    storage: Storage, values: np.ndarray | None, i: int, factor: float, paired: np.ndarray, following: int
) -> None:
    """Add factor · row i to the even places of paired (2p,), each times its neighbour. It prefetches another row."""
    (starts, indices), scales = storage, paired[1:]
    at, end, ahead = np.uint64(starts[i]), np.uint64(starts[i + 1]), np.intp(starts[following])
    while at + _FOUR <= end:
        prefetch_entry(indices, ahead)
        if values is not None:
            prefetch_entry(values, ahead)
        b, c, d = at + _ONE, at + _TWO, at + _TWO + _ONE
        ja, jb, jc, jd = _TWO * indices[at], _TWO * indices[b], _TWO * indices[c], _TWO * indices[d]
        paired[ja], paired[jb], paired[jc], paired[jd] = (
            paired[ja] + factor * stored_at(values, at) * scales[ja],
            paired[jb] + factor * stored_at(values, b) * scales[jb],
            paired[jc] + factor * stored_at(values, c) * scales[jc],
            paired[jd] + factor * stored_at(values, d) * scales[jd],
        )
        at, ahead = at + _FOUR, ahead + 4
    for entry in range(at, end):
        paired[_TWO * indices[entry]] += factor * stored_at(values, entry) * scales[_TWO * indices[entry]]


@kernel
def _times(
    storage: Storage, values: np.ndarray | None, coef: np.ndarray, squared: bool, sums: np.ndarray, out: np.ndarray
) -> None:
    """out (k, n) = (X·coef)ᵀ. coef is (p, k), so that an entry of X reads adjacent numbers. sums (k,) is scratch."""
    starts, indices = storage
    for i in range(out.shape[1]):
        if sums.size == 1:
            out[0, i] = row_dot(storage, values, i, squared, coef[:, 0])
            continue
        for k in range(sums.size):
            sums[k] = 0.0
        gather(sums, coef, indices, values, starts[i], starts[i + 1], squared)
        for k in range(sums.size):
            out[k, i] = sums[k]


@kernel
def _transposed_times(
    storage: Storage, values: np.ndarray | None, factors: np.ndarray, squared: bool, own: np.ndarray, out: np.ndarray
) -> None:
    """out (p, k) += (factors (k, n)·X)ᵀ. own (k,) is scratch."""
    starts, indices = storage
    for i in range(factors.shape[1]):
        if own.size == 1:
            add_row(storage, values, i, squared, factors[0, i], out[:, 0])
            continue
        for k in range(own.size):
            own[k] = factors[k, i]
        scatter(own, out, indices, values, starts[i], starts[i + 1], squared)


@kernel
def _binary_sweep(
    storage: Storage,
    values: np.ndarray | None,
    paired: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    z: np.ndarray,
    residual: np.ndarray,
) -> float:
    """paired (2p,) as in `paired_dot`; y, z, residual (n,); weight (n,) or empty. z starts as intercept plus offset."""
    loss = 0.0
    for start in range(0, y.size, TILE_ROWS):
        stop = min(start + TILE_ROWS, y.size)
        for i in range(start, stop):
            z[i] += paired_dot(storage, values, i, paired)
        loss += binary_residuals(z[start:stop], y[start:stop], weight[start:stop], residual[start:stop])
        for i in range(start, stop):
            add_paired(storage, values, i, residual[i], paired)
    return loss


@kernel
def _cross_tabulate(
    storage: Storage, values: np.ndarray | None, weight: np.ndarray, slots: np.ndarray, out: np.ndarray
) -> None:
    """out (h, p) += h rows of Xᵀ·diag(weight (n,))·X. slots (p,) gives each column's row of `out`, or −1."""
    starts, indices = storage
    for i in range(weight.size):
        for entry in range(starts[i], starts[i + 1]):
            slot = slots[indices[entry]]
            if slot >= 0:
                add_row(storage, values, i, False, weight[i] * value_at(values, entry, False), out[slot])


@kernel
def _tabulate_half(storage: Storage, values: np.ndarray | None, weight: np.ndarray, out: np.ndarray) -> None:
    """The same for all of out (p, p), with each pair of a row's entries on only one side of the diagonal."""
    starts, indices = storage
    for i in range(weight.size):
        for entry in range(starts[i], starts[i + 1]):
            line, factor = out[indices[entry]], weight[i] * value_at(values, entry, False)
            for other in range(entry, starts[i + 1]):
                line[indices[other]] += factor * value_at(values, other, False)


@kernel
def _repeats_a_column(storage: Storage, last_row: np.ndarray) -> bool:
    """last_row (p,) is scratch that starts at −1."""
    starts, indices = storage
    for i in range(starts.size - 1):
        for entry in range(starts[i], starts[i + 1]):
            if last_row[indices[entry]] == i:
                return True
            last_row[indices[entry]] = i
    return False
