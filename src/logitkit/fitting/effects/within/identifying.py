"""Which effects the data identifies.

A level whose rows all lie at one end of the outcome has an infinite effect, and says nothing about the coefficients.
One with only a middle class has a finite effect, and tells how far apart the thresholds are.

Between two factors, a constant can move from one to the other in each connected set of levels (Abowd, Creecy and
Kramarz 2002).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from logitkit.fitting.effects.within.factors import Factors, joint_codes, level_ends
from logitkit.matrices.source import Membership
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import helper, kernel

DEPENDENT = 1e-9  # Of an indicator's squared length. What independent ones keep is a ratio of small counts.


class Identified(NamedTuple):
    effects: np.ndarray  # NaN for a level without rows.
    n_free: int  # With three or more factors it may be a little too large.
    most_sets: int  # Between any two factors.


class Overlap(NamedTuple):
    """A later factor, and the earlier one with which it forms most connected sets. Each set costs one effect."""

    levels: np.ndarray  # The later factor's that have rows, among all factors' levels.
    earlier: slice  # The other factor's levels.
    sets: np.ndarray  # For every level of either: the first level of its set.
    n_sets: int


def varying_rows(outcome: Outcome, groups: Sequence[Membership], highest: int) -> np.ndarray:
    """A mask. Dropping one factor's level can leave another's at one end, so it goes on until none is left."""
    levels, kept = np.array(joint_codes(groups)).view(np.uint32), np.ones(len(outcome.y), bool)
    shares = outcome.y / highest if highest > 1 else outcome.y
    _peel(levels, shares, outcome.weight, np.zeros((level_ends(groups)[-1], 2), np.int32), kept)
    return kept


def identified(factors: Factors, effects: np.ndarray) -> Identified:
    """Each later factor gets a mean of 0 over its levels, in each set that it forms with an earlier one."""
    used, effects = factors.sizes > 0, effects.copy()
    count, most = int(used.sum()), 1
    for own, theirs, sets, n_sets in overlaps(factors.codes, factors.ends, used):
        means = np.bincount(sets[own], effects[own], len(used)) / np.bincount(sets[own], minlength=len(used)).clip(1)
        effects[own] -= means[sets[own]]
        effects[theirs] += means[sets[theirs]]
        count, most = count - n_sets, max(most, n_sets)
    return Identified(np.where(used, effects, np.nan), count, most)


def overlaps(codes: Sequence[np.ndarray], ends: np.ndarray, used: np.ndarray) -> Iterator[Overlap]:
    """For each factor but the first. `codes` are the rows' levels, which for factor f lie from ends[f] to the next."""
    for later in range(1, len(codes)):
        own = np.flatnonzero(used[ends[later] : ends[later + 1]]) + ends[later]
        choices = [_connected_sets(codes[earlier], codes[later], len(used)) for earlier in range(later)]
        sizes = [len(np.unique(sets[own])) for sets in choices]
        earlier = int(np.argmax(sizes))
        yield Overlap(own, slice(ends[earlier], ends[earlier + 1]), choices[earlier], sizes[earlier])


def indicators(codes: Sequence[np.ndarray], levels: np.ndarray, n_levels: int) -> np.ndarray:
    """Rows by some `levels`, written out. `codes` has the rows' levels for each factor."""
    columns, found = np.full(n_levels, -1), np.zeros((len(codes[0]), len(levels)))
    columns[levels] = np.arange(len(levels))
    for own in codes:
        rows = np.flatnonzero(columns[own] >= 0)
        found[rows, columns[own[rows]]] = 1
    return found


def independent(remains: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Which columns span what `remains` of some indicators beside other factors. They had these sums of `squares`."""
    scale = 1 / np.sqrt(squares)
    _, pivots, rank, _ = dpstrf(remains.T @ remains * np.outer(scale, scale), tol=DEPENDENT)
    kept = np.sort(pivots[:rank] - 1)
    # LAPACK takes a first pivot of any size.
    return kept[np.einsum("ij,ij->j", remains, remains)[kept] > DEPENDENT * squares[kept]]


def _connected_sets(a: np.ndarray, b: np.ndarray, n_levels: int) -> np.ndarray:
    roots = np.arange(n_levels, dtype=np.int32)
    _join(a, b, roots)
    return roots


@kernel
def _peel(levels: np.ndarray, y: np.ndarray, weight: np.ndarray, counts: np.ndarray, kept: np.ndarray) -> None:
    """Clear kept (n,) for the rows to drop. levels (factors, n); weight (n,) or empty; counts (levels, 2), zeros."""
    for own in levels:
        for i in range(y.size):
            if not weight.size or weight[i] > 0:
                level, share = own[i], y[i]
                counts[level, 0] += share < 1
                counts[level, 1] += share > 0
    changed = True
    while changed:
        changed = False
        for own in levels:
            for i in range(y.size):
                if kept[i] and not (counts[own[i], 0] and counts[own[i], 1]):
                    kept[i] = False
                    for factor in range(len(levels) if not weight.size or weight[i] > 0 else 0):
                        level = counts[levels[factor, i]]
                        varied = level[0] > 0 and level[1] > 0
                        level[0] -= y[i] < 1
                        level[1] -= y[i] > 0
                        changed |= varied and not (level[0] and level[1])


@helper
def _root(roots: np.ndarray, level: int) -> int:
    while roots[level] != level:
        roots[level] = roots[roots[level]]
        level = roots[level]
    return level


@kernel
def _join(a: np.ndarray, b: np.ndarray, roots: np.ndarray) -> None:
    """Union-find: each level's entry of roots (levels,), at first itself, becomes its set's. Rows join a and b (n,)."""
    for i in range(a.size):
        if roots[np.uint32(a[i])] != roots[np.uint32(b[i])]:
            one, other = _root(roots, a[i]), _root(roots, b[i])
            roots[max(one, other)] = roots[a[i]] = roots[b[i]] = min(one, other)
    for level in range(roots.size):
        roots[level] = _root(roots, level)
