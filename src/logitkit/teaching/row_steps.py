"""Whole passes of gradient descent in one compiled call, for every storage, batch size and number of classes.

Within a pass the coefficients are held as scale · v. An L2 penalty then changes one number at each step,
and a step costs only the entries of its rows (Bottou 2012, "Stochastic gradient descent tricks", 5.1).

A row is a dense part followed by a sparse part. The one that a matrix lacks is None and compiles to nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from logitkit.matrices.mixed import Mixed
from logitkit.matrices.row_major import RowMajor, by_rows, row
from logitkit.matrices.source import Matrix
from logitkit.matrices.sparse import Sparse, add_row, row_dot
from logitkit.responses.binary import binary_residuals, loss_and_residual
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.elementary import exp_negative
from logitkit.runtime.prefetching import prefetch, prefetch_entries

# Shuffled rows are fetched this many steps ahead, whose arithmetic lasts about as long as a fetch from memory.
# Without that, a stochastic fit to 500,000 rows of 100 columns takes 1.6 times as long.
ROWS_AHEAD = 8
SMALLEST_SCALE = 1e-100  # Below this, v = coef / scale would approach overflow.
DescentRows = tuple[Any, int, Any, Any]  # The dense storage and its width, the sparse storage and its values.


class Pace(NamedTuple):
    """A step is rate / (1 + decay·t) times its batch's gradient, t being the passes made, with fractions."""

    rate: float
    decay: float
    made: float  # Passes, before these.
    batch: int
    averaged: bool  # Whether a batch's gradient is divided by its rows.
    l2: float  # One row's share of the penalty.
    intercept: bool


class SingleRows(NamedTuple):
    """Any matrix that is not centred, read one row at a time and in any order."""

    dense: RowMajor | None
    sparse: Sparse | None
    columns: np.ndarray | None = None  # Where each entry of a row stands in the matrix, if not in order.

    @classmethod
    def of(cls, X: Matrix) -> SingleRows:
        """Values stored by column are copied once: read in place, each would be a cache miss."""
        if isinstance(X, Mixed):
            return cls(by_rows(X.dense, float), X.sparse, np.argsort(~X.is_dense, kind="stable"))
        return cls(None, X) if isinstance(X, Sparse) else cls(by_rows(X, float), None)

    @property
    def storage(self) -> DescentRows:
        dense = (None, 0) if self.dense is None else (self.dense.storage, self.dense.shape[1])
        sparse = (None, None) if self.sparse is None else (self.sparse.storage, self.sparse.values)
        return (*dense, *sparse)


def take_passes(
    X: SingleRows, outcome: Outcome, theta: np.ndarray, orders: np.ndarray, pace: Pace
) -> tuple[np.ndarray, np.ndarray]:
    """A pass for each row of `orders`: theta after each and, for full batches, the loss before each."""
    trail = np.empty((len(orders) + 1, *theta.shape))
    trail[0] = _as_stored(X, theta)
    losses = _run(X, outcome, orders, pace, trail[:-1], trail[1:])
    if X.columns is not None:
        trail[..., 1 + X.columns] = trail[..., 1:].copy()
    return trail[1:], losses


def losses_at(X: SingleRows, outcome: Outcome, thetas: np.ndarray) -> np.ndarray:
    """The loss at each of many thetas, from passes with a learning rate of 0."""
    n, starts = len(outcome.y), _as_stored(X, thetas)
    still = Pace(rate=0.0, decay=0.0, made=0.0, batch=n, averaged=False, l2=0.0, intercept=False)
    return _run(X, outcome, np.tile(np.arange(n), (len(thetas), 1)), still, starts, np.empty_like(starts))


def _as_stored(X: SingleRows, theta: np.ndarray) -> np.ndarray:
    return theta if X.columns is None else theta.take(np.append(0, 1 + X.columns), axis=-1)


