"""What the rest of the package asks of a design matrix.

A matrix stands for its stored values minus a centre, which is subtracted as each value is read. Results
are float64 whatever is stored. Coefficients have shape (logits, columns), per-row values (logits, rows).
"""

from __future__ import annotations

from functools import singledispatch
from typing import NamedTuple, Protocol

import numpy as np

from logitkit.responses.likelihood import Likelihood, Outcome


class Cost(NamedTuple):
    """Rough nanoseconds on one core. Only ratios matter: they choose block sizes and solvers."""

    product: float
    gram: float
    values: float  # A count and not a time: of the entries that are not known to be 0.


class Sweep(NamedTuple):
    """The loss, gradient and logits of some rows, from one read of them."""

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
