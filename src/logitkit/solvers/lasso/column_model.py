"""The objective's quadratic model around a point, plus its L1 penalty, computed from the columns of X.

With masses q = w·p, a row whose logits move by m adds (Σ q·m² − (Σ q·m)²/Σ q)/2 to the model. The state is q·m
for each logit and row, so that changing one coefficient costs the entries of its column.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.mixed import as_sparse
from logitkit.matrices.source import Matrix
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.threads import in_order
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.preconditioner import Axes
from logitkit.solvers.objective import Objective, Point

VISIT = 8  # The fixed cost of visiting a column, counted in entries.
TIE = 1e-10  # A gradient within this relative distance of its L1 threshold leaves the coefficient at zero.


class ColumnCopy(NamedTuple):
    """A copy of [1, X] by columns, in float32. The model needs no more digits, as its gradient is exact."""

    starts: np.ndarray
    rows: np.ndarray | None  # None where every column has every row.
    values: np.ndarray

    @classmethod
    def of(cls, X: Matrix) -> ColumnCopy:
        n, p = X.shape
        if isinstance(X, Dense):
            values = np.ones((p + 1, n), np.float32)

            def copy(rows: slice) -> None:
                values[1:, rows] = X.rows(rows).to_array().T

            list(in_order(copy, tiles(n, p)))
            return cls(n * np.arange(p + 2, dtype=np.uint64), None, values.ravel())
        own = as_sparse(X, np.float32).to_scipy().astype(np.float32, copy=False).tocsc()
        index_type = np.uint32 if n < 2**32 else np.uint64
        rows = np.concatenate([np.arange(n), own.indices], dtype=index_type, casting="unsafe")
        values = np.concatenate([np.ones(n, np.float32), own.data])
        return cls(np.append(0, own.indptr + np.int64(n)).astype(np.uint64), rows, values)


class Move(NamedTuple):
    coefficients: np.ndarray
    rows: np.ndarray  # Whitened, so that the model's quadratic part is half their squared length.

    def since(self, before: Move) -> Move:
        return Move(self.coefficients - before.coefficients, self.rows - before.rows)


class _Rows(NamedTuple):
    mass: np.ndarray  # Logits by rows: q or, with two classes, w·p·(1 − p).
    pull: np.ndarray  # Logits by rows: mass·m.
    mean: np.ndarray  # Σ q·m/Σ q for each row. It is not used with two classes.


class _Unknowns(NamedTuple):
    """One entry for each coefficient that may move."""

    logit: np.ndarray
    column: np.ndarray
    start: np.ndarray
    gradient: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    curvature: np.ndarray


class ColumnModel:
    def __init__(
        self, columns: ColumnCopy, objective: Objective, point: Point, masses: np.ndarray, active: np.ndarray
    ) -> None:
        """`masses` is classes by rows, and `active` marks the entries of theta that may move."""
        logit, column = np.nonzero(active)
        lengths = np.diff(columns.starts).astype(np.intp)[column]
        # Long columns come last: their slopes change most with the others, and so are then left at zero.
        order = np.argsort(np.frexp(lengths)[1].astype(np.int8), kind="stable")
        logit, column, self._work = logit[order], column[order], lengths[order] + VISIT
        self._columns, self._shape, weight = columns, active.shape, np.maximum(masses.sum(axis=0), 1e-300)
        mass = masses if len(active) > 1 else masses[:1] * masses[1] / weight
        self._state = _Rows(mass, np.zeros(mass.shape), np.zeros(len(weight)))
        self._inverse_weight = 1 / weight if len(active) > 1 else None
        self._root = np.sqrt(mass)
        self._inverse_root = 1 / np.maximum(self._root, 1e-150)
        l1, l2 = (strength[column] for strength in objective.penalty.strengths)
        self._x, self._gains = point.theta[logit, column], np.zeros(len(column))
        self._unknowns = _Unknowns(
            logit, column, self._x.copy(), point.gradient[logit, column], l1, l2, l2.astype(float)
        )
        _add_curvatures(*columns, self._unknowns, mass, self._inverse_weight)

    def theta(self) -> np.ndarray:
        theta = np.zeros(self._shape)
        theta[self._unknowns.logit, self._unknowns.column] = self._x
        return theta

    def sweep(self, repeat_work: float) -> None:
        """One sweep of coordinate descent. Then, for up to this share of its work, more over those that gained most."""
        arguments = *self._columns, self._unknowns, self._state, self._inverse_weight, self._x
        _descend(*arguments, self._work, repeat_work, np.arange(len(self._x)), self._gains)

    def state(self) -> Move:
        """The coefficients themselves, and the whitened change in the logits since the model's start."""
        mass, pull, mean = self._state
        centred = pull if self._inverse_weight is None else pull - mass * mean
        return Move(self._x.copy(), (centred * self._inverse_root).ravel())

    def along(self, axes: Axes) -> list[Move]:
        """A move of length 1 along each axis, for each logit. The axes' free columns must be active."""
        own, moves, mass = self._unknowns, [], self._state.mass
        on_axes = np.flatnonzero(np.isin(own.column, axes.places))
        for a, (weights, values) in product(range(len(mass)), zip(axes.basis.T, (1.0, *axes.values.T), strict=True)):
            coefficients, some = np.zeros(len(self._x)), on_axes[own.logit[on_axes] == a]
            coefficients[some] = weights[np.searchsorted(axes.places, own.column[some])]
            mean = 0 if self._inverse_weight is None else mass[a] * self._inverse_weight
            rows = (self._root * values * ((np.arange(len(mass)) == a)[:, None] - mean)).ravel()
            if coefficients.any() and (length := np.linalg.norm(rows)):
                moves.append(Move(coefficients / length, rows / length))
        return moves

    def extrapolate(self, now: Move, moves: Sequence[Move], through_zero: bool = False) -> Move:
        """Go to the best combination of these moves under the current signs, if it is lower, and return the state.

        A coefficient that would change sign stops at 0, unless `through_zero` is set and crossing lowers the model.
        """
        own = self._unknowns
        steps, rows = (np.array(each) for each in zip(*moves, strict=True))
        held = (self._x == 0) & (own.l1 > 0)
        for step, moved in zip(steps, rows, strict=True):
            self._take_back(step, held, moved)
        slope = own.gradient + own.l2 * (self._x - own.start) + own.l1 * np.sign(self._x)
        bends, pulls = rows @ rows.T + steps * own.l2 @ steps.T, steps @ slope + rows @ now.rows
        if not np.isfinite(bends).all():
            return now
        shares, value = -Cholesky(bends).solve(pulls), self.value(now)
        for length, stopped in [(1.0, False)] * through_zero + [(1.0, True), (0.3, True)]:
            leap = Move(self._x + length * shares @ steps, now.rows + length * shares @ rows)
            self._take_back(leap.coefficients, (leap.coefficients * self._x < 0) & (own.l1 > 0) & stopped, leap.rows)
            if self.value(leap) < value:
                self._x[:], self._state.mean[:] = leap.coefficients, 0
                np.multiply(leap.rows.reshape(self._root.shape), self._root, out=self._state.pull)
                return leap
        return now

    def _take_back(self, coefficients: np.ndarray, zeroed: np.ndarray, rows: np.ndarray) -> None:
        """Set these coefficients of a move to 0, in place."""
        some = np.flatnonzero(zeroed & (coefficients != 0))
        _subtract(
            *self._columns,
            self._unknowns,
            some,
            coefficients,
            self._root,
            self._inverse_weight,
            rows.reshape(self._root.shape),
        )
        coefficients[some] = 0

    def value(self, state: Move) -> float:
        own, move = self._unknowns, state.coefficients - self._unknowns.start
        linear = move * (own.gradient + own.l2 * move / 2) + own.l1 * (np.abs(state.coefficients) - np.abs(own.start))
        return float(linear.sum() + state.rows @ state.rows / 2)


