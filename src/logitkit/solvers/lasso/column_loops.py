"""The kernels of `column_model`: coordinate descent on a copy of the columns.

They take the `rows` and `values` (nnz,) of a `ColumnCopy` first, and the u unknowns of one logit. That logit's
variance (n,) is the loss's second derivative for each row, sd (n,) is its root, and pull (n,) is the change in the
first derivative. All are float32.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from logitkit.matrices.sparse import stored_at
from logitkit.runtime.compiling import formula, helper, kernel

TIE = 1e-10  # A gradient within this relative distance of its L1 threshold leaves the coefficient at zero.
FLATTEST = 1e-9  # What is left of a curvature after a subtraction is taken to be at least this share of it.
SIZE_IN_KEY = 1e-5  # Among parallel columns, it is enough to bring the equal ones together.
VISIT = 8  # The fixed cost of visiting a column, counted in entries.


class Unknowns(NamedTuple):
    """One entry for each coefficient that may move. Each logit's first is its intercept."""

    first: np.ndarray  # Its column's entries in the copy.
    end: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    x: np.ndarray
    start: np.ndarray
    gradient: np.ndarray  # At the start.
    curvature: np.ndarray  # With the intercept following.
    coupling: np.ndarray  # The second derivative in it and the intercept, over the root of the intercept's; or 0.


class Pairs(NamedTuple):
    """Unknowns whose columns are nearly parallel. Alone, each would creep along the valley between them."""

    first: np.ndarray
    second: np.ndarray
    cross: np.ndarray  # The second derivative in both.


@helper
def _row(rows: np.ndarray | None, first: np.uint64, at: np.uint64) -> np.uint64:
    """The row of entry `at`, in the column whose entries start at `first`."""
    return at - first if rows is None else np.uint64(rows[at])


@kernel
def measure(
    rows: np.ndarray | None,
    values: np.ndarray | None,
    own: Unknowns,
    sd: np.ndarray,
    keys: np.ndarray,
    span: tuple[int, int],
) -> None:
    """For a span of the unknowns, set `curvature` to Σ variance·x², and `coupling` to Σ variance·x.

    keys (u,) is the row of the largest term plus half that term's share, so that parallel columns sort together.
    """
    for u in range(span[0], span[1]):
        first, squares, total, largest, heaviest = own.first[u], 0.0, 0.0, 0.0, np.uint64(0)
        for at in range(first, own.end[u]):
            i = _row(rows, first, at)
            term = np.float64(sd[i]) * stored_at(values, at)
            total, squares = total + term * sd[i], squares + term * term
            heaviest, largest = i if term * term > largest else heaviest, max(largest, term * term)
        own.curvature[u], own.coupling[u] = squares, total
        keys[u] = heaviest + (1 + SIZE_IN_KEY * np.log(largest + 1e-300)) * largest / (2 * squares + 1e-300)


@kernel
def add_products(
    rows: np.ndarray | None,
    values: np.ndarray | None,
    own: Unknowns,
    sd: np.ndarray,
    pairs: Pairs,
    spare: np.ndarray,
) -> None:
    """pairs.cross (m,) += Σ variance·x·x′.

    It is NaN once a column's squares in rows that the other lacks exceed its entry of spare (u,).
    """
    for k in range(pairs.cross.size):
        u, v = pairs.first[k], pairs.second[k]
        a, b, total, a_spare, b_spare = own.first[u], own.first[v], 0.0, spare[u], spare[v]
        while a < own.end[u] and b < own.end[v] and min(a_spare, b_spare) >= 0:
            i, j = _row(rows, own.first[u], a), _row(rows, own.first[v], b)
            x, y = np.float64(sd[i]) * stored_at(values, a), np.float64(sd[j]) * stored_at(values, b)
            total, a_spare, b_spare = total + x * y * (i == j), a_spare - x * x * (i < j), b_spare - y * y * (j < i)
            a, b = a + np.uint64(i <= j), b + np.uint64(j <= i)
        pairs.cross[k] += total if min(a_spare, b_spare) >= 0 else np.nan


@formula
def _scattered_dot(rows: np.ndarray, values: np.ndarray | None, at: np.uint64, end: np.uint64, pull: np.ndarray) -> Any:
    """Four scalar sums are quicker than the gathers that LLVM would use."""
    a = b = c = d = np.float32(0)
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while at + four <= end:
        a += stored_at(values, at) * pull[rows[at]]
        b += stored_at(values, at + one) * pull[rows[at + one]]
        c += stored_at(values, at + two) * pull[rows[at + two]]
        d += stored_at(values, at + three) * pull[rows[at + three]]
        at += four
    while at < end:
        a += stored_at(values, at) * pull[rows[at]]
        at += one
    return (a + b) + (c + d)


@helper
def _slope(rows: np.ndarray | None, values: np.ndarray | None, own: Unknowns, pull: np.ndarray, u: int) -> float:
    """Of the model's smooth part, in x[u]."""
    first, slope = own.first[u], own.gradient[u] + own.l2[u] * (own.x[u] - own.start[u])
    if rows is not None:
        return slope + _scattered_dot(rows, values, first, own.end[u], pull)
    total = np.float32(0)
    for i in range(own.end[u] - first):
        total += stored_at(values, first + i) * pull[i]
    return slope + total


