"""What the row-major and column-major layouts share: everything except their kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import prod
from operator import iadd
from typing import Any, ClassVar, NamedTuple

import numpy as np

from logitkit.matrices.dense_loops import MOST_COLUMNS, narrow_gram
from logitkit.matrices.source import Cost, Sweep, bordered_gram, bordered_sums, sweep_in_steps
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import FEWEST_ROWS, WRITTEN_VALUES, tiles
from logitkit.runtime.threads import in_order

CENTRE_ROWS = 9  # The median of so few rows is within a standard deviation or two of the mean, and no outlier moves it.
GATHER_PIECE = 2**16  # Values copied by one thread at a time.
MANY_LOGITS = 16  # From here on, BLAS's products gain more than a centred copy of each tile costs.
MOST_VALUES = 2**15  # They stay in the second-level cache, so reading them twice is as quick as once.

_as_kernels_do = np.errstate(over="ignore", invalid="ignore")  # The fit's first pass reports what is not finite.


class Kernels(NamedTuple):
    """A layout's loops. Each takes the layout's `storage` and the centre first. With k = 1, they drop that axis."""

    times: Any
    transposed_times: Any
    binary_sweep: Any
    add_gram: Any


class Dense(ABC):
    """Dense float32 or float64 values, read in place."""

    kernels: ClassVar[Kernels]
    exclusive = np.empty(0, np.intp)
    shape: tuple[int, int]
    centre: np.ndarray
    storage: tuple[Any, ...]  # The values' addresses, as the kernels take them.

    @abstractmethod
    def centred(self, centre: np.ndarray) -> Dense: ...

    @abstractmethod
    def rows(self, index: slice | np.ndarray) -> Dense: ...

    @abstractmethod
    def columns(self, index: np.ndarray) -> Dense: ...

    @abstractmethod
    def _scaled_rows(self, start: int, scale: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        """The centred rows from `start` on, each times its entry of `scale`, written into the flat `buffer`."""

    def _in_pieces(self, rows: np.ndarray, copy: Callable[[np.ndarray, slice], None], n_lines: int) -> None:
        """Gather rows on the pool's threads, each of which copies a piece of the result's lines."""
        if rows.size and not 0 <= rows.min() <= rows.max() < self.shape[0]:
            raise IndexError("row out of range")
        rows, count = np.array(rows, np.intp), max(1, min(n_lines, len(rows) * self.shape[1] // GATHER_PIECE))
        pieces = [slice(n_lines * k // count, n_lines * (k + 1) // count) for k in range(count)]
        list(in_order(partial(copy, rows), pieces))

    @property
    def cost(self) -> Cost:
        n, p = self.shape
        return Cost(product=0.5 * n * p, gram=n * p * (1.5 + 0.03 * p), values=n * p)

    def typical_values(self) -> np.ndarray:
        n = self.shape[0]
        sample = self.rows(slice(0, n, -(-n // CENTRE_ROWS))).to_array()
        sample.sort(axis=0)
        return sample[len(sample) // 2].copy()

    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        out = np.zeros((len(coef), self.shape[0]))
        if len(coef) >= MANY_LOGITS:
            for rows, tile in self._tiles(len(coef), squared):
                out[:, rows] = coef @ tile.T
            return out
        self.kernels.times(self.storage, self.centre, _for_kernel(coef), squared, _for_kernel(out))
        return out

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        if len(values) >= MANY_LOGITS:
            return reduce(iadd, (values[:, rows] @ tile for rows, tile in self._tiles(len(values), squared)))
        out = np.zeros((len(values), self.shape[1]))
        self.kernels.transposed_times(self.storage, self.centre, _for_kernel(values), squared, _for_kernel(out))
        return out

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        if (bordered := self.gram_by_kernel(weight, head)) is not None:
            return bordered[1:, 1:]
        root, fewest = np.sqrt(weight), max(FEWEST_ROWS, self.shape[1] if head is None else len(head))
        runs = tiles(*self.shape, WRITTEN_VALUES, fewest)
        buffer = np.empty(len(root[runs[0]]) * self.shape[1])  # Reused: new pages cost more than a copy.
        scaled = (self._scaled_rows(rows.start, root[rows], buffer) for rows in runs)
        return reduce(iadd, ((tile if head is None else tile[:, head]).T @ tile for tile in scaled))

    def gram_by_kernel(self, weight: np.ndarray, head: np.ndarray | None) -> np.ndarray | None:
        """The Gram matrix of [1, X], or None where BLAS should make it: for many columns, or only some of its rows."""
        if head is not None or self.shape[1] > MOST_COLUMNS:
            return None
        return narrow_gram(self.kernels.add_gram, self.storage, self.centre, weight)

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        if isinstance(likelihood, Binary):
            return self.binary_sweep(theta[0], outcome)
        if len(theta) >= MANY_LOGITS:
            return self._sweep_by_blas(likelihood, theta, outcome)
        return sweep_in_steps(self, likelihood, theta, outcome)

    def to_array(self) -> np.ndarray:
        return self._scaled_rows(0, np.ones(self.shape[0]), np.empty(prod(self.shape)))

    def binary_sweep(self, theta: np.ndarray, outcome: Outcome, sums: np.ndarray | None = None) -> Sweep:
        """For theta (1 + p,). The same read adds Σ w·x to any sums (p,)."""
        (z, residual), gradient = np.empty((2, self.shape[0])), np.zeros(theta.shape)
        summed = (np.empty(0), np.empty(0)) if sums is None else (np.array(outcome.weights()), sums)
        np.add(outcome.offset if outcome.offset.size else 0.0, theta[0], out=z)
        loss = self.kernels.binary_sweep(
            self.storage, self.centre, theta[1:], outcome.y, outcome.weight, z, residual, gradient[1:], *summed
        )
        gradient[0] = residual.sum()
        return Sweep(loss, gradient[None], z[None])

    def _tiles(self, n_logits: int, squared: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows with their centred values, which the next run overwrites."""
        n, p = self.shape
        runs = tiles(n, p + 2 * n_logits, WRITTEN_VALUES)
        ones = np.ones(min(runs[0].stop, n))
        buffer = np.empty(len(ones) * p)
        for rows in runs:
            tile = self._scaled_rows(rows.start, ones[: n - rows.start], buffer)
            yield rows, np.square(tile, out=tile) if squared else tile

    def _sweep_by_blas(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        loss, gradient, z = 0.0, np.zeros(theta.shape), np.empty((len(theta), self.shape[0]))
        for rows, tile in self._tiles(len(theta)):
            z[:, rows] = own = theta[:, 1:] @ tile.T + theta[:, :1]
            part, residual = likelihood.residuals(own, outcome.take(rows))
            loss += part
            gradient[:, 0] += residual.sum(axis=1)
            gradient[:, 1:] += residual @ tile
        return Sweep(loss, gradient, z)


def _for_kernel(by_logit: np.ndarray) -> np.ndarray:
    """One logit goes as a vector. Numba then leaves out the loops for several, which take it three times as long."""
    return np.ascontiguousarray(by_logit[0] if len(by_logit) == 1 else by_logit)


@bordered_gram.register
def _bordered_gram(X: Dense, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
    bordered = X.gram_by_kernel(weight, head)
    return bordered_gram.dispatch(object)(X, weight, head) if bordered is None else bordered


class SmallDense(Dense):
    """Small enough to centre in a copy. NumPy does the products, so a first fit compiles little."""

    def __init__(self, values: np.ndarray) -> None:
        """The values are float64, and any centre is already subtracted."""
        self.values, self.shape = np.asfortranarray(values), values.shape

    def centred(self, centre: np.ndarray) -> SmallDense:
        return SmallDense(self.values - centre)

    def rows(self, index: slice | np.ndarray) -> SmallDense:
        return SmallDense(self.values[index])

    def columns(self, index: np.ndarray) -> SmallDense:
        return SmallDense(self.values[:, index])

    @_as_kernels_do
    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        # BLAS can give equal rows different bits, which would break the ties among their scores.
        return np.einsum("kj,ji->ki", coef, (self.values**2 if squared else self.values).T, order="C")

    @_as_kernels_do
    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        return values @ (self.values**2 if squared else self.values)

    def gram_by_kernel(self, weight: np.ndarray, head: np.ndarray | None) -> None:
        """It has no kernels."""

    @_as_kernels_do
    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        """Its logits only steer a solver, so they may come from BLAS, which is quicker for many classes."""
        z = theta[:, 1:] @ self.values.T + theta[:, :1]
        if outcome.offset.size:
            z += outcome.offset
        loss, residual = likelihood.residuals(z, outcome)
        return Sweep(loss, bordered_sums(self, residual), z)

    @_as_kernels_do
    def _scaled_rows(self, start: int, scale: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        rows = self.values[start : start + len(scale)]
        return np.multiply(rows, scale[:, None], out=np.ndarray(rows.shape, buffer=buffer, order="F"))
