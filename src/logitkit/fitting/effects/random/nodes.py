"""The nodes of a quadrature, and each row's remainder at each of them.

At the node x a row's logit has moved by t = b·x. With its weight w, its probability p and its odds o at the mode, what
its loss has beyond the parabola is R = w·[log((1 + o·eᵗ) / (1 + o)) − p·t − ½·p·(1 − p)·t²], whatever its outcome.

Little of that is computed for each row at each node. A node is the sum of a "fast" and a "slow" part, so eᵗ is a
product of two exponentials that many nodes share. Rows of equal weight share one logarithm, that of their product. And
the terms in t are summed over a group's rows first, as a polynomial in x.
"""

from __future__ import annotations

from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.elementary import SMALLEST_EXPONENT, exp_negative, log1p
from logitkit.runtime.simd import padded

FEWEST_FAST = 16  # Nodes. A shorter loop costs more to start than to run.
LARGEST_LOG = 700.0  # Of a product, which soon after would overflow.


class Grid(NamedTuple):
    """A product of Gauss-Hermite rules for the standard normal. The first column's node changes fastest.

    The kernels lay values out as slow parts by fast parts, and pad the latter so that vector loops leave no remainder.
    """

    parts: np.ndarray  # Columns by the padded fast parts and then the slow ones.
    monomials: np.ndarray  # Each x, and then each product of two, by the padded nodes.
    shape: tuple[int, int]  # Slow by fast, without padding.
    log_weights: list[np.ndarray]  # For each factor, over the nodes of its own columns.

    def unpadded(self, values: np.ndarray) -> np.ndarray:
        """A view, of groups by padded nodes."""
        return values.reshape(len(values), self.shape[0], -1)[:, :, : self.shape[1]]


class NodeRows(NamedTuple):
    """Those of some groups, in order. Each is turned so that its odds are at most 1, which leaves R as it is."""

    starts: np.ndarray  # Of each group, and their end.
    weight: np.ndarray  # Empty if all are 1.
    odds: np.ndarray
    b: np.ndarray  # Rows by columns.
    growths: np.ndarray  # Rows by the grid's parts: exp(b·x).

    @classmethod
    def on(cls, grid: Grid, starts: np.ndarray, weight: np.ndarray, odds: np.ndarray, b: np.ndarray) -> NodeRows:
        growths = np.dot(b, grid.parts)
        _exponentiate(growths.reshape(-1))
        return cls(starts, weight, odds, b, growths)


@lru_cache(64)
def grid_of(points: tuple[int, ...], widths: tuple[int, ...]) -> Grid:
    """With so many `points` along each column, of factors that have these numbers of columns."""
    abscissas, weights = zip(*map(roots_hermitenorm, points), strict=True)
    logs = [np.log(each / each.sum()) for each in weights]
    of_factors = (logs[start:stop][::-1] for start, stop in pairwise(accumulate(widths, initial=0)))
    log_weights = [reduce(np.add.outer, own).ravel() for own in of_factors]

    m = len(points)
    cut = next((count for count in range(1, m) if prod(points[:count]) >= FEWEST_FAST), m)
    shape = prod(points[cut:]), prod(points[:cut])
    nodes = np.reshape(np.meshgrid(*abscissas[::-1], indexing="ij")[::-1], (m, *shape))
    fast, slow = np.zeros((m, padded(shape[1]))), np.zeros((m, shape[0]))
    fast[:cut, : shape[1]], slow[cut:] = nodes[:cut, 0], nodes[cut:, :, 0]
    x = (slow[:, :, None] + fast[:, None]).reshape(m, -1)
    return Grid(np.hstack([fast, slow]), np.vstack([x, (x[:, None] * x).reshape(m * m, -1)]), shape, log_weights)