# The kernels take `ColumnCopy` first: starts (p + 2,), rows (nnz,) or None, and values (nnz,). There are k logits and
# u unknowns. inverse_weight (n,) is 1/Σ q for each row, or None with two classes.


@helper
def _row(rows: np.ndarray | None, first: int, at: int) -> int | np.uint64:
    """The row of entry `at` of the column whose entries start at `first`."""
    return at if rows is None else np.uint64(rows[first + at])


@kernel
def _add_curvatures(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: _Unknowns,
    mass: np.ndarray,
    inverse_weight: np.ndarray | None,
) -> None:
    """unknowns.curvature (u,) += the loss's second derivative in each unknown. mass (k, n)."""
    for u in range(unknowns.column.size):
        q, first, total = mass[unknowns.logit[u]], starts[unknowns.column[u]], 0.0
        for at in range(starts[unknowns.column[u] + 1] - first):
            i = _row(rows, first, at)
            variance = q[i] if inverse_weight is None else q[i] * max(1 - q[i] * inverse_weight[i], 1e-15)
            total += np.float64(values[first + at]) ** 2 * variance
        unknowns.curvature[u] += total


@helper
def _visit(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: _Unknowns,
    state: _Rows,
    inverse_weight: np.ndarray | None,
    x: np.ndarray,
    u: int,
) -> float:
    """One coordinate descent update of x[u]. It returns about how much the model fell."""
    q, pull, mean = state.mass[unknowns.logit[u]], state.pull[unknowns.logit[u]], state.mean
    first, end = starts[unknowns.column[u]], starts[unknowns.column[u] + 1]
    slope, curvature, l1 = 0.0, unknowns.curvature[u], unknowns.l1[u]
    for at in range(end - first):
        i = _row(rows, first, at)
        slope += values[first + at] * (pull[i] if inverse_weight is None else pull[i] - q[i] * mean[i])
    push = curvature * x[u] - (slope + unknowns.gradient[u] + unknowns.l2[u] * (x[u] - unknowns.start[u]))
    new = 0.0 if abs(push) <= l1 * (1 + TIE) else (push - np.sign(push) * l1) / curvature if curvature > 0 else x[u]
    move, x[u] = new - x[u], new
    if move != 0:
        for at in range(end - first):
            i = _row(rows, first, at)
            change = move * values[first + at] * q[i]
            pull[i] += change
            if inverse_weight is not None:
                mean[i] += change * inverse_weight[i]
    return curvature * move * move / 2


