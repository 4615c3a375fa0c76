"""What the package asks of a design matrix, and of a source of its rows.

A matrix stands for its stored values minus a centre, which is subtracted as each value is read. Results
are float64 whatever is stored. Coefficients have shape (logits, columns), per-row values (logits, rows).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import singledispatch
from operator import methodcaller
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from logitkit.responses.likelihood import Likelihood, Outcome

T = TypeVar("T")


class Cost(NamedTuple):
    """Rough nanoseconds on one core. Only ratios matter: they choose block sizes and solvers."""

    product: float
    gram: float
    values: float  # A count and not a time: of the entries that are not known to be 0.
    haste: float = 1.0  # How many times as fast as one core the work really goes, where the rows are on a device.


class Sweep(NamedTuple):
    """The loss, gradient and logits of some rows, from one read of them.

    A device's loss and gradient become NumPy's when `Source.sum` has added them up, or by `np.asarray`.
    """

    loss: float
    gradient: np.ndarray  # With respect to the intercept, then each column.
    logits: np.ndarray  # Offset included.


class Matrix(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def cost(self) -> Cost: ...

    @property
    def exclusive(self) -> np.ndarray:
        """Columns of which no row sets two, such as a category's levels: their Gram matrix is diagonal."""

    def rows(self, index: slice | np.ndarray) -> Matrix:
        """A view for a slice, a copy for an array of positions."""

    def columns(self, index: np.ndarray) -> Matrix:
        """The columns at these increasing positions."""

    def typical_values(self) -> np.ndarray:
        """A centre that keeps sums of squares from cancelling: 0 wherever centring would fill in zeros."""

    def centred(self, centre: np.ndarray) -> Matrix:
        """This matrix, not centred so far, minus a centre that came from `typical_values`."""

    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        """coef·Xᵀ; with `squared`, of the squares of X."""

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        """values·X; with `squared`, of the squares of X."""

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        """Xᵀ·diag(weight)·X for weights ≥ 0, or just its rows `head`, which are increasing positions."""

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        """Loss and gradient at theta = [intercept, coef], in one read of memory where a kernel allows."""

    def to_array(self) -> np.ndarray: ...


def is_filled(X: Matrix) -> bool:
    """Whether a third or more of the entries are set, so that a dense copy in float32 is no larger than CSR."""
    return 3 * X.cost.values >= X.shape[0] * X.shape[1]


def logits(X: Matrix, theta: np.ndarray, outcome: Outcome) -> np.ndarray:
    """The logits at theta = [intercept, coef], offset included."""
    z = X.times(theta[:, 1:])
    z += theta[:, :1]
    if outcome.offset.size:
        z += outcome.offset
    return z


def sweep_in_steps(X: Matrix, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
    """`Matrix.sweep` from two products, for any matrix and likelihood."""
    z = logits(X, theta, outcome)
    loss, residual = likelihood.residuals(z, outcome)
    return Sweep(loss, bordered_sums(X, residual), z)


@singledispatch
def bordered_sums(X: Matrix, values: np.ndarray, squared: bool = False) -> np.ndarray:
    """`Matrix.transposed_times` with the intercept's column in front. A device has its own, which waits only once."""
    return np.concatenate([values.sum(axis=1, keepdims=True), X.transposed_times(values, squared)], axis=1)


@singledispatch
def bordered_gram(X: Matrix, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
    """`Matrix.gram` with the intercept's row and column in front."""
    inner, sums = X.gram(weight, head), X.transposed_times(weight[None])[0]
    gram = np.empty((inner.shape[0] + 1, inner.shape[1] + 1))
    gram[0, 0], gram[0, 1:] = weight.sum(), sums
    gram[1:, 0], gram[1:, 1:] = sums if head is None else sums[head], inner
    return gram


# What the rest of the package asks of a source of rows.


class Block(NamedTuple):
    """Some consecutive rows."""

    X: Matrix
    outcome: Outcome
    start: int = 0  # The position of the first among all the source's rows.
    clusters: np.ndarray | None = None  # Each row's cluster, numbered from 0 over the whole source.

    @property
    def span(self) -> slice:
        """Its rows among all the source's."""
        return slice(self.start, self.start + self.X.shape[0])

    def take(self, rows: slice | np.ndarray) -> Block:
        start = self.start + (rows.start or 0) if isinstance(rows, slice) else 0
        clusters = None if self.clusters is None else self.clusters[rows]
        return Block(self.X.rows(rows), self.outcome.take(rows), start, clusters)

    def for_host(self) -> Block:
        """For code that needs all of NumPy: the outcome, and X's results for each row, as NumPy arrays.

        Here they are so already. On a device this is the one way to have them copied, and X stays where it is.
        """
        return self


class Source(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def centre(self) -> np.ndarray:
        """What has been subtracted from the columns of every block."""

    @property
    def cost(self) -> Cost:
        """Over all blocks. `product` includes what it takes to fetch them."""

    @property
    def exclusive(self) -> np.ndarray:
        """As `Matrix.exclusive`."""

    @property
    def weighted(self) -> bool:
        """If not, every row's weight is 1."""

    def sum(self, function: Callable[[Block], T]) -> T:
        """One pass: the results for every block, added by `runtime.blocks.add` in a fixed order.

        The function may run on another thread or machine, and must leave the block as it is.
        """

    def map(self, function: Callable[[Block], Block]) -> Source:
        """The same rows, changed block by block: other weights, labels or offsets."""

    def columns(self, index: np.ndarray) -> Source:
        """The same rows, with the columns at these increasing positions."""

    def sample(self, size: int) -> Source:
        """About `size` rows in memory, weighted to stand for all of them. Only speed may depend on it."""

    def subset(self, size: int) -> Source:
        """About `size` of the rows, at hand and with their own weights. Their Hessian lies below that of all."""


def for_host(source: Source) -> Source:
    """With `Block.for_host` of every block. It serves a diagnosis, and is not for a solver."""
    return source.map(methodcaller("for_host"))


class Membership(NamedTuple):
    """One grouping factor. Some of its levels may have no rows."""

    name: str
    codes: np.ndarray  # Each row's level, as int32.
    n_levels: int
    # Of random effects alone:
    terms: tuple[str, ...] = ()
    values: np.ndarray = np.empty((0, 0))  # Terms by rows.
    blocks: tuple[slice, ...] = ()  # The terms whose effects may be correlated.

    def take(self, rows: slice | np.ndarray) -> Membership:
        return self._replace(codes=self.codes[rows], values=self.values[:, rows] if self.terms else self.values)

    def lies_within(self, outer: Membership) -> bool:
        """Whether the rows of each level share a level of that factor."""
        parents = np.empty(self.n_levels, np.int32)
        parents[self.codes] = outer.codes
        return np.array_equal(parents[self.codes], outer.codes)
