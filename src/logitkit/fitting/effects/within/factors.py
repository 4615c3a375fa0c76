"""The indicators D of some factors, never written out. The rows are sorted by the first factor.

Effects are laid out factor by factor, with a row for each level.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from logitkit.matrices.source import Membership
from logitkit.responses.likelihood import ABSENT
from logitkit.runtime.compiling import kernel
from logitkit.runtime.simd import add_multiple
from logitkit.runtime.threads import in_order, shared_sum

T = TypeVar("T")

SPAN_ROWS = 2**15  # With fewer, handing a span to a thread costs more than it saves.
ROWS_PER_LEVEL = 4  # A span's result has a row for every later level, and must be small beside the span.


class LevelSpan(NamedTuple):
    """Some whole levels of the first factor."""

    levels: slice
    rows: slice
    starts: np.ndarray  # Of each level among the span's rows, and their end.
    later: np.ndarray  # Rows by later factors: each one's level, among all the later factors' levels.


class Factors:
    def __init__(self, groups: Sequence[Membership], order: np.ndarray) -> None:
        """`order` picks the rows, sorted by the first of the groups."""
        self.ends = level_ends(groups)
        self.n_first, self.n_levels, self.n_rows = int(self.ends[1]), int(self.ends[-1]), len(order)
        self.first, *later = in_order(lambda group: group.codes.take(order), groups, len(order))
        self.starts = np.searchsorted(self.first, np.arange(self.n_first + 1, dtype=np.int32))
        self.later = np.empty((len(order), len(later)), np.int32)
        for position, codes in enumerate(later):
            np.add(codes, int(self.ends[position + 1]) - self.n_first, out=self.later[:, position])
        step = max(SPAN_ROWS, ROWS_PER_LEVEL * (self.n_levels - self.n_first))
        cuts = np.unique([0, *self.first[step::step], self.n_first]).tolist()
        self.spans = [self._span(*ends) for ends in pairwise(cuts) if self.starts[ends[0]] < self.starts[ends[1]]]

    @property
    def codes(self) -> list[np.ndarray]:
        """For each factor, its rows' levels among all the factors' levels."""
        return [self.first, *(own + self.n_first for own in self.later.T)]

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each level's number of rows."""
        return self.sums(np.ones(self.n_rows))

    def sum(self, function: Callable[[LevelSpan], T]) -> T:
        return shared_sum(function, self.spans)

    def logits(self, span: LevelSpan, X: np.ndarray, theta: np.ndarray, out: np.ndarray) -> None:
        """out = X·coefficients + D·effects, for the span's rows."""
        np.dot(X, theta[: X.shape[1]], out=out)
        _add_effects(self.first[span.rows], span.later, theta[X.shape[1] :], self.n_first, out)

    def residuals(self, span: LevelSpan, X: np.ndarray, fitted: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
        """out = scale·(X − D·fitted), for the span's rows. X may be `out`."""
        first, later = (np.ascontiguousarray(fitted[own]) for own in (span.levels, slice(self.n_first, None)))
        _residuals(span.starts, span.later, X, first, later, scale, out)

    def sums(self, values: np.ndarray, weight: np.ndarray = ABSENT) -> np.ndarray:
        """Dᵀ·diag(weight)·values, for a matrix, or for a vector without weights."""
        found = np.zeros((self.n_levels, *values.shape[1:]))

        def on_span(span: LevelSpan) -> np.ndarray:
            later = np.zeros(found[self.n_first :].shape)
            if values.ndim == 1:
                _sum_vector(span.starts, span.later, values[span.rows], found[span.levels], later)
            else:
                _sum_matrix(span.starts, span.later, values[span.rows], weight[span.rows], found[span.levels], later)
            return later

        found[self.n_first :] = self.sum(on_span)
        return found

    def _span(self, first: int, last: int) -> LevelSpan:
        rows = slice(self.starts[first], self.starts[last])
        return LevelSpan(slice(first, last), rows, self.starts[first : last + 1] - rows.start, self.later[rows])


def level_ends(groups: Sequence[Membership]) -> np.ndarray:
    """Where each factor's levels start among all the factors' levels, and their end."""
    return np.cumsum([0, *(group.n_levels for group in groups)])


def joint_codes(groups: Sequence[Membership]) -> list[np.ndarray]:
    """As `Factors.codes`, for the rows in their own order."""
    return [group.codes + start for group, start in zip(groups, level_ends(groups).tolist(), strict=False)]


def sorting_order(keys: np.ndarray, n_keys: int) -> np.ndarray:
    """A stable argsort of whole numbers below `n_keys`, by counting."""
    order = np.empty(len(keys), np.intp)
    _count_sort(keys, np.zeros(n_keys + 1, np.intp), order)
    return order


@kernel
def _count_sort(keys: np.ndarray, places: np.ndarray, order: np.ndarray) -> None:
    """Fill order (n,) from keys (n,). places (keys + 1,) holds zeros."""
    for i in range(keys.size):
        places[keys[i] + 1] += 1
    for key in range(1, places.size):
        places[key] += places[key - 1]
    for i in range(keys.size):
        order[places[keys[i]]] = i
        places[keys[i]] += 1


@kernel
def _add_effects(first: np.ndarray, later: np.ndarray, effects: np.ndarray, n_first: int, z: np.ndarray) -> None:
    """z (n,) += the effect of each row's levels: first (n,) and later (n, factors)."""
    for i in range(z.size):
        z[i] += effects[np.uint32(first[i])]
    for factor in range(later.shape[1]):
        for i in range(z.size):
            z[i] += effects[np.uint32(n_first + later[i, factor])]


@kernel
def _residuals(
    starts: np.ndarray,
    later: np.ndarray,
    X: np.ndarray,
    of_first: np.ndarray,
    of_later: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (n, k) = X (n, k) less its levels' rows of of_first and of_later (levels, k), times scale (n,) or empty."""
    for level in range(starts.size - 1):
        for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
            times = scale[i] if scale.size else 1.0
            for j in range(X.shape[1]):
                value = X[i, j] - of_first[level, j]
                for factor in range(later.shape[1]):
                    value -= of_later[np.uint32(later[i, factor]), j]
                out[i, j] = times * value


@kernel
def _sum_vector(
    starts: np.ndarray, later: np.ndarray, values: np.ndarray, of_first: np.ndarray, of_later: np.ndarray
) -> None:
    """Add values (n,) to their rows' levels in of_first and of_later."""
    for level in range(starts.size - 1):
        total = 0.0
        for i in range(starts[level], starts[level + 1]):
            total += values[np.uint64(i)]
        of_first[level] += total
    for factor in range(later.shape[1]):
        for i in range(values.size):
            of_later[np.uint32(later[i, factor])] += values[i]


@kernel
def _sum_matrix(
    starts: np.ndarray, later: np.ndarray, X: np.ndarray, weight: np.ndarray, of_first: np.ndarray, of_later: np.ndarray
) -> None:
    """The same for the rows of X (n, k), times weight (n,) or empty."""
    for level in range(starts.size - 1):
        for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
            times = weight[i] if weight.size else 1.0
            add_multiple(of_first[level], times, X[i])
            for factor in range(later.shape[1]):
                add_multiple(of_later[np.uint32(later[i, factor])], times, X[i])
