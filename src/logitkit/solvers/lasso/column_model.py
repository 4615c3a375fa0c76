"""The objective's quadratic model around a point, plus its L1 penalty, computed from the columns of X.

With masses q = w·p, a row whose logits move by m adds (Σ q·m² − (Σ q·m)²/Σ q)/2 to the model. The state is q·m
for each logit and row, so that changing one coefficient costs the entries of its column.

With two classes the active columns are copied times √(w·p·(1 − p)), which leaves plain least squares. The intercept
then follows every move, as if the columns were centred, and columns that are nearly parallel also move in pairs.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.mixed import as_sparse
from logitkit.matrices.source import Matrix
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.preconditioner import Axes
from logitkit.solvers.lasso.column_loops import (
    FLATTEST,
    Pairs,
    Rows,
    Unknowns,
    add_curvatures,
    add_products,
    copy_whitened,
    descend,
    subtract,
)
from logitkit.solvers.objective import Objective, Point

VISIT = 8  # The fixed cost of visiting a column, counted in entries.
COPIED_PIECE = 2**18  # Entries that one thread copies at a time.
PARALLEL = 0.8  # Two columns move as a pair if their squared cosine is larger.
ALIKE = 0.7  # Two are compared if their largest entries lie in one row, and are about equal shares: within this ratio.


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
        self._state = Rows(mass, np.zeros(mass.shape), np.zeros(len(weight)))
        self._inverse_weight = 1 / weight if len(active) > 1 else None
        self._root = np.sqrt(mass)
        self._inverse_root = 1 / np.maximum(self._root, 1e-150)
        l1, l2 = (strength[column] for strength in objective.penalty.strengths)
        self._x, self._gains = point.theta[logit, column], np.zeros(len(column))
        self._places, self._intercept, self._pairs = (logit, column), -1, Pairs(column[:0], column[:0], np.zeros(0))
        self._unknowns = Unknowns(
            logit, column, self._x.copy(), point.gradient[logit, column], l1, l2, l2.astype(float), np.zeros(len(l2))
        )
        if self._inverse_weight is None:
            self._whiten(lengths[order])
        else:
            add_curvatures(*columns, self._unknowns, mass, self._inverse_weight)

    def _whiten(self, lengths: np.ndarray) -> None:
        """Copy the active columns in the order of a sweep, centre them on any intercept, and find the pairs."""
        whole, own, ends = self._columns, self._unknowns, np.append(0, lengths.cumsum()).astype(np.uint64)
        rows = None if whole.rows is None else np.empty(ends[-1], whole.rows.dtype)
        self._columns, keys = ColumnCopy(ends, rows, np.empty(ends[-1], np.float32)), np.empty(len(lengths))
        copy = partial(copy_whitened, *whole, own, self._root[0], *self._columns, keys)
        cuts = np.append(np.searchsorted(ends, np.arange(0, ends[-1], COPIED_PIECE, dtype=np.uint64)), len(keys))
        list(in_order(copy, list(pairwise([0, *cuts[1:].tolist()]))))
        sums, intercept = own.with_intercept, np.flatnonzero((own.column == 0) & (own.curvature > 0))
        self._intercept = intercept[0] if len(intercept) else -1
        sums *= own.curvature[self._intercept] ** -0.5 if len(intercept) else 0
        sums[intercept] = 0
        np.maximum(own.curvature - sums**2, FLATTEST * own.curvature, out=own.curvature)
        self._unknowns = own._replace(column=np.arange(len(lengths)))

        order = np.argsort(keys, kind="stable")[::-1]  # So the first of several equal columns is the one in use.
        order = order[(order != self._intercept) & (own.curvature[order] > 0)]
        shares, heaviest = np.modf(keys[order])
        alike = (np.diff(heaviest) == 0) & (shares[1:] > ALIKE * shares[:-1])
        first, second = order[:-1][alike], order[1:][alike]
        cross = -sums[first] * sums[second]
        add_products(*self._columns, first, second, (1 - PARALLEL) * (own.curvature + sums**2), cross)
        near = cross**2 > PARALLEL * own.curvature[first] * own.curvature[second]
        self._pairs = Pairs(first[near], second[near], cross[near])

    def theta(self) -> np.ndarray:
        theta = np.zeros(self._shape)
        theta[self._places] = self._x
        return theta

    def sweep(self, repeat_work: float) -> None:
        """One sweep of coordinate descent. Then, for up to this share of its work, more over those that gained most."""
        arguments = *self._columns, self._unknowns, self._state, self._inverse_weight, self._x, self._intercept
        descend(*arguments, self._pairs, self._work, repeat_work, np.arange(len(self._x)), self._gains)

    def state(self) -> Move:
        """The coefficients themselves, and the whitened change in the logits since the model's start."""
        mass, pull, mean = self._state
        whitened = pull.copy() if self._inverse_weight is None else (pull - mass * mean) * self._inverse_root
        return Move(self._x.copy(), whitened.ravel())

    def along(self, axes: Axes) -> list[Move]:
        """A move of length 1 along each axis, for each logit. The axes' free columns must be active."""
        (logit, column), moves, mass = self._places, [], self._state.mass
        on_axes = np.flatnonzero(np.isin(column, axes.places))
        for a, (weights, values) in product(range(len(mass)), zip(axes.basis.T, (1.0, *axes.values.T), strict=True)):
            coefficients, some = np.zeros(len(self._x)), on_axes[logit[on_axes] == a]
            coefficients[some] = weights[np.searchsorted(axes.places, column[some])]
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
                scale = 1 if self._inverse_weight is None else self._root
                np.multiply(leap.rows.reshape(self._root.shape), scale, out=self._state.pull)
                return leap
        return now

    def _take_back(self, coefficients: np.ndarray, zeroed: np.ndarray, rows: np.ndarray) -> None:
        """Set these coefficients of a move to 0, in place."""
        some = np.flatnonzero(zeroed & (coefficients != 0))
        subtract(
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
