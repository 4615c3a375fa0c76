"""Where the entries of the effects' Hessian lie, and its Cholesky factor (Bates and others, MixedModels.jl).

The unknowns of the factor with most levels come first, then those of the factors that it is nested in. Eliminating
this "head" fills in nothing among its own columns. The unknowns of crossed factors are the "tail", which fills in, and
is dense. One flat array holds the lower triangle: the head's columns in sparse form, and then the tail's square.

Values "by loadings" are random columns by rows. A row's entries stand for its own unknown in each column.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from logitkit.matrices.source import Membership
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.errors import InputError, listed
from logitkit.solvers.curvature.cholesky import factor_in_place, invert_factored, solve_factored
from logitkit.solvers.solution import MOST_UNKNOWNS


class Pattern(NamedTuple):
    starts: np.ndarray  # Of each of the head's columns, whose first entry is on the diagonal; and their end.
    rows: np.ndarray  # Of those entries.
    n_tail: int


class Sparsity:
    """A "random column" is one term of one group. Each row has one unknown in each."""

    def __init__(self, groups: Sequence[Membership]) -> None:
        head, *crossed = nested_chains(groups)
        tail = [g for chain in crossed for g in chain]
        sizes = [group.n_levels * len(group.terms) for group in groups]
        n_head, n_tail = (sum(sizes[g] for g in part) for part in (head, tail))
        if n_tail > MOST_UNKNOWNS:
            names = listed([f'"{groups[g].name}"' for g in tail])
            raise InputError(
                f'Beside "{groups[head[0]].name}", the crossed factors may have {MOST_UNKNOWNS:,} random effects in '
                f"all, because time grows as the cube of their number. There are {n_tail:,}, in {names}. "
                "Merge rare levels, or use absorb, which has no such limit."
            )
        firsts = dict(zip(head + tail, np.cumsum([0, *(sizes[g] for g in head + tail)]).tolist(), strict=False))
        self.n_unknowns = n_head + n_tail
        self.of_group = [slice(firsts[g], firsts[g] + sizes[g]) for g in range(len(groups))]  # Levels by terms.
        self._widths = [len(group.terms) for group in groups]
        self.columns_of_group = [slice(*pair) for pair in pairwise(accumulate(self._widths, initial=0))]
        self.unknowns = np.array(
            [
                firsts[g] + len(each.terms) * each.codes + t
                for g, each in enumerate(groups)
                for t in range(len(each.terms))
            ],
            np.uint32,
        )  # Random columns by rows.
        self.pattern = Pattern(*self._head_entries(n_head), n_tail)
        self.size = len(self.pattern.rows) + n_tail**2
        self.pairs = np.column_stack(np.tril_indices(len(self.unknowns)))
        self.slots = np.array([self.find(*self.unknowns[pair]) for pair in self.pairs])  # Pairs by rows.
        self.diagonal = self.find(*2 * [np.arange(self.n_unknowns, dtype=np.uint32)])

    def find(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The places of these entries in the flat array."""
        slots = np.empty(len(a), np.uint32)
        _find_all(*self.pattern, a, b, slots)
        return slots

    def level_blocks(self, g: int, entries: np.ndarray) -> np.ndarray:
        """Of a symmetric matrix in the flat array: for the g-th factor, levels by terms by terms."""
        own, width = self.of_group[g], self._widths[g]
        places = np.arange(own.start, own.stop, dtype=np.uint32).reshape(-1, width)
        a, b = (np.ravel(each) for each in np.broadcast_arrays(places[:, :, None], places[:, None]))
        return entries[self.find(a, b)].reshape(-1, width, width)

    def matrix(self, values: np.ndarray) -> sparse.csc_array:
        """Unknowns by rows, from values for random columns by rows."""
        m, n = self.unknowns.shape
        entries = values.T.ravel(), self.unknowns.T.ravel().astype(np.intp), np.arange(n + 1) * m
        return sparse.csc_array(entries, (self.n_unknowns, n))

    def _head_entries(self, n_head: int) -> tuple[np.ndarray, np.ndarray]:
        if len(self.unknowns) == 1:
            return np.arange(n_head + 1), np.arange(n_head)
        Z = self.matrix(np.ones(self.unknowns.shape, bool))
        shared = sparse.triu(Z.tocsr()[:n_head] @ Z.T + sparse.eye_array(n_head, self.n_unknowns), format="csr")
        shared.sort_indices()
        return shared.indptr.astype(np.intp), shared.indices.astype(np.intp)


