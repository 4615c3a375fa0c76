"""Compressed sparse rows. Without values every entry is 1: that is how categories stay codes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from logitkit.likelihoods.binary import Binary, binary_residuals
from logitkit.likelihoods.likelihood import Likelihood, Outcome
from logitkit.matrices.matrix import Cost, Sweep, sweep_in_steps
from logitkit.runtime.compiling import helper, kernel

TILE_ROWS = 32  # Enough for the likelihood to vectorise, few enough for their entries to stay in cache.

Storage = tuple[np.ndarray, np.ndarray]  # Where each row starts, and each entry's column; both unsigned.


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
        return Cost(product=5 * n + 1.5 * entries, gram=10 * n + 2 * entries**2 / max(n, 1))

    @property
    def storage(self) -> Storage:
        # Unsigned, or Numba would test every index for counting from the end.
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
        out = np.zeros((self.shape[0], len(coef)))
        _times(self.storage, self.values, np.ascontiguousarray(coef.T), squared, out)
        return np.ascontiguousarray(out.T)

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        out = np.zeros((self.n_columns, len(values)))
        _transposed_times(self.storage, self.values, np.ascontiguousarray(values.T), squared, out)
        return out.T

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        head = np.arange(self.n_columns) if head is None else head
        slots, out = np.full(self.n_columns, -1, np.int32), np.zeros((len(head), self.n_columns))
        slots[head] = np.arange(len(head))
        _cross_tabulate(self.storage, self.values, weight, slots, out)
        return out

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        if not isinstance(likelihood, Binary):
            return sweep_in_steps(self, likelihood, theta, outcome)
        z, residual = np.empty((2, self.shape[0]))
        np.add(outcome.offset if outcome.offset.size else 0.0, theta[0, 0], out=z)
        gradient = np.zeros(theta.shape)
        loss = _binary_sweep(
            self.storage, self.values, theta[0, 1:], outcome.y, outcome.weight, z, residual, gradient[0, 1:]
        )
        gradient[0, 0] = residual.sum()
        return Sweep(loss, gradient, z[None])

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
def row_dot(storage: Storage, values: np.ndarray | None, i: int, squared: bool, coef: np.ndarray) -> float:
    starts, indices = storage
    total = 0.0
    for entry in range(starts[i], starts[i + 1]):
        total += value_at(values, entry, squared) * coef[indices[entry]]
    return total


@helper
def add_row(storage: Storage, values: np.ndarray | None, i: int, squared: bool, factor: float, out: np.ndarray) -> None:
    starts, indices = storage
    for entry in range(starts[i], starts[i + 1]):
        out[indices[entry]] += factor * value_at(values, entry, squared)


@kernel
def _times(storage: Storage, values: np.ndarray | None, coef: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """Here and below, logits are the last axis, so that an entry touches one cache line."""
    starts, indices = storage
    for i in range(len(out)):
        if coef.shape[1] == 1:
            out[i, 0] = row_dot(storage, values, i, squared, coef[:, 0])
            continue
        for entry in range(starts[i], starts[i + 1]):
            j, x = indices[entry], value_at(values, entry, squared)
            for k in range(coef.shape[1]):
                out[i, k] += x * coef[j, k]


@kernel
def _transposed_times(
    storage: Storage, values: np.ndarray | None, factors: np.ndarray, squared: bool, out: np.ndarray
) -> None:
    starts, indices = storage
    for i in range(len(factors)):
        if out.shape[1] == 1:
            add_row(storage, values, i, squared, factors[i, 0], out[:, 0])
            continue
        for entry in range(starts[i], starts[i + 1]):
            j, x = indices[entry], value_at(values, entry, squared)
            for k in range(out.shape[1]):
                out[j, k] += x * factors[i, k]


@kernel
def _binary_sweep(
    storage: Storage,
    values: np.ndarray | None,
    coef: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    z: np.ndarray,
    residual: np.ndarray,
    gradient: np.ndarray,
) -> float:
    loss = 0.0
    for start in range(0, y.size, TILE_ROWS):
        stop = min(start + TILE_ROWS, y.size)
        for i in range(start, stop):
            z[i] += row_dot(storage, values, i, False, coef)
        loss += binary_residuals(z[start:stop], y[start:stop], weight[start:stop], residual[start:stop])
        for i in range(start, stop):
            add_row(storage, values, i, False, residual[i], gradient)
    return loss


@kernel
def _cross_tabulate(
    storage: Storage, values: np.ndarray | None, weight: np.ndarray, slots: np.ndarray, out: np.ndarray
) -> None:
    starts, indices = storage
    for i in range(weight.size):
        for entry in range(starts[i], starts[i + 1]):
            slot = slots[indices[entry]]
            if slot >= 0:
                add_row(storage, values, i, False, weight[i] * value_at(values, entry, False), out[slot])


@kernel
def _repeats_a_column(storage: Storage, last_row: np.ndarray) -> bool:
    starts, indices = storage
    for i in range(starts.size - 1):
        for entry in range(starts[i], starts[i + 1]):
            if last_row[indices[entry]] == i:
                return True
            last_row[indices[entry]] = i
    return False
