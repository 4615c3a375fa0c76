"""Whole passes of gradient descent in one compiled call, for every storage, batch size and number of classes.

Within a pass the coefficients are held as scale · v. An L2 penalty then changes one number at each step,
and a step costs only the entries of its rows (Bottou 2012, "Stochastic gradient descent tricks", 5.1).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.likelihoods.binary import binary_residuals, loss_and_residual
from logitkit.likelihoods.elementary import exp_negative
from logitkit.likelihoods.likelihood import Outcome
from logitkit.matrices.single_rows import Rows, SingleRows, add, dot, fetch
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.prefetching import prefetch_entries

AHEAD = 8  # Rows. Their arithmetic lasts about as long as a fetch from memory.
SMALLEST_SCALE = 1e-100  # Below this, v = coef / scale would approach overflow.


class Pace(NamedTuple):
    """A step is rate / (1 + decay·t) times its batch's gradient, t being the passes made, with fractions."""

    rate: float
    decay: float
    made: float  # Passes, before these.
    batch: int
    averaged: bool  # Whether a batch's gradient is divided by its rows.
    l2: float  # One row's share of the penalty.
    intercept: bool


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
    """The loss at each of many thetas: what a pass meets when it stands still."""
    n, starts = len(outcome.y), _as_stored(X, thetas)
    still = Pace(rate=0.0, decay=0.0, made=0.0, batch=n, averaged=False, l2=0.0, intercept=False)
    return _run(X, outcome, np.tile(np.arange(n), (len(thetas), 1)), still, starts, np.empty_like(starts))


def _as_stored(X: SingleRows, theta: np.ndarray) -> np.ndarray:
    return theta if X.columns is None else theta.take(np.append(0, 1 + X.columns), axis=-1)


def _run(
    X: SingleRows, outcome: Outcome, orders: np.ndarray, pace: Pace, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    losses = np.zeros(len(orders))
    scratch = (*np.empty((2, pace.batch)), *np.empty((2, pace.batch * starts.shape[1])))
    _passes(X.storage, outcome, orders, pace, starts, ends, scratch, losses)
    return losses


@helper
def _softmax_residuals(z: np.ndarray, label: int, weight: float, residual: np.ndarray) -> float:
    """Fill `residual` with w·(p − [k = y]) for one row's logits, and return its loss."""
    top, norm = z[0], 0.0
    for k in range(z.size):
        top = max(top, z[k])
    for k in range(z.size):
        residual[k] = exp_negative(z[k] - top)
        norm += residual[k]
    for k in range(z.size):
        residual[k] = weight * (residual[k] / norm - (k == label))
    return weight * (np.log(norm) + (top - z[label]))


@helper
def _batch_residuals(size: int, n_logits: int, scratch: tuple[np.ndarray, ...]) -> float:
    y, weight, z, residual = scratch
    if n_logits == 1:
        return binary_residuals(z[:size], y, weight, residual)
    loss = 0.0
    for r in range(size):
        own = slice(r * n_logits, (r + 1) * n_logits)
        loss += _softmax_residuals(z[own], int(y[r]), weight[r], residual[own])
    return loss


@helper
def _rescale(theta: np.ndarray, scale: float) -> None:
    for k in range(theta.shape[0]):
        for j in range(1, theta.shape[1]):
            theta[k, j] *= scale


@helper
def _shrink(theta: np.ndarray, scale: float, by: float) -> float:
    scale *= 1 - by
    if abs(scale) >= SMALLEST_SCALE:
        return scale
    _rescale(theta, scale)
    return 1.0


@helper
def _look_ahead(rows: Rows, outcome: Outcome, order: np.ndarray, at: int) -> None:
    if at + AHEAD < order.size:
        i, (dense, width, sparse, values) = order[at + AHEAD], rows
        fetch(dense, width, sparse, values, i)
        prefetch_entries(outcome.y, i, i + 1)
        if outcome.weight.size:
            prefetch_entries(outcome.weight, i, i + 1)


@helper
def _pass_in_batches(
    rows: Rows,
    outcome: Outcome,
    order: np.ndarray,
    pace: Pace,
    made: float,
    theta: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> float:
    (dense, width, sparse, values), y, weight = rows, outcome.y, outcome.weight
    batch_y, batch_weight, z, residual = scratch
    n, n_logits, scale, loss = y.size, len(theta), 1.0, 0.0
    for first in range(0, n, pace.batch):
        size = min(pace.batch, n - first)
        for r in range(size):
            i = order[first + r]
            batch_y[r], batch_weight[r] = y[i], weight[i] if weight.size else 1.0
            for k in range(n_logits):
                z[r * n_logits + k] = theta[k, 0] + scale * dot(dense, width, sparse, values, i, theta[k][1:])
            if pace.batch < n:
                _look_ahead(rows, outcome, order, first + r)
        loss += _batch_residuals(size, n_logits, scratch)
        step = pace.rate / (1 + pace.decay * (made + first / n)) / (size if pace.averaged else 1)
        scale = _shrink(theta, scale, step * size * pace.l2)
        for k in range(n_logits if step else 0):
            coef, total = theta[k][1:], 0.0
            for r in range(size):
                own = residual[r * n_logits + k]
                total += own
                add(dense, width, sparse, values, order[first + r], -step / scale * own, coef)
            theta[k, 0] -= step * total if pace.intercept else 0.0
    _rescale(theta, scale)
    return loss


@helper
def _pass_row_by_row(
    rows: Rows, outcome: Outcome, order: np.ndarray, pace: Pace, made: float, theta: np.ndarray
) -> None:
    """Two classes and batches of one. Each row waits for the last, so every instruction saved shows."""
    (dense, width, sparse, values), y, weight = rows, outcome.y, outcome.weight
    coef, scale = theta[0][1:], 1.0
    for at in range(y.size):
        i = order[at]
        z = theta[0, 0] + scale * dot(dense, width, sparse, values, i, coef)
        _look_ahead(rows, outcome, order, at)
        residual = loss_and_residual(z, y[i])[1] * (weight[i] if weight.size else 1.0)
        step = pace.rate / (1 + pace.decay * (made + at / y.size))
        scale = _shrink(theta, scale, step * pace.l2)
        add(dense, width, sparse, values, i, -step / scale * residual, coef)
        theta[0, 0] -= step * residual if pace.intercept else 0.0
    _rescale(theta, scale)


@kernel
def _passes(
    rows: Rows,
    outcome: Outcome,
    orders: np.ndarray,
    pace: Pace,
    starts: np.ndarray,
    ends: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    losses: np.ndarray,
) -> None:
    """Pass t goes from starts[t] to ends[t], which may be starts[t + 1]."""
    for t in range(len(orders)):
        theta = ends[t]
        for k in range(theta.shape[0]):
            for j in range(theta.shape[1]):
                theta[k, j] = starts[t, k, j]
        if len(theta) == 1 and pace.batch == 1 < outcome.y.size:
            _pass_row_by_row(rows, outcome, orders[t], pace, pace.made + t, theta)
        else:
            losses[t] = _pass_in_batches(rows, outcome, orders[t], pace, pace.made + t, theta, scratch)
