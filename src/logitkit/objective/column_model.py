"""The objective's quadratic model around a point, plus its L1 penalty, held through the columns of X.

With masses q = w·p, a row whose logits move by m adds (Σ q·m² − (Σ q·m)²/Σ q)/2 to the model. The state is √q·m
for each logit and row, so that changing one coefficient costs the entries of its column.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from logitkit.matrices.dense import Dense
from logitkit.matrices.matrix import Matrix
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.sparse import Sparse
from logitkit.objective.objective import Objective, Point
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.threads import in_order
from logitkit.runtime.tiling import tiles

VISIT = 8  # What a column costs beyond its entries, in entries.
TIE = 1e-10  # A slope this close to its threshold, relative, does not make a coefficient nonzero.


class Columns(NamedTuple):
    """A copy of [1, X] by columns, in float32. The model needs no more digits, as its gradient is exact."""

    starts: np.ndarray
    rows: np.ndarray | None  # None where every column has every row.
    values: np.ndarray

    @classmethod
    def of(cls, X: Matrix) -> Columns:
        n, p = X.shape
        if isinstance(X, Dense):
            values = np.ones((p + 1, n), np.float32)

            def copy(rows: slice) -> None:
                values[1:, rows] = X.rows(rows).to_array().T

            list(in_order(copy, tiles(n, p)))
            return cls(n * np.arange(p + 2, dtype=np.uint64), None, values.ravel())
        own = _as_scipy(X)
        own = sparse.csr_array((own.data.astype(np.float32, copy=False), own.indices, own.indptr), own.shape).tocsc()
        rows = np.concatenate([np.arange(n, dtype=own.indices.dtype), own.indices])
        values = np.concatenate([np.ones(n, np.float32), own.data])
        return cls(np.append(0, own.indptr + np.int64(n)).astype(np.uint64), rows.view(f"u{rows.itemsize}"), values)


def _as_scipy(X: Matrix) -> sparse.csr_array:
    if isinstance(X, Sparse):
        return X.to_scipy()
    assert isinstance(X, Mixed)
    side_by_side = sparse.hstack([sparse.csr_array(X.dense.to_array()), X.sparse.to_scipy()], format="csr")
    return side_by_side[:, np.argsort(np.argsort(~X.is_dense, kind="stable"))]


class Move(NamedTuple):
    coefficients: np.ndarray
    rows: np.ndarray  # Whitened, so that the model's quadratic part is half their squared length.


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
    def __init__(self, columns: Columns, objective: Objective, point: Point, masses: np.ndarray, active: np.ndarray) -> None:
        """`masses` is classes by rows, and `active` marks the entries of theta that may move."""
        logit, column = np.nonzero(active)
        lengths = np.diff(columns.starts).astype(np.intp)[column]
        # Long columns come last: their slopes change most with the others, and so are then left at zero.
        order = np.argsort(np.frexp(lengths)[1].astype(np.int8), kind="stable")
        logit, column, self._work = logit[order], column[order], lengths[order] + VISIT
        self._columns, self._shape, weight = columns, active.shape, np.maximum(masses.sum(axis=0), 1e-300)
        self._cells = np.zeros((len(active), masses.shape[1], 2))  # √q·m and √q, side by side for the cache.
        if len(active) == 1:
            self._cells[..., 1], self._shared = np.sqrt(masses[0] * masses[1] / weight), None
        else:
            self._cells[..., 1], self._shared = np.sqrt(masses), np.column_stack([0 * weight, 1 / weight])
        l1, l2 = (strength[column] for strength in objective.penalty)
        self._x, self._gains = point.theta[logit, column], np.zeros(len(column))
        self._unknowns = _Unknowns(logit, column, self._x.copy(), point.gradient[logit, column], l1, l2, l2.copy())
        self._all = np.arange(len(column))
        _add_curvatures(*columns, self._unknowns, self._cells, self._shared)

    def theta(self) -> np.ndarray:
        theta = np.zeros(self._shape)
        theta[self._unknowns.logit, self._unknowns.column] = self._x
        return theta

    def sweep(self, some: np.ndarray | None = None) -> tuple[float, int]:
        """Minimise in each unknown in turn. It returns about what that gained, and the entries read."""
        some = self._all if some is None else some
        gain = _sweep(*self._columns, self._unknowns, some, self._cells, self._shared, self._x, self._gains)
        return gain, int(self._work[some].sum())

    def gaining(self, rate: float) -> np.ndarray:
        """The unknowns whose last visit gained more than this for each entry."""
        return np.flatnonzero(self._gains > rate * self._work)

    def gain(self) -> float:
        return -self._value(self.state())

    def state(self) -> Move:
        return Move(self._x.copy(), self._whitened(self._cells, self._shared))

    def since(self, before: Move) -> Move:
        return Move(self._x - before.coefficients, self._whitened(self._cells, self._shared) - before.rows)

    def extrapolate(self, moves: Sequence[Move]) -> bool:
        """To the best combination of these moves for the present signs, with no sign changed. False if it is worse."""
        now, own = self.state(), self._unknowns
        steps, rows = (np.array(each) for each in zip(*moves, strict=True))
        held = (self._x == 0) & (own.l1 > 0)
        for step, moved in zip(steps, rows, strict=True):
            self._take_back(step, held, moved)
        slope = own.gradient + own.l2 * (self._x - own.start) + own.l1 * np.sign(self._x)
        bends, pulls = rows @ rows.T + steps * own.l2 @ steps.T, steps @ slope + rows @ now.rows
        if not np.isfinite(bends).all():
            return False
        shares, value = -np.linalg.lstsq(bends, pulls, rcond=1e-12)[0], self._value(now)
        for length in (1.0, 0.3):
            leap = Move(self._x + length * shares @ steps, now.rows + length * shares @ rows)
            self._take_back(leap.coefficients, (leap.coefficients * self._x < 0) & (own.l1 > 0), leap.rows)
            if self._value(leap) < value:
                self._x, self._cells[..., 0] = leap.coefficients, leap.rows.reshape(self._cells.shape[:2])
                if self._shared is not None:
                    self._shared[:, 0] = 0
                return True
        return False

    def _take_back(self, coefficients: np.ndarray, zeroed: np.ndarray, rows: np.ndarray) -> None:
        """Set these coefficients of a move to 0, in place."""
        some = np.flatnonzero(zeroed & (coefficients != 0))
        _subtract(*self._columns, self._unknowns, some, coefficients, self._cells, self._shared, rows.reshape(len(self._cells), -1))
        coefficients[some] = 0

    def _value(self, state: Move) -> float:
        own, move = self._unknowns, state.coefficients - self._unknowns.start
        linear = move * (own.gradient + own.l2 * move / 2) + own.l1 * (np.abs(state.coefficients) - np.abs(own.start))
        return float(linear.sum() + state.rows @ state.rows / 2)

    @staticmethod
    def _whitened(cells: np.ndarray, shared: np.ndarray | None) -> np.ndarray:
        """√q·(m − its mean over the classes)."""
        return (cells[..., 0].copy() if shared is None else cells[..., 0] - cells[..., 1] * shared[:, 0]).ravel()


# In the kernels `cells` is logits by rows by 2. With many classes `shared` is rows by 2: Σ q·m/Σ q, and 1/Σ q.


@helper
def _row(rows: np.ndarray | None, first: int, entry: int) -> int:
    return np.uint64(entry - first) if rows is None else np.uint64(rows[entry])


@kernel
def _add_curvatures(
    starts: np.ndarray, rows: np.ndarray | None, values: np.ndarray, unknowns: _Unknowns, cells: np.ndarray, shared: np.ndarray | None
) -> None:
    for u in range(unknowns.column.size):
        own, j, total = cells[unknowns.logit[u]], unknowns.column[u], 0.0
        for entry in range(starts[j], starts[j + 1]):
            i = _row(rows, starts[j], entry)
            mass = own[i, 1] ** 2
            total += np.float64(values[entry]) ** 2 * (mass if shared is None else mass * max(1 - mass * shared[i, 1], 1e-15))
        unknowns.curvature[u] += total


@kernel
def _sweep(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: _Unknowns,
    some: np.ndarray,
    cells: np.ndarray,
    shared: np.ndarray | None,
    x: np.ndarray,
    gains: np.ndarray,
) -> float:
    total = 0.0
    for u in some:
        own, j, curvature = cells[unknowns.logit[u]], unknowns.column[u], unknowns.curvature[u]
        first, end = starts[j], starts[j + 1]
        slope = 0.0
        for entry in range(first, end):
            i = _row(rows, first, entry)
            slope += values[entry] * own[i, 1] * (own[i, 0] if shared is None else own[i, 0] - own[i, 1] * shared[i, 0])
        pull = curvature * x[u] - (slope + unknowns.gradient[u] + unknowns.l2[u] * (x[u] - unknowns.start[u]))
        l1 = unknowns.l1[u]
        new = 0.0 if abs(pull) <= l1 * (1 + TIE) else (pull - np.sign(pull) * l1) / curvature if curvature > 0 else x[u]
        move, x[u] = new - x[u], new
        gains[u] = curvature * move * move / 2
        total += gains[u]
        if move != 0:
            for entry in range(first, end):
                i = _row(rows, first, entry)
                change = move * values[entry] * own[i, 1]
                own[i, 0] += change
                if shared is not None:
                    shared[i, 0] += change * own[i, 1] * shared[i, 1]
    return total


@kernel
def _subtract(
    starts: np.ndarray,
    rows: np.ndarray | None,
    values: np.ndarray,
    unknowns: _Unknowns,
    some: np.ndarray,
    amounts: np.ndarray,
    cells: np.ndarray,
    shared: np.ndarray | None,
    whitened: np.ndarray,
) -> None:
    """From `whitened`, logits by rows, what these amounts of some unknowns put there."""
    for u in some:
        a, j = unknowns.logit[u], unknowns.column[u]
        for entry in range(starts[j], starts[j + 1]):
            i = _row(rows, starts[j], entry)
            change = amounts[u] * values[entry] * cells[a, i, 1]
            whitened[a, i] -= change
            if shared is not None:
                for b in range(len(cells)):
                    whitened[b, i] += cells[b, i, 1] * change * cells[a, i, 1] * shared[i, 1]