@helper
def _move(
    rows: np.ndarray | None,
    values: np.ndarray | None,
    own: Unknowns,
    pull: np.ndarray,
    variance: np.ndarray,
    u: int,
    new: float,
) -> float:
    """Set x[u], and return by how much it moved."""
    first, move, own.x[u] = own.first[u], new - own.x[u], new
    if move != 0:
        for at in range(first, own.end[u]):
            i = _row(rows, first, at)
            pull[i] += np.float32(move) * stored_at(values, at) * variance[i]
    return move


@helper
def shrunk(x: float, slope: float, curvature: float, l1: float) -> float:
    """Where one coefficient is best."""
    push = curvature * x - slope
    return 0.0 if abs(push) <= l1 * (1 + TIE) else (push - np.sign(push) * l1) / curvature if curvature > 0 else x


@helper
def _best_pair(own: Unknowns, u: int, v: int, slopes: tuple[float, float], cross: float) -> tuple[float, float]:
    """The best x[u] and x[v] along their valley, on which x[v] falls by `ratio` for each unit that x[u] rises."""
    x, ratio = own.x, cross / own.curvature[v]
    slope, bend = slopes[0] - ratio * slopes[1], max(own.curvature[u] - ratio * cross, FLATTEST * own.curvature[u])
    # The minimum is the median of the two kinks and of the three parabolas' minima (Li and Osher 2009).
    kink_u, kink_v, l1_u, l1_v = -x[u], x[v] / ratio, own.l1[u], own.l1[v] * abs(ratio)
    between = l1_u - l1_v if kink_u < kink_v else l1_v - l1_u
    if bend <= FLATTEST * own.curvature[u] and abs(slope + between) <= TIE * (l1_u + l1_v):
        return 0.0, x[v] + ratio * x[u]  # Of two equal columns, one is enough.
    length = min(max(-(slope + between) / bend, min(kink_u, kink_v)), max(kink_u, kink_v))
    length = min(max(length, -(slope + l1_u + l1_v) / bend), -(slope - l1_u - l1_v) / bend)
    return x[u] + length, 0.0 if length == kink_v else x[v] - ratio * length


@kernel
def descend(
    rows: np.ndarray | None,
    values: np.ndarray | None,
    own: Unknowns,
    variance: np.ndarray,
    pairs: Pairs,
    pull: np.ndarray,
    shift: float,
    queue: np.ndarray,
    gains: np.ndarray,
) -> tuple[float, float]:
    """One sweep over the unknowns in `queue`, up to as much work again on some, and a move of each pair. gains (u,).

    One stays in the queue while it gains more per unit of work than the first sweep did. The intercept is kept at its
    best: `shift` is its move times the root of its curvature. It returns that, and about what the model fell by.
    """
    count, budget, rate, total = queue.size, 0.0, -1.0, 0.0
    while count and budget >= 0:
        gained, spent = 0.0, 0.0
        for u in queue[:count]:
            slope, curvature = _slope(rows, values, own, pull, u) + own.coupling[u] * shift, own.curvature[u]
            new = shrunk(own.x[u], slope, curvature, own.l1[u])
            move = _move(rows, values, own, pull, variance, u, new)
            work = np.float64(own.end[u] - own.first[u]) + VISIT
            shift, gain = shift - own.coupling[u] * move, curvature * move * move / 2
            gains[u], gained, spent = gain / work, gained + gain, spent + work
        budget, rate = (spent - 1, gained / spent) if rate < 0 else (budget - spent, rate)
        swept, count, total = count, 0, total + gained
        for at in range(swept):
            queue[count] = queue[at]
            count += gains[queue[at]] > rate
    for k in range(pairs.first.size):
        u, v = pairs.first[k], pairs.second[k]
        if own.x[u] != 0 or own.x[v] != 0:
            of_u = _slope(rows, values, own, pull, u) + own.coupling[u] * shift
            of_v = _slope(rows, values, own, pull, v) + own.coupling[v] * shift
            new_u, new_v = _best_pair(own, u, v, (of_u, of_v), pairs.cross[k])
            shift -= own.coupling[u] * _move(rows, values, own, pull, variance, u, new_u)
            shift -= own.coupling[v] * _move(rows, values, own, pull, variance, v, new_v)
    return shift, total


@kernel
def take_back(
    rows: np.ndarray | None,
    values: np.ndarray | None,
    own: Unknowns,
    logit: np.ndarray,
    some: np.ndarray,
    amounts: np.ndarray,
    root: np.ndarray,
    inverse_weight: np.ndarray | None,
    whitened: np.ndarray,
) -> None:
    """Zero amounts (u,) at some (m,), and take their effect from whitened (k, n). Here `own` has every logit."""
    for u in some:
        a, first, amount, amounts[u] = logit[u], own.first[u], amounts[u], 0.0
        for at in range(first, own.end[u] if amount else first):
            i = _row(rows, first, at)
            change = amount * stored_at(values, at) * root[a, i]
            whitened[a, i] -= change
            if inverse_weight is not None:
                for b in range(len(root)):
                    whitened[b, i] += root[b, i] * change * root[a, i] * inverse_weight[i]