def _run(
    X: SingleRows, outcome: Outcome, orders: np.ndarray, pace: Pace, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    losses, n_logits = np.zeros(len(orders)), starts.shape[1]
    if n_logits == 1 and pace.batch == 1 < len(outcome.y):
        _passes_row_by_row(X.storage, outcome, orders, pace, starts, ends)
    else:
        scratch = (*np.empty((2, pace.batch)), *np.empty((2, pace.batch * n_logits)))
        n_classes = n_logits if n_logits > 1 else None
        _passes_in_batches(X.storage, outcome, orders, pace, starts, ends, scratch, n_classes, losses)
    return losses


@helper
def _times_row(dense: Any, width: int, sparse: Any, values: Any, i: int, coef: np.ndarray) -> float:
    """Row i · coef (p,). The first four arguments, here and below, are `SingleRows.storage`."""
    total = 0.0
    if dense is not None:
        x = row(dense, i)
        for j in range(width):
            total += x[j] * coef[j]
    if sparse is not None:
        total += row_dot(sparse, values, i, False, coef[width:])
    return total


@helper
def _add_row(dense: Any, width: int, sparse: Any, values: Any, i: int, factor: float, out: np.ndarray) -> None:
    """out (p,) += factor · row i."""
    if dense is not None:
        x = row(dense, i)
        for j in range(width):
            out[j] += factor * x[j]
    if sparse is not None:
        add_row(sparse, values, i, False, factor, out[width:])


@helper
def _softmax_residuals(size: int, n_classes: int, scratch: tuple[np.ndarray, ...]) -> float:
    """Fill in w·(p − [k = y]) for a batch, and return its loss. scratch is as in `_passes_in_batches`."""
    (y, weight, z, residual), loss = scratch, 0.0
    for r in range(size):
        first, label = r * n_classes, r * n_classes + int(y[r])
        top, norm = z[first], 0.0
        for k in range(first, first + n_classes):
            top = max(top, z[k])
        for k in range(first, first + n_classes):
            residual[k] = exp_negative(z[k] - top)
            norm += residual[k]
        for k in range(first, first + n_classes):
            residual[k] = weight[r] * (residual[k] / norm - (k == label))
        loss += weight[r] * (np.log(norm) + (top - z[label]))
    return loss


@helper
def _rescale(theta: np.ndarray, scale: float) -> None:
    """Multiply theta (k, p + 1) by `scale`, except for the intercepts."""
    for k in range(theta.shape[0]):
        for j in range(1, theta.shape[1]):
            theta[k, j] *= scale


@helper
def _shrink(theta: np.ndarray, scale: float, by: float) -> float:
    """The scale after an L2 step. One that has become too small is multiplied into theta (k, p + 1)."""
    scale *= 1 - by
    if abs(scale) >= SMALLEST_SCALE:
        return scale
    _rescale(theta, scale)
    return 1.0


@helper
def _look_ahead(dense: Any, width: int, sparse: Any, values: Any, outcome: Outcome, order: np.ndarray, at: int) -> None:
    """Start loading the row that comes a few places after `at` in order (n,)."""
    i = order[min(at + ROWS_AHEAD, order.size - 1)]
    if dense is not None:
        address, stride, _ = dense
        prefetch(address + i * stride, min(abs(stride), 8 * width))
    if sparse is not None:
        starts, indices = sparse
        start, stop = np.intp(starts[i]), np.intp(starts[i + 1])
        prefetch_entries(indices, start, stop)
        if values is not None:
            prefetch_entries(values, start, stop)
    prefetch_entries(outcome.y, i, i + 1)
    if outcome.weight.size:
        prefetch_entries(outcome.weight, i, i + 1)


@helper
def _begin(starts: np.ndarray, ends: np.ndarray, t: int) -> None:
    """Pass t goes from starts[t] to ends[t], which may be starts[t + 1]."""
    for k in range(ends.shape[1]):
        for j in range(ends.shape[2]):
            ends[t, k, j] = starts[t, k, j]


@kernel
def _passes_in_batches(
    rows: DescentRows,
    outcome: Outcome,
    orders: np.ndarray,
    pace: Pace,
    starts: np.ndarray,
    ends: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    n_classes: int | None,
    losses: np.ndarray,
) -> None:
    """orders (passes, n); starts, ends (passes, k, p + 1); losses (passes,).

    scratch is y and weight (batch,), then z and residual (batch·k,). `n_classes` is None for two classes, so that
    the softmax is not compiled for them.
    """
    (dense, width, sparse, values), y, weight = rows, outcome.y, outcome.weight
    batch_y, batch_weight, z, residual = scratch
    n, n_logits = y.size, 1 if n_classes is None else n_classes
    for t in range(len(orders)):
        _begin(starts, ends, t)
        theta, order, scale = ends[t], orders[t], 1.0
        for first in range(0, n, pace.batch):
            size = min(pace.batch, n - first)
            for r in range(size):
                i = order[first + r]
                batch_y[r], batch_weight[r] = y[i], weight[i] if weight.size else 1.0
                for k in range(n_logits):
                    product = _times_row(dense, width, sparse, values, i, theta[k][1:])
                    z[r * n_logits + k] = theta[k, 0] + scale * product
                if pace.batch < n:
                    _look_ahead(dense, width, sparse, values, outcome, order, first + r)
            if n_classes is None:
                losses[t] += binary_residuals(z[:size], batch_y, batch_weight, residual)
            else:
                losses[t] += _softmax_residuals(size, n_classes, scratch)
            step = pace.rate / (1 + pace.decay * (pace.made + t + first / n)) / (size if pace.averaged else 1)
            scale = _shrink(theta, scale, step * size * pace.l2)
            for k in range(n_logits if step else 0):
                coef, total = theta[k][1:], 0.0
                for r in range(size):
                    own = residual[r * n_logits + k]
                    total += own
                    _add_row(dense, width, sparse, values, order[first + r], -step / scale * own, coef)
                theta[k, 0] -= step * total if pace.intercept else 0.0
        _rescale(theta, scale)


@kernel
def _passes_row_by_row(
    rows: DescentRows, outcome: Outcome, orders: np.ndarray, pace: Pace, starts: np.ndarray, ends: np.ndarray
) -> None:
    """orders (passes, n); starts, ends (passes, 1, p + 1).

    For two classes and batches of one. Each step depends on the last, so every instruction saved shows:
    with `_passes_in_batches` instead, a fit to a few columns takes a quarter longer.
    """
    (dense, width, sparse, values), y, weight = rows, outcome.y, outcome.weight
    for t in range(len(orders)):
        _begin(starts, ends, t)
        theta, order, scale = ends[t], orders[t], 1.0
        coef = theta[0][1:]
        for at in range(y.size):
            i = order[at]
            z = theta[0, 0] + scale * _times_row(dense, width, sparse, values, i, coef)
            _look_ahead(dense, width, sparse, values, outcome, order, at)
            residual = loss_and_residual(z, y[i])[1] * (weight[i] if weight.size else 1.0)
            step = pace.rate / (1 + pace.decay * (pace.made + t + at / y.size))
            scale = _shrink(theta, scale, step * pace.l2)
            _add_row(dense, width, sparse, values, i, -step / scale * residual, coef)
            theta[0, 0] -= step * residual if pace.intercept else 0.0
        _rescale(theta, scale)
