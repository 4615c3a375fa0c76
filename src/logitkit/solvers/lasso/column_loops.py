"""The kernels of `column_model`: coordinate descent on a copy of the columns.

They take `ColumnCopy` first: starts (p + 2,), rows (nnz,) or None, and values (nnz,). There are k logits and u
unknowns. inverse_weight (n,) is 1/Σ q for each row. With two classes it is None, and the copy is whitened.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.runtime.compiling import formula, helper, kernel

TIE = 1e-10  # A gradient within this relative distance of its L1 threshold leaves the coefficient at zero.
FLATTEST = 1e-9  # What is left of a curvature after a subtraction is taken to be at least this share of it.
SIZE_IN_KEY = 1e-5  # Among parallel columns, it is enough to bring the equal ones together.


class Rows(NamedTuple):
    mass: np.ndarray  # Logits by rows: q or, with two classes, w·p·(1 − p).
    pull: np.ndarray  # Logits by rows: mass·m or, with two classes, √mass·m.
    mean: np.ndarray  # Σ q·m/Σ q for each row. It is not used with two classes.


class Unknowns(NamedTuple):
    """One entry for each coefficient that may move."""

    logit: np.ndarray
    column: np.ndarray  # In the model's own copy.
    start: np.ndarray
    gradient: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    curvature: np.ndarray
    with_intercept: np.ndarray  # The second derivative in both, over the root of the intercept's; or 0.


class Pairs(NamedTuple):
    """Unknowns whose columns are nearly parallel. Alone, each would creep along the valley between them."""

    first: np.ndarray
    second: np.ndarray
    cross: np.ndarray  # The second derivative in both.


@helper
def _row(rows: np.ndarray | None, first: int, at: int) -> int | np.uint64:
    """The row of entry `at` of the column whose entries start at `first`."""
    return at if rows is None else np.uint64(rows[first + at])


@kernel
def add_curvatures(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: Unknowns,
    mass: np.ndarray,
    inverse_weight: np.ndarray,
) -> None:
    """unknowns.curvature (u,) += the loss's second derivative in each unknown. mass (k, n)."""
    for u in range(unknowns.column.size):
        q, first, total = mass[unknowns.logit[u]], starts[unknowns.column[u]], 0.0
        for at in range(starts[unknowns.column[u] + 1] - first):
            i = _row(rows, first, at)
            variance = q[i] * max(1 - q[i] * inverse_weight[i], 1e-15)
            total += np.float64(values[first + at]) ** 2 * variance
        unknowns.curvature[u] += total


@kernel
def copy_whitened(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: Unknowns,
    root: np.ndarray,
    new_starts: np.ndarray,
    new_rows: np.ndarray | None,
    new_values: np.ndarray,
    keys: np.ndarray,
    span: tuple[int, int],
) -> None:
    """Copy a span of the unknowns' columns times root (n,). Add to `curvature`, and set `with_intercept` unscaled.

    keys (u,) is the row of its largest entry plus half that entry's share, so that parallel columns sort together.
    """
    for u in range(span[0], span[1]):
        first, new = starts[unknowns.column[u]], new_starts[u]
        squares = total = largest = heaviest = 0.0
        for at in range(new_starts[u + 1] - new):
            i = _row(rows, first, at)
            if new_rows is not None:
                new_rows[new + at] = i
            new_values[new + at] = stored = np.float32(values[first + at] * root[i])
            value = np.float64(stored)
            squares, total = squares + value * value, total + value * root[i]
            if value * value > largest:
                largest, heaviest = value * value, np.float64(i)
        unknowns.curvature[u] += squares
        size = 1 + SIZE_IN_KEY * np.log(largest + 1e-300)
        unknowns.with_intercept[u], keys[u] = total, heaviest + size * largest / (2 * squares + 1e-300)


