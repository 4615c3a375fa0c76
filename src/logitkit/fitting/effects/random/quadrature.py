"""Adaptive Gauss-Hermite quadrature (Pinheiro and Chao 2006), as a correction to Laplace's value.

With H = L·Lᵀ at the modes, write the unknowns as modes + L⁻ᵀx. A row's logit then moves by t = b·x, where b = L⁻¹a.
Laplace's approximation takes each row's loss for a parabola in t. With R(t) for what that leaves out, the exact minus
log-likelihood is Laplace's less the logarithm of the mean of exp(−Σ R) over a standard normal x.

In a "nest" of factors, each inside the next, a row depends only on the x of its own groups. So the mean splits into
small ones, from the innermost groups outwards. Crossed factors form several nests. Each is integrated with the others
held at their modes, and their corrections are added.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.random.nodes import Grid, NodeRows, grid_of, mean_slopes, remainders
from logitkit.fitting.effects.random.sparsity import Loadings, Sparsity, nested_chains
from logitkit.matrices.source import Membership
from logitkit.runtime.elementary import SMALLEST_EXPONENT
from logitkit.runtime.threads import in_order

# The nodes multiply with each column that is integrated jointly.
MOST_OF_A_FACTOR, MOST_OF_A_NEST = 3, 4
TILE = 2**16  # Values for groups by nodes, and rows by their parts. They stay in the cache.


class RowExpansion(NamedTuple):
    """Each row's logit at the modes, and the first three derivatives of its weighted loss there."""

    logits: np.ndarray
    residual: np.ndarray
    variance: np.ndarray
    skew: np.ndarray


class Correction(NamedTuple):
    value: float
    by_logit: np.ndarray
    by_loadings: np.ndarray


class Nest:
    """Random columns that are integrated jointly. Their factors are in order from the innermost outwards."""

    def __init__(self, groups: Sequence[Membership], columns: Sequence[int]) -> None:
        self.columns, self._groups, self._tiles = np.array(columns), groups, cache(self._cut)

    @cached_property
    def sparsity(self) -> Sparsity:
        return Sparsity(self._groups)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.lexsort([group.codes for group in self._groups])

    def correction(self, weight: np.ndarray, rows: RowExpansion, a: np.ndarray, points: tuple[int, ...]) -> Correction:
        """`a` holds the loadings of its columns."""
        factor = Loadings(self.sparsity, a).factor(rows.variance)
        b, grid = factor.solve_rows(a), grid_of(points, tuple(len(group.terms) for group in self._groups))
        turn, order = np.where(rows.logits > 0, -1.0, 1.0), self._order
        odds, turned = np.exp(turn * rows.logits).take(order), (turn * b).T.take(order, axis=0)
        weight, slopes = weight.take(order) if weight.size else weight, np.empty((len(order), 1 + len(b)))

        def integrate(tile: _Tile) -> float:
            own = NodeRows.on(grid, tile.starts, weight[tile.rows], odds[tile.rows], turned[tile.rows])
            log_mean, shares = _log_mean(-remainders(own, grid), grid, tile.children)
            mean_slopes(own, grid, shares, slopes[tile.rows])
            return log_mean

        tiles = self._tiles(prod(points), grid.parts.shape[1])
        value = -sum(in_order(integrate, tiles, prod(points) * len(order)))
        by_row = np.empty(slopes.T.shape)
        by_row[:, order] = slopes.T
        by_row *= turn
        by_logit, by_b = by_row[0], by_row[1:]
        # L moves with H. With S the lower triangle of Σ by_b·bᵀ, mirrored, that adds −½·tr(S·L⁻¹·dH·L⁻ᵀ).
        whitened = Loadings(self.sparsity, b)
        Sb = whitened.times_symmetric(whitened.products(by_b))
        by_logit -= rows.skew * np.einsum("ci,ci->i", b, Sb) / 2
        return Correction(value, by_logit, factor.solve_rows(by_b - rows.variance * Sb, transposed=True))

    def _cut(self, n_nodes: int, n_parts: int) -> list[_Tile]:
        """Runs of whole outermost groups. They follow from the data alone, so the sum does not depend on threads."""
        # For each factor, where each of its groups starts among the sorted rows, and where the last ends.
        every = [np.flatnonzero(np.diff(group.codes[self._order], prepend=-1, append=-1)) for group in self._groups]
        innermost, outermost = every[0], every[-1]
        filled = (np.searchsorted(innermost, outermost[:-1]) * n_nodes + outermost[:-1] * n_parts) / TILE
        edges = outermost[np.flatnonzero(np.diff(filled.astype(np.intp), prepend=-1, append=-1))]
        found = []
        for first, end in pairwise(edges):
            own = [starts[starts.searchsorted(first) : starts.searchsorted(end) + 1] for starts in every]
            children = [inner.searchsorted(outer) for inner, outer in pairwise(own)]
            found.append(_Tile(slice(first, end), own[0] - first, children))
        return found


class _Tile(NamedTuple):
    rows: slice  # Among the sorted ones.
    starts: np.ndarray  # Of its innermost groups among those, and their end.
    children: list[np.ndarray]  # For each further factor, the same of its groups among those of the factor inside it.


def nests_of(groups: Sequence[Membership]) -> list[Nest]:
    """Each random column is in one."""
    firsts, found = np.cumsum([0, *(len(group.terms) for group in groups)]), []
    for chain in nested_chains(groups):
        members, columns = list[Membership](), list[int]()
        for g in chain:
            for start in range(0, len(groups[g].terms), MOST_OF_A_FACTOR):
                terms = groups[g].terms[start : start + MOST_OF_A_FACTOR]
                if start or len(columns) + len(terms) > MOST_OF_A_NEST:
                    found.append(Nest(members, columns))
                    members, columns = [], []
                members.append(groups[g]._replace(terms=terms))
                columns.extend(firsts[g] + start + np.arange(len(terms)))
        found.append(Nest(members, columns))
    return found


def _log_mean(logs: np.ndarray, grid: Grid, children: list[np.ndarray], depth: int = 0) -> tuple[float, np.ndarray]:
    """The logarithm of the mean of exp(Σ logs), and each group's share of that mean at each node.

    `logs` is the groups of the factor at this `depth` by its nodes and those of the factors around it.
    """
    terms = logs.reshape(-1, len(grid.log_weights[depth]))
    terms += grid.log_weights[depth]  # The integrand is largest at the modes, so these cannot overflow.
    shares = np.exp(np.maximum(terms, SMALLEST_EXPONENT, out=terms), out=terms)
    totals = shares @ np.ones((shares.shape[1], 1))
    integrals = np.log(totals).reshape(len(logs), -1)
    if depth == len(children):
        return float(integrals.sum()), shares / totals
    starts = children[depth]
    log_mean, outer = _log_mean(np.add.reduceat(integrals, starts[:-1]), grid, children, depth + 1)
    shares *= np.repeat(outer, np.diff(starts), axis=0).reshape(-1, 1) / totals
    return log_mean, shares.reshape(logs.shape)