class BlockCholesky:
    """Of a positive definite matrix, whose flat array it overwrites. `log_determinant` is NaN if it overflowed."""

    def __init__(self, sparsity: Sparsity, values: np.ndarray) -> None:
        self._sparsity, self._pattern, self._values = sparsity, sparsity.pattern, values
        _eliminate_head(*self._pattern, values)
        failed = self._pattern.n_tail and not factor_in_place(self._tail(values))
        self.log_determinant = np.nan if failed else 2 * float(np.log(values[sparsity.diagonal]).sum())

    def solve(self, x: np.ndarray) -> np.ndarray:
        """In place."""
        starts, rows, n_tail = self._pattern
        _solve_forward(starts, rows, self._values, x)
        if n_tail:
            x[-n_tail:] = solve_factored(self._tail(self._values), x[-n_tail:])
        _solve_backward(starts, rows, self._values, x)
        return x

    def solve_rows(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """L⁻¹ or L⁻ᵀ times each row's own vector, for random columns by rows.

        There must be no tail, and the random columns must be in the order of their unknowns.
        """
        x = right.copy()
        _substitute(self._sparsity.pairs, self._sparsity.slots, self._values, transposed, x)
        return x

    def selected_inverse(self) -> np.ndarray:
        """The inverse's entries at the places of the matrix's own (Takahashi, Fagan and Chen 1973)."""
        inverse = np.zeros(len(self._values))
        if self._pattern.n_tail:
            invert_factored(self._tail(self._values), self._tail(inverse))
        _invert_head(*self._pattern, self._values, inverse)
        return inverse

    def _tail(self, values: np.ndarray) -> np.ndarray:
        return values[len(self._pattern.rows) :].reshape(2 * [self._pattern.n_tail]).T


def nested_chains(groups: Sequence[Membership]) -> list[list[int]]:
    """The factors, from the one with most levels, in chains where each lies within the next."""
    chains = list[list[int]]()
    for g in sorted(range(len(groups)), key=lambda g: -groups[g].n_levels):
        chain = next((chain for chain in chains if groups[chain[-1]].lies_within(groups[g])), None)
        if chain is None:
            chains.append([g])
        else:
            chain.append(g)
    return chains


@helper
def _find(starts: np.ndarray, rows: np.ndarray, n_tail: int, row: int, column: int) -> int:
    """The place of an entry with row ≥ column."""
    n_head = starts.size - 1
    if column >= n_head:
        return rows.size + (column - n_head) * n_tail + row - n_head
    low, high = starts[column], starts[column + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@kernel
def _find_all(
    starts: np.ndarray, rows: np.ndarray, n_tail: int, a: np.ndarray, b: np.ndarray, slots: np.ndarray
) -> None:
    """slots (n,) = the places of the entries between the unknowns a and b (n,)."""
    for i in range(slots.size):
        slots[i] = _find(starts, rows, n_tail, np.int64(max(a[i], b[i])), np.int64(min(a[i], b[i])))


@kernel
def _eliminate_head(starts: np.ndarray, rows: np.ndarray, n_tail: int, values: np.ndarray) -> None:
    """Factor the head's columns in place, and take their outer products from all later columns."""
    for j in range(starts.size - 1):
        first, end = starts[j], starts[j + 1]
        values[first] = np.sqrt(values[first])
        for s in range(first + 1, end):
            values[s] /= values[first]
        for s in range(first + 1, end):
            own, column = values[s], rows[s]
            for t in range(np.uint64(s), np.uint64(end)):
                values[np.uint64(_find(starts, rows, n_tail, rows[t], column))] -= own * values[t]


@kernel
def _solve_forward(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, x: np.ndarray) -> None:
    """With the head's columns of the factor, on x (unknowns,) in place."""
    for j in range(starts.size - 1):
        x[j] /= values[starts[j]]
        for s in range(starts[j] + 1, starts[j + 1]):
            x[rows[s]] -= values[s] * x[j]


@kernel
def _solve_backward(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, x: np.ndarray) -> None:
    """The same with their transpose."""
    for j in range(starts.size - 2, -1, -1):
        total = x[j]
        for s in range(starts[j] + 1, starts[j + 1]):
            total -= values[s] * x[rows[s]]
        x[j] = total / values[starts[j]]


@kernel
def _substitute(pairs: np.ndarray, slots: np.ndarray, values: np.ndarray, transposed: bool, x: np.ndarray) -> None:
    """Solve each row's triangle on x (m, n) in place. The pairs (p, 2) run along its rows, with slots (p, n)."""
    for step in range(len(pairs)):
        p = len(pairs) - 1 - step if transposed else step
        target, known = x[pairs[p, int(transposed)]], x[pairs[p, 1 - int(transposed)]]
        if pairs[p, 0] == pairs[p, 1]:
            for i in range(target.size):
                target[i] /= values[slots[p, i]]
        else:
            for i in range(target.size):
                target[i] -= values[slots[p, i]] * known[i]


@kernel
def _invert_head(starts: np.ndarray, rows: np.ndarray, n_tail: int, values: np.ndarray, inverse: np.ndarray) -> None:
    """Fill the head of `inverse`, whose tail is known, from the last column to the first."""
    for j in range(starts.size - 2, -1, -1):
        first, end = starts[j], starts[j + 1]
        inverse[first:end] = 0.0
        for s in range(first + 1, end):
            own, column = values[s], rows[s]
            total = inverse[_find(starts, rows, n_tail, column, column)] * own
            for t in range(np.uint64(s + 1), np.uint64(end)):
                entry = inverse[np.uint64(_find(starts, rows, n_tail, rows[t], column))]
                inverse[t] += entry * own
                total += entry * values[t]
            inverse[s] += total
        total = 1 / values[first]
        for s in range(first + 1, end):
            inverse[s] /= -values[first]
            total -= inverse[s] * values[s]
        inverse[first] = total / values[first]


# Products with each row's loadings: the vector a for which the effects add a·u to its logit.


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

    def factor(self, w: np.ndarray) -> BlockCholesky:
        """Of H = I + Σ w·a·aᵀ."""
        sparsity, entries = self.sparsity, np.zeros(self.sparsity.size)
        entries[sparsity.diagonal] = 1
        _add_products(sparsity.pairs, sparsity.slots, self.values, self.values, w, entries)
        return BlockCholesky(sparsity, entries)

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