def remainders(rows: NodeRows, grid: Grid) -> np.ndarray:
    """Groups by nodes: the sum of R over each group's rows."""
    n_groups, (n_monomials, n_nodes) = len(rows.starts) - 1, grid.monomials.shape
    logs, polynomials = np.zeros((n_groups, n_nodes)), np.zeros((n_groups, n_monomials))
    product = np.ones((grid.shape[0], n_nodes // grid.shape[0]))
    _add_remainders(*rows, np.abs(grid.parts).max(axis=1), product, logs, polynomials)
    logs -= polynomials @ grid.monomials
    return grid.unpadded(logs).reshape(n_groups, -1)


def mean_slopes(rows: NodeRows, grid: Grid, shares: np.ndarray, out: np.ndarray) -> None:
    """out = each row's slopes of R by its log odds and then by b, averaged with its group's shares of the nodes."""
    laid_out = np.zeros((len(shares), grid.monomials.shape[1]))
    grid.unpadded(laid_out)[:] = shares.reshape(-1, *grid.shape)
    moments, scratch = laid_out @ grid.monomials.T, np.empty(laid_out.shape[1])
    _mean_slopes(*rows, grid.monomials, laid_out.reshape(len(shares), grid.shape[0], -1), moments, scratch, out)


@kernel
def _exponentiate(values: np.ndarray) -> None:
    """values (n,) in place. They are held within a range in which a product of two is finite and not 0."""
    for k in range(values.size):
        e = exp_negative(max(-abs(values[k]), SMALLEST_EXPONENT + 1))
        values[k] = 1 / e if values[k] > 0 else e


@helper
def _take_logarithm(product: np.ndarray, at_mode: float, w: float, logs: np.ndarray) -> None:
    """logs += w·log(product / at_mode), and the product starts again."""
    constant, width = log1p(at_mode - 1), np.uint64(product.shape[1])
    for s in range(len(product)):
        first = np.uint64(s) * width
        for k in range(width):
            logs[first + k] += w * (log1p(product[s, k] - 1) - constant)
            product[s, k] = 1.0


@kernel
def _add_remainders(
    starts: np.ndarray,
    weight: np.ndarray,
    odds: np.ndarray,
    b: np.ndarray,
    growths: np.ndarray,
    reach: np.ndarray,
    product: np.ndarray,
    logs: np.ndarray,
    polynomials: np.ndarray,
) -> None:
    """logs (groups, nodes) += R's logarithms, and polynomials (groups, monomials) += the coefficients of the rest.

    reach (m,) is the largest node in each column. product (slow, fast) is scratch, and all 1.
    """
    m, (n_slow, n_fast) = b.shape[1], product.shape
    for g in range(len(logs)):
        w, at_mode, bound = 1.0, 1.0, 0.0  # The bound is on the product's logarithm.
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            own_weight, p, own_bound = weight[i] if weight.size else 1.0, odds[i] / (1 + odds[i]), 1.0
            for c in range(m):
                own_bound += abs(b[i, c]) * reach[c]
                polynomials[g, c] += own_weight * p * b[i, c]
                for d in range(m):
                    polynomials[g, m + c * m + d] += own_weight * p * (1 - p) / 2 * b[i, c] * b[i, d]
            if bound and (own_weight != w or bound + own_bound > LARGEST_LOG):
                _take_logarithm(product, at_mode, w, logs[g])
                at_mode, bound = 1.0, 0.0
            w, at_mode, bound = own_weight, at_mode * (1 + odds[i]), bound + own_bound
            for s in range(n_slow):
                moved = odds[i] * growths[i, n_fast + s]
                for k in range(n_fast):
                    product[s, k] *= 1 + moved * growths[i, k]
        _take_logarithm(product, at_mode, w, logs[g])


@kernel
def _mean_slopes(
    starts: np.ndarray,
    weight: np.ndarray,
    odds: np.ndarray,
    b: np.ndarray,
    growths: np.ndarray,
    monomials: np.ndarray,
    shares: np.ndarray,
    moments: np.ndarray,
    terms: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (n, 1 + m), from shares (groups, slow, fast) and the monomials' means under them (groups, monomials).

    terms (nodes,) is scratch.
    """
    m, n_slow, n_fast = b.shape[1], shares.shape[1], np.uint64(shares.shape[2])
    for g in range(len(shares)):
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            w, p = weight[i] if weight.size else 1.0, odds[i] / (1 + odds[i])
            variance, by_logit = p * (1 - p), 0.0
            for s in range(n_slow):
                slow, first = odds[i] * growths[i, n_fast + np.uint64(s)], np.uint64(s) * n_fast
                for k in range(n_fast):
                    moved = slow * growths[i, k]
                    terms[first + k] = shares[g, s, k] * (moved / (1 + moved) - p)
            for k in range(terms.size):
                by_logit += terms[k]
            for c in range(m):
                by_b, t_times_x = 0.0, 0.0
                for k in range(terms.size):
                    by_b += terms[k] * monomials[c, k]
                for d in range(m):
                    t_times_x += b[i, d] * moments[g, m + c * m + d]
                out[i, 1 + c] = w * (by_b - variance * t_times_x)
                by_logit -= variance * b[i, c] * (moments[g, c] + (0.5 - p) * t_times_x)
            out[i, 0] = w * by_logit