@kernel
def add_products(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (m,) += the inner products of the columns left (m,) and right (m,), whose rows must increase.

    It is NaN once a column's squares in rows that the other lacks exceed its entry of spare (u,).
    """
    for k in range(out.size):
        a, b = np.intp(starts[left[k]]), np.intp(starts[right[k]])
        a_size, b_size = np.intp(starts[left[k] + 1]) - a, np.intp(starts[right[k] + 1]) - b
        at_a, at_b, total, a_spare, b_spare = 0, 0, 0.0, spare[left[k]], spare[right[k]]
        while at_a < a_size and at_b < b_size and min(a_spare, b_spare) >= 0:
            i, j = _row(rows, a, at_a), _row(rows, b, at_b)
            x, y = np.float64(values[a + at_a]), np.float64(values[b + at_b])
            total, a_spare, b_spare = total + x * y * (i == j), a_spare - x * x * (i < j), b_spare - y * y * (j < i)
            at_a, at_b = at_a + (i <= j), at_b + (j <= i)
        out[k] += total if min(a_spare, b_spare) >= 0 else np.nan


@formula
def _scattered_dot(rows: np.ndarray, values: np.ndarray, at: np.uint64, end: np.uint64, vector: np.ndarray) -> float:
    """Four scalar sums are quicker than the gathers that LLVM would use."""
    a = b = c = d = 0.0
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while at + four <= end:
        a += values[at] * vector[rows[at]]
        b += values[at + one] * vector[rows[at + one]]
        c += values[at + two] * vector[rows[at + two]]
        d += values[at + three] * vector[rows[at + three]]
        at += four
    while at < end:
        a += values[at] * vector[rows[at]]
        at += one
    return (a + b) + (c + d)


@helper
def _slope(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: Unknowns,
    state: Rows,
    inverse_weight: np.ndarray | None,
    x: np.ndarray,
    u: int,
) -> float:
    """Of the model's smooth part, in x[u]."""
    q, pull, mean = state.mass[unknowns.logit[u]], state.pull[unknowns.logit[u]], state.mean
    first, end = starts[unknowns.column[u]], starts[unknowns.column[u] + 1]
    slope = unknowns.gradient[u] + unknowns.l2[u] * (x[u] - unknowns.start[u])
    if rows is not None and inverse_weight is None:
        return slope + _scattered_dot(rows, values, first, end, pull)
    total = 0.0
    for at in range(end - first):
        i = _row(rows, first, at)
        total += values[first + at] * (pull[i] if inverse_weight is None else pull[i] - q[i] * mean[i])
    return slope + total


@helper
def _move(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: Unknowns,
    state: Rows,
    inverse_weight: np.ndarray | None,
    x: np.ndarray,
    u: int,
    new: float,
) -> float:
    """Set x[u], and return by how much it moved."""
    q, pull, mean = state.mass[unknowns.logit[u]], state.pull[unknowns.logit[u]], state.mean
    first, move, x[u] = starts[unknowns.column[u]], new - x[u], new
    if move != 0:
        for at in range(starts[unknowns.column[u] + 1] - first):
            i, change = _row(rows, first, at), move * values[first + at]
            if inverse_weight is None:
                pull[i] += change
            else:
                change *= q[i]
                pull[i] += change
                mean[i] += change * inverse_weight[i]
    return move


@helper
def _shrunk(x: float, slope: float, curvature: float, l1: float) -> float:
    """Where one coefficient is best."""
    push = curvature * x - slope
    return 0.0 if abs(push) <= l1 * (1 + TIE) else (push - np.sign(push) * l1) / curvature if curvature > 0 else x


@helper
def _best_pair(
    own: Unknowns, x: np.ndarray, u: int, v: int, slopes: tuple[float, float], cross: float
) -> tuple[float, float]:
    """The best x[u] and x[v] along their valley, on which x[v] falls by `ratio` for each unit that x[u] rises."""
    ratio = cross / own.curvature[v]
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
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: Unknowns,
    state: Rows,
    inverse_weight: np.ndarray | None,
    x: np.ndarray,
    intercept: int,
    pairs: Pairs,
    work: np.ndarray,
    repeat_work: float,
    queue: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Coordinate descent on x. x, work, queue, gains (u,); state.mass, state.pull (k, n); state.mean (n,).

    `queue` starts with every unknown. One stays in it while it gains more per unit of work than the first sweep did.
    The unknown `intercept`, unless that is −1, is kept at its best: `shift` is its whitened move, made at the end.
    """
    model = starts, rows, values, unknowns, state, inverse_weight, x
    count, budget, rate, shift, coupling = queue.size, 0.0, -1.0, 0.0, unknowns.with_intercept
    if intercept >= 0:
        shift = -_slope(*model, intercept) / np.sqrt(unknowns.curvature[intercept])
    while count and budget >= 0:
        gained, spent = 0.0, 0
        for u in queue[:count]:
            if u != intercept:
                slope, curvature = _slope(*model, u) + coupling[u] * shift, unknowns.curvature[u]
                move = _move(*model, u, _shrunk(x[u], slope, curvature, unknowns.l1[u]))
                shift, gains[u] = shift - coupling[u] * move, curvature * move * move / 2
            gained, spent = gained + gains[u], spent + work[u]
        budget, rate = (repeat_work * spent - 1, gained / spent) if rate < 0 else (budget - spent, rate)
        swept, count = count, 0
        for at in range(swept):
            queue[count] = queue[at]
            count += gains[queue[at]] > rate * work[queue[at]]
    for k in range(pairs.first.size):
        u, v = pairs.first[k], pairs.second[k]
        if x[u] != 0 or x[v] != 0:
            slopes = _slope(*model, u) + coupling[u] * shift, _slope(*model, v) + coupling[v] * shift
            new_u, new_v = _best_pair(unknowns, x, u, v, slopes, pairs.cross[k])
            shift -= coupling[u] * _move(*model, u, new_u) + coupling[v] * _move(*model, v, new_v)
    if intercept >= 0:
        _move(*model, intercept, x[intercept] + shift / np.sqrt(unknowns.curvature[intercept]))


@kernel
def subtract(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: Unknowns,
    some: np.ndarray,
    amounts: np.ndarray,
    root: np.ndarray,
    inverse_weight: np.ndarray | None,
    whitened: np.ndarray,
) -> None:
    """From whitened (k, n), subtract the effect of amounts (u,) of the unknowns some (m,). root (k, n) is √mass."""
    for u in some:
        a, first = unknowns.logit[u], starts[unknowns.column[u]]
        for at in range(starts[unknowns.column[u] + 1] - first):
            i = _row(rows, first, at)
            change = amounts[u] * values[first + at] * (1.0 if inverse_weight is None else root[a, i])
            whitened[a, i] -= change
            if inverse_weight is not None:
                for b in range(len(root)):
                    whitened[b, i] += root[b, i] * change * root[a, i] * inverse_weight[i]
