"""The objective's quadratic model around a point, plus its L1 penalty, minimised on the columns of X.

With masses q = w·p, a row whose logits move by m adds Σ q·(m − m̄)²/2 to the model, where m̄ = Σ q·m/Σ q. So the state
is the whitened move √q·(m − m̄). With two classes there is one logit, q is w·p·(1 − p), and m̄ is 0.

The logits take turns. Each is then a weighted least-squares problem, whose intercept follows every move, as if the
columns were centred.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from logitkit.runtime.threads import in_order
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.preconditioner import DISTINCT
from logitkit.solvers.lasso import column_loops as loops
from logitkit.solvers.lasso.column_copy import ColumnCopy
from logitkit.solvers.lasso.column_loops import FLATTEST, TIE, Pairs, Unknowns
from logitkit.solvers.objective import Objective, Point

ACTIVE_PRESSURE = 0.95  # A zero coefficient may move if its gradient is at least this share of its L1 penalty.
KEPT_MOVES = 4  # The sweeps whose moves an extrapolation combines.
LEAPS = 1.0, 0.3  # The shares of an extrapolation that are tried.
MEASURED_PIECE = 2**18  # Entries that one thread measures at a time.
SMALLEST = np.finfo(np.float32).tiny  # It stands for the variance of a row without weight.
LEAST_DOUBT = 1e-14  # A smaller 1 − p is lost in rounding.
PARALLEL = 0.8  # Two columns move as a pair if their squared cosine is larger.
ALIKE = 0.7  # Two are compared if their largest entries lie in one row, and are about equal shares: within this ratio.


class ColumnModel:
    def __init__(self, columns: ColumnCopy, objective: Objective, point: Point, masses: np.ndarray) -> None:
        """`masses` is classes by rows."""
        self._objective, self._entries = objective, (columns.rows, columns.values)
        self._active = _pressed(objective, point, ACTIVE_PRESSURE)
        self._active[:, 0] = self._active[:, columns.dense_places] = True
        logit, slot = np.divmod(np.flatnonzero(self._active.take(columns.order, axis=1)), len(columns.order))
        self._logit, self._column = logit, columns.order[slot]  # Of each unknown.
        self._places = logit * len(columns.order) + self._column  # In theta, flattened.
        self._weight = max(masses.mean(), 1e-300)  # The model is divided by it, so that any weights suit float32.
        strengths = (strength[self._column] / self._weight for strength in objective.penalty.strengths)
        self._own = Unknowns(columns.starts[slot], columns.starts[slot + 1], *strengths, *np.zeros((5, len(slot))))

        masses = masses / self._weight
        inverse_weight = 1 / np.maximum(masses.sum(axis=0), 1e-300)
        if objective.likelihood.symmetric:
            self._root, self._inverse_weight = np.sqrt(masses), inverse_weight
            sds = np.sqrt(masses * np.maximum(1 - masses * inverse_weight, LEAST_DOUBT))
        else:
            self._root, self._inverse_weight = np.sqrt(masses[:1] * masses[1] * inverse_weight), None
            sds = self._root
        spans = (slice(*ends) for ends in pairwise(np.searchsorted(logit, np.arange(len(sds) + 1))))
        self._logits = [
            _Logit(objective, columns, Unknowns(*(each[span] for each in self._own)), self._column[span], sd)
            for span, sd in zip(spans, sds.astype(np.float32), strict=True)
        ]
        self._steps, self._moves = np.empty((KEPT_MOVES, len(slot))), np.empty((KEPT_MOVES, self._root.size))
        self._whitened, self._sweeps = np.empty(self._root.shape), 0

    def covers(self, point: Point) -> bool:
        """Whether it has every coefficient that would move from this point."""
        return not (_pressed(self._objective, point, 1 + TIE) & ~self._active).any()

    def start_at(self, point: Point) -> None:
        """The curvature stays as it was measured, so earlier moves still serve an extrapolation."""
        self._own.x[:] = self._own.start[:] = point.theta.take(self._places)
        self._own.gradient[:], self._whitened[:] = point.gradient.take(self._places) / self._weight, 0

    def theta(self) -> np.ndarray:
        theta = np.zeros(self._objective.shape)
        theta.put(self._places, self._own.x)
        return theta

    def decrement(self) -> float:
        """Newton's, for the step so far: minus half of `Objective.first_order_change`, from the active entries."""
        own = self._own
        changes = own.gradient * (own.x - own.start) + own.l1 * (np.abs(own.x) - np.abs(own.start))
        return -self._weight * changes.sum() / 2

    def sweep(self) -> float:
        """Coordinate descent in each logit. It returns about what the model fell by."""
        self._sweeps += 1
        step, move = self._last_move()
        step[:] = self._own.x
        if self._inverse_weight is None:
            gain, of_rows = self._logits[0].descend(self._root[0] * self._whitened[0])
            np.multiply(of_rows, self._root[0], out=move)
        else:
            gain = self._sweep_in_turn(self._inverse_weight, move.reshape(self._root.shape))
        self._whitened += move.reshape(self._root.shape)
        np.subtract(self._own.x, step, out=step)
        return self._weight * gain

    def _sweep_in_turn(self, inverse_weight: np.ndarray, moves: np.ndarray) -> float:
        """For many classes. `moves` becomes the whitened move of this sweep."""
        gain, mean, x = 0.0, np.zeros(len(inverse_weight)), self._own.x
        for logit, root, whitened, move in zip(self._logits, self._root, self._whitened, moves, strict=True):
            of_logit, of_rows = logit.descend(root * (whitened - root * mean))
            np.multiply(of_rows, root, out=move)
            mean += move * root * inverse_weight
            gain += of_logit
        moves -= self._root * mean
        # A shift of all a column's logits changes only the penalty, which descent is slow to find.
        shared = self._active.all(axis=0)[self._column]
        by_logit = x[shared].reshape(len(moves), -1)
        penalty = self._objective.penalty.restricted(self._column[shared & (self._logit == 0)])
        x[shared] = (by_logit - penalty.best_shift(by_logit)).ravel()
        return gain

    def extrapolate(self) -> float:
        """Go to the best combination of the last moves under the current signs, if it is lower, and return the gain.

        A coefficient that would change sign stops at 0.
        """
        own, now = self._own, self._whitened.ravel()
        steps, moves = self._steps[: self._sweeps], self._moves[: self._sweeps]
        held = np.flatnonzero((own.x == 0) & (own.l1 > 0) & steps.any(axis=0))
        for step, move in zip(steps, moves, strict=True):
            self._take_back(held, step, move)
        slope = own.gradient + own.l2 * (own.x - own.start) + own.l1 * np.sign(own.x)
        bends = moves @ moves.T + steps * own.l2 @ steps.T
        if not np.isfinite(bends).all():
            return 0.0
        shares = -Cholesky(bends).solve(steps @ slope + moves @ now)
        for length in LEAPS:
            leap, move = own.x + length * shares @ steps, length * shares @ moves
            self._take_back(np.flatnonzero((leap * own.x < 0) & (own.l1 > 0)), leap, move)
            step = leap - own.x
            if (change := step @ (slope + own.l2 * step / 2) + move @ now + move @ move / 2) < 0:
                own.x[:] = leap
                last_step, last_move = self._last_move()
                last_step += step
                last_move += move
                now += move
                return -self._weight * change
        return 0.0

    def _last_move(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the coefficients, and of the whitened logits."""
        at = (self._sweeps - 1) % KEPT_MOVES
        return self._steps[at], self._moves[at]

    def _take_back(self, some: np.ndarray, coefficients: np.ndarray, move: np.ndarray) -> None:
        """Set some coefficients to 0, and take their part out of the whitened move."""
        rows = self._root, self._inverse_weight, move.reshape(self._root.shape)
        loops.take_back(*self._entries, self._own, self._logit, some, coefficients, *rows)


def _pressed(objective: Objective, point: Point, share: float) -> np.ndarray:
    """The free entries of theta that are in use, or whose gradient is this share of their L1 penalty."""
    return ((point.theta != 0) | (np.abs(point.gradient) >= share * objective.penalty.l1)) & objective.free


class _Logit:
    """One logit's part of the model."""

    def __init__(
        self, objective: Objective, columns: ColumnCopy, own: Unknowns, column: np.ndarray, sd: np.ndarray
    ) -> None:
        """`column` has each unknown's place in theta, and `sd` the root of each row's curvature."""
        self._own, entries = own, (columns.rows, columns.values, own, sd)
        self._variance = sd * sd
        self._model = columns.rows, columns.values, own, self._variance
        keys, ends = np.empty(len(column)), (own.end - own.first).cumsum()
        cuts = np.searchsorted(ends, np.arange(MEASURED_PIECE, int(ends[-1]), MEASURED_PIECE)).tolist()
        list(in_order(partial(loops.measure, *entries, keys), list(pairwise([0, *cuts, len(keys)]))))

        # One over the root of the intercept's curvature, or 0 if it may not move.
        self._scale = objective.free[0] / np.sqrt(max(np.square(sd, dtype=float).sum(), 1e-300))
        own.coupling[:] *= self._scale
        squares = own.curvature + own.l2
        own.curvature[:] = np.maximum(squares - own.coupling**2, FLATTEST * squares)
        self._pairs = self._find_pairs(entries, keys, squares)

        self._dense, on_dense = columns.dense, np.flatnonzero(np.isin(column, columns.dense_places))
        self._on_dense = on_dense = on_dense[np.argsort(column[on_dense])]
        if len(on_dense):
            centred = self._dense - own.coupling[on_dense] * self._scale
            floor = np.diag(np.sqrt(own.l2 + DISTINCT**2 * squares)[on_dense])
            self._triangle = np.linalg.qr(np.vstack([centred * sd[:, None], floor]), "r")

    def descend(self, pull: np.ndarray) -> tuple[float, np.ndarray]:
        """It returns about what the model fell by, and the move of each row's logit."""
        own, count, before = self._own, len(self._own.x), pull.astype(np.float32)
        first, after = -self._scale * (own.gradient[0] + float(before.sum())), before.copy()
        shift, gain = loops.descend(*self._model, self._pairs, after, first, np.arange(1, count), np.empty(count))
        if len(self._on_dense):
            shift, gain = self._move_dense(after, shift, gain)
        own.x[0] += shift * self._scale
        moves = (after - before) / np.maximum(self._variance, SMALLEST) + np.float32(shift * self._scale)
        return gain + first**2 / 2, moves

    def _find_pairs(self, entries: tuple[Any, ...], keys: np.ndarray, squares: np.ndarray) -> Pairs:
        own = self._own
        order = np.argsort(keys, kind="stable")[::-1]  # So the first of several equal columns is the one in use.
        order = order[own.curvature[order] > 0]  # Not the intercept, nor an empty column.
        shares, heaviest = np.modf(keys[order])
        alike = (np.diff(heaviest) == 0) & (shares[1:] > ALIKE * shares[:-1])
        first, second = order[:-1][alike], order[1:][alike]
        cross = -own.coupling[first] * own.coupling[second]
        loops.add_products(*entries, Pairs(first, second, cross), (1 - PARALLEL) * squares)
        near = cross**2 > PARALLEL * own.curvature[first] * own.curvature[second]
        return Pairs(first[near], second[near], cross[near])

    def _move_dense(self, pull: np.ndarray, shift: float, gain: float) -> tuple[float, float]:
        """Newton's step in the dense columns that are in use: all of it if that is lower, or else to the first zero.

        They may be nearly dependent, as two timestamps are, so it takes float64 and forms no Gram matrix.
        """
        own = Unknowns(*(each[self._on_dense] for each in self._own))
        slope = own.gradient + own.l2 * (own.x - own.start) + pull @ self._dense + own.coupling * shift
        moving, step = ((own.x != 0) | (own.l1 == 0)) & (own.curvature > 0), np.zeros(len(slope))
        if not moving.any():
            return shift, gain
        factor = np.linalg.qr(self._triangle[:, moving], "r"), False
        step[moving] = -cho_solve(factor, (slope + own.l1 * np.sign(own.x))[moving], check_finite=False)
        crossing = (own.l1 > 0) & (own.x * (own.x + step) < 0)
        for length in 1.0, (-own.x[crossing] / step[crossing]).min(initial=1):
            move = length * step
            change = move @ slope + np.sum((self._triangle @ move) ** 2) / 2 + own.l1 @ (abs(own.x + move) - abs(own.x))
            if change < 0:
                self._own.x[self._on_dense] += move
                pull += self._variance * (self._dense @ move)
                return shift - own.coupling @ move, gain - change
        return shift, gain