@kernel
def _descend(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: _Unknowns,
    state: _Rows,
    inverse_weight: np.ndarray | None,
    x: np.ndarray,
    work: np.ndarray,
    repeat_work: float,
    queue: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Coordinate descent on x. x, work, queue, gains (u,); state.mass, state.pull (k, n); state.mean (n,).

    `queue` starts with every unknown. One stays in it while it gains more per unit of work than the first sweep did.
    """
    count, budget, rate = queue.size, 0.0, -1.0
    while count and budget >= 0:
        gained, spent = 0.0, 0
        for u in queue[:count]:
            gains[u] = _visit(starts, rows, values, unknowns, state, inverse_weight, x, u)
            gained, spent = gained + gains[u], spent + work[u]
        budget, rate = (repeat_work * spent - 1, gained / spent) if rate < 0 else (budget - spent, rate)
        swept, count = count, 0
        for at in range(swept):
            queue[count] = queue[at]
            count += gains[queue[at]] > rate * work[queue[at]]


@kernel
def _subtract(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: _Unknowns,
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
            change = amounts[u] * values[first + at] * root[a, i]
            whitened[a, i] -= change
            if inverse_weight is not None:
                for b in range(len(root)):
                    whitened[b, i] += root[b, i] * change * root[a, i] * inverse_weight[i]
