"""The nodes of a quadrature, and the kernels that visit each row at each of them.

At the node x a row's logit z has moved by t = b·x. What its loss then has beyond the parabola about z is its
remainder R. The kernels take the rows of group g to be order[starts[g]:starts[g + 1]].
"""

from __future__ import annotations

from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from logitkit.likelihoods.binary import loss_and_residual
from logitkit.likelihoods.elementary import exp_negative, log1p
from logitkit.likelihoods.likelihood import Outcome
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.lanes import padded

MOST_FACTORS = 1000  # Each is at most 2, so their product cannot overflow.


class Grid(NamedTuple):
    """A product of Gauss-Hermite rules for the standard normal. The first column's node changes fastest."""

    nodes: np.ndarray  # Columns by nodes, padded with zeros so that vector loops leave no remainder.
    size: int  # Without the padding.
    log_weights: list[np.ndarray]  # For each factor, over the nodes of its own columns.


@lru_cache(64)
def grid_of(points: tuple[int, ...], widths: tuple[int, ...]) -> Grid:
    """With so many `points` along each column, of factors that have these numbers of columns."""
    abscissas, weights = zip(*map(roots_hermitenorm, points), strict=True)
    nodes = np.reshape(np.meshgrid(*abscissas[::-1], indexing="ij")[::-1], (len(points), -1))
    logs = [np.log(each / each.sum()) for each in weights]
    of_factors = (logs[start:stop][::-1] for start, stop in pairwise(accumulate(widths, initial=0)))
    log_weights = [reduce(np.add.outer, own).ravel() for own in of_factors]
    size = nodes.shape[1]
    return Grid(np.pad(nodes, [(0, 0), (0, padded(size) - size)]), size, log_weights)


def row_losses(z: np.ndarray, outcome: Outcome) -> np.ndarray:
    """With their weights."""
    losses = np.empty(len(z))
    _row_losses(z, outcome.y, losses)
    return losses * outcome.weight if outcome.weight.size else losses


@kernel
def _row_losses(z: np.ndarray, y: np.ndarray, losses: np.ndarray) -> None:
    """losses (n,) at the logits z (n,), without weights."""
    for i in range(z.size):
        losses[i] = loss_and_residual(z[i], y[i])[0]


@helper
def _moves(b: np.ndarray, i: int, nodes: np.ndarray, t: np.ndarray) -> None:
    first = b[0, i]
    for k in range(t.size):
        t[k] = first * nodes[0, k]
    for c in range(1, len(nodes)):
        own = b[c, i]
        for k in range(t.size):
            t[k] += own * nodes[c, k]


@kernel
def add_remainders(
    order: np.ndarray,
    starts: np.ndarray,
    rows: tuple,
    b: np.ndarray,
    nodes: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (groups, k) += Σ R over each group's rows, for b (m, n), nodes (m, k) and scratch (2, k).

    `rows` holds the weights (n,) or none, and then y, z, the loss and its first three derivatives, all (n,).
    A row's loss has the term log(1 + e^−|z|). Rows of equal weight share one logarithm, of the product.
    """
    (weight, y, z, loss, residual, variance, _), t, product = rows, scratch[0], scratch[1]
    product[:] = 1.0
    for g in range(len(out)):
        own, end = out[g], starts[g + 1]
        for at in range(starts[g], end):
            i = order[at]
            w = weight[i] if weight.size else 1.0
            logit, above, below = z[i], w * (1 - y[i]), -w * y[i]
            constant, slope, half_variance = loss[i], residual[i], variance[i] / 2
            _moves(b, i, nodes, t)
            for k in range(t.size):
                moved = logit + t[k]
                product[k] *= 1 + exp_negative(-abs(moved))
                own[k] += moved * (above if moved > 0 else below) - (constant + t[k] * (slope + t[k] * half_variance))
            if at + 1 == end or at % MOST_FACTORS == 0 or (weight.size and weight[order[at + 1]] != w):
                for k in range(t.size):
                    own[k] += w * log1p(product[k] - 1)
                    product[k] = 1.0


@kernel
def mean_slopes(
    order: np.ndarray,
    starts: np.ndarray,
    rows: tuple,
    b: np.ndarray,
    nodes: np.ndarray,
    scratch: np.ndarray,
    shares: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (1 + m, n) = the slopes of R by z and then by b, averaged with the shares (groups, k) of the nodes."""
    (weight, y, z, _, residual, variance, skew), t = rows, scratch[0]
    for g in range(len(shares)):
        own = shares[g]
        for at in range(starts[g], starts[g + 1]):
            i = order[at]
            w = weight[i] if weight.size else 1.0
            logit, constant, slope, half_skew = z[i], w * y[i] + residual[i], variance[i], skew[i] / 2
            _moves(b, i, nodes, t)
            total = 0.0
            for k in range(t.size):
                move = t[k]
                e = exp_negative(-abs(logit + move))
                t[k] = own[k] * ((w if logit + move > 0 else w * e) / (1 + e) - (constant + move * slope))
                total += t[k] - own[k] * half_skew * move * move
            out[0, i] = total
            for c in range(len(nodes)):
                total = 0.0
                for k in range(t.size):
                    total += t[k] * nodes[c, k]
                out[1 + c, i] = total
