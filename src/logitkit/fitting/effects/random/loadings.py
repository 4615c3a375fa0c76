"""Products with each row's loadings: the vector a for which the effects add a·u to its logit.

Values "by loadings" are random columns by rows. A row's entries stand for its own unknown in each column.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.random.sparsity import Factor, Sparsity
from logitkit.runtime.compiling import kernel


class Loadings(NamedTuple):
    sparsity: Sparsity
    values: np.ndarray

    def times(self, u: np.ndarray, out: np.ndarray) -> np.ndarray:
        """out + a·u for each row, in place."""
        _gather(self.sparsity.unknowns, self.values, u, out)
        return out

    def sums(self, by_row: np.ndarray, out: np.ndarray) -> np.ndarray:
        """out + Σ by_row·a over the unknowns, in place."""
        _scatter(self.sparsity.unknowns, self.values, by_row, out)
        return out

    def factor(self, w: np.ndarray) -> Factor:
        """Of H = I + Σ w·a·aᵀ."""
        sparsity, entries = self.sparsity, np.zeros(self.sparsity.size)
        entries[sparsity.diagonal] = 1
        _add_products(sparsity.pairs, sparsity.slots, self.values, self.values, w, entries)
        return Factor(sparsity, entries)

    def products(self, left: np.ndarray) -> np.ndarray:
        """The lower triangle of Σ left·aᵀ, laid out as H."""
        sparsity, entries = self.sparsity, np.zeros(self.sparsity.size)
        _add_products(sparsity.pairs, sparsity.slots, left, self.values, np.ones(left.shape[1]), entries)
        return entries

    def times_symmetric(self, entries: np.ndarray) -> np.ndarray:
        """S·a by loadings, for a symmetric S that is laid out as H."""
        out = np.zeros(self.values.shape)
        _times_symmetric(self.sparsity.pairs, self.sparsity.slots, self.values, entries, out)
        return out


@kernel
def _gather(unknowns: np.ndarray, loadings: np.ndarray, u: np.ndarray, out: np.ndarray) -> None:
    """out (n,) += a·u, for unknowns and loadings (m, n)."""
    for c in range(len(unknowns)):
        for i in range(out.size):
            out[i] += loadings[c, i] * u[unknowns[c, i]]


@kernel
def _scatter(unknowns: np.ndarray, loadings: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """out (unknowns,) += Σ values·a, for values (n,)."""
    for c in range(len(unknowns)):
        for i in range(values.size):
            out[unknowns[c, i]] += loadings[c, i] * values[i]


@kernel
def _add_products(
    pairs: np.ndarray, slots: np.ndarray, left: np.ndarray, right: np.ndarray, w: np.ndarray, out: np.ndarray
) -> None:
    """out += Σ w·left·rightᵀ, for left and right (m, n), and pairs (p, 2) of their rows with slots (p, n)."""
    for p in range(len(pairs)):
        a, b = left[pairs[p, 0]], right[pairs[p, 1]]
        for i in range(w.size):
            out[slots[p, i]] += w[i] * a[i] * b[i]


@kernel
def _times_symmetric(
    pairs: np.ndarray, slots: np.ndarray, loadings: np.ndarray, entries: np.ndarray, out: np.ndarray
) -> None:
    """out (m, n) += S·a at each row's own unknowns, from the entries of S's lower triangle."""
    for p in range(len(pairs)):
        for side in range(1 + (pairs[p, 0] != pairs[p, 1])):
            target, a = out[pairs[p, side]], loadings[pairs[p, 1 - side]]
            for i in range(a.size):
                target[i] += entries[slots[p, i]] * a[i]
