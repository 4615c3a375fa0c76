"""Proximal Newton (Lee, Sun and Saunders 2014), for an L1 penalty on columns few enough for a whole Hessian.

Each step minimises the quadratic model plus the penalty. Coordinate descent (Friedman, Hastie and Tibshirani 2010)
finds which coefficients lie at zero or a bound, and the others' signs. Given those the problem is linear, and one
Cholesky solve reaches what descent only approaches. The Hessian is kept while it makes the decrement fall fast.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from logitkit.runtime.compiling import helper, kernel
from logitkit.solvers.columns import Bounds
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.hessian import evaluate_with_hessian, penalised_hessian
from logitkit.solvers.lasso.column_loops import TIE, shrunk
from logitkit.solvers.lasso.rough_hessian import evaluate_with_rough_hessian
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.smooth.lbfgs import SLOW_FALL, remainder
from logitkit.solvers.solution import Iterate

STALE_DECREMENT = 3e-3  # With one above this share of the objective, or falling slowly, the Hessian is made anew.
SWEEPS = 30  # Between solves, if signs keep changing.
MOST_SOLVES = 200
QUICK_ROUNDS = 3  # After these, a round goes on dropping coefficients until a solve keeps every sign.
STALLED = 1e-6  # A round that adds less than this share to the gain is the last.
FEWEST_UPDATED = 100  # A smaller factor is made anew as quickly.
ROOM = 0.3  # Spare capacity for members that join, as a share of the initial size.
MOST_LEAVING = 40  # At once. Each costs about a fiftieth of a new factor.
SMALLEST_PIVOT = 1e-8  # As a share of its diagonal entry. Below it, `Cholesky` must choose a shift.


def proximal_newton(model: LassoModel, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    penalty, measure, decrements = objective.penalty, partial(model.evaluate, objective), list[float]()
    theta, was_new = theta_of(start), False  # Whether the last step's Hessian was measured for it.
    point = require_finite(objective.evaluate(theta) if model.measured else measure(theta))
    while True:
        if point.extra is not None:
            model.measure(objective, point)
        target = model.target(objective, point)
        if objective.likelihood.symmetric:  # A shift of all logits changes only the penalty, so is found apart.
            target -= penalty.best_shift(target)
        step, total = target - point.theta, objective.total(point)
        decrements.append(-objective.first_order_change(point, step) / 2)
        left = remainder(decrements[-2:])
        yield Iterate(point._replace(extra=None), decrements[-1] + left, 1, step, left)

        slow = len(decrements) > 1 and decrements[-1] > SLOW_FALL * decrements[-2]
        if slow and point.extra is not None and not model.is_rough and decrements[-1] < ROUNDING * total / 1e3:
            return
        far = decrements[-1] > STALE_DECREMENT * total
        if slow and not far and was_new:
            model.may_be_rough = False
        was_new = point.extra is not None
        if not (found := search(objective, point, step, measure if slow or far else None)):
            return
        model.learn(point, found.point)
        point = found.point_by(measure)


class LassoModel:
    """The Hessian at one theta, times a scale that tracks the curvature along later steps.

    It is kept while the penalty changes.
    """

    def __init__(self, sampled: bool = False) -> None:
        """Where that is much quicker, the Hessian is rough until a new one makes slow progress."""
        self.sampled, self.may_be_rough, self.is_rough, self.measured = sampled, True, False, False

    def evaluate(self, objective: Objective, theta: np.ndarray) -> Point:
        """With the loss's Hessian."""
        point = evaluate_with_rough_hessian(objective, theta, self.sampled) if self.may_be_rough else None
        self.is_rough = point is not None
        return point or evaluate_with_hessian(objective, theta)

    def measure(self, objective: Objective, point: Point) -> None:
        """From a point that holds the loss's Hessian."""
        self._quadratic = LassoQuadratic(penalised_hessian(objective, point.extra))
        self._scale, self.measured = 1.0, True

    def target(self, objective: Objective, point: Point) -> np.ndarray:
        """The theta that minimises the model around this point, plus the L1 penalty, within any bounds."""
        (k, width), scale = objective.shape, self._scale
        l1 = np.tile(np.where(objective.free, objective.penalty.l1, np.inf), k)
        bounds = objective.penalty.bounds or Bounds(np.full(width, -np.inf), np.full(width, np.inf))
        limits = Bounds(np.tile(bounds.lower, k), np.tile(bounds.upper, k))
        target = self._quadratic.minimise(point.gradient.ravel() / scale, point.theta.ravel(), l1 / scale, limits)
        return target.reshape(k, width)

    def learn(self, before: Point, after: Point) -> None:
        """Match the curvature along the last step (Barzilai and Borwein 1988)."""
        move = after.theta - before.theta
        met, modelled = np.vdot(move, after.gradient - before.gradient), self._quadratic.bend(move.ravel())
        if met > 0 and modelled > 0:
            self._scale = met / modelled


class LassoQuadratic:
    """gᵀ(x − x₀) + (x − x₀)ᵀH(x − x₀)/2 + Σ l1·|x|, for one H and any g, x₀ and l1."""

    def __init__(self, hessian: np.ndarray) -> None:
        self._hessian, self._factor = hessian, SupportFactor()

    def bend(self, move: np.ndarray) -> float:
        return float(move @ self._hessian @ move)

    def minimise(self, gradient: np.ndarray, start: np.ndarray, l1: np.ndarray, bounds: Bounds) -> np.ndarray:
        """An infinite `l1` holds its coefficient at 0."""
        x, slope = start.copy(), gradient.copy()
        change, finite_l1 = 0.0, np.where(l1 < np.inf, l1, 0)

        def stuck() -> np.ndarray:
            return ((x == 0) & (l1 > 0)) | bounds.reached(x)

        def wanting() -> bool:
            pull = slope + finite_l1 * np.sign(x)
            return bool((np.abs(pull) > np.where(x == 0, l1 * (1 + TIE), 0))[stuck() & ~bounds.blocking(x, pull)].any())

        for attempt in range(MOST_SOLVES):
            if attempt or wanting():
                _coordinate_descent(self._hessian, l1, *bounds, x, slope)
            kept_signs = self._solve_on_support(~stuck(), finite_l1, bounds, x, slope)
            # Along a flat direction, descent would bring back each coefficient that a solve has just dropped.
            while not kept_signs and attempt >= QUICK_ROUNDS:
                kept_signs = self._solve_on_support(~stuck(), finite_l1, bounds, x, slope)
            move = x - start
            before, change = change, (gradient + slope) @ move / 2 + finite_l1 @ (np.abs(x) - np.abs(start))
            if (attempt and change >= before + STALLED * before) or (kept_signs and not wanting()):
                break
        return x

    def _solve_on_support(
        self, support: np.ndarray, l1: np.ndarray, bounds: Bounds, x: np.ndarray, slope: np.ndarray
    ) -> bool:
        """Move x, and its gradient `slope`, toward the minimum for x's signs. True if it met no zero or bound."""
        pull = slope + l1 * np.sign(x)
        step = -self._factor.solve(self._hessian, support, pull)
        walls = np.where(step > 0, bounds.upper, bounds.lower)
        walls[(l1 > 0) & (x != 0) & (np.sign(walls) != np.sign(x))] = 0
        crossing = np.abs(step) > np.abs(walls - x)
        reach = np.divide(walls - x, step, out=np.full(len(x), np.inf), where=crossing)

        # Stopping at the first wall always descends. Going on, with each coefficient held once it reaches
        # its own, usually descends further and saves a solve for each.
        stops, turn, options = np.sort(reach[crossing]), self._hessian @ step, []
        for length in {1.0, *stops[:1], *stops[len(stops) // 2 :][:1]}:
            held = np.flatnonzero(reach <= length)
            move = length * step
            overshoot, move[held] = x[held] + move[held] - walls[held], walls[held] - x[held]
            options.append((move, length * turn - overshoot @ self._hessian[held], held))
        move, turn, held = min(options, key=lambda option: option[0] @ (pull + option[1] / 2))
        x += move
        x[held] = walls[held]
        slope += turn
        return not crossing.any()


@kernel
def _coordinate_descent(
    hessian: np.ndarray, l1: np.ndarray, lower: np.ndarray, upper: np.ndarray, x: np.ndarray, slope: np.ndarray
) -> None:
    """Until two sweeps in a row change no sign and leave no bound. hessian (u, u); the rest (u,). slope is at x."""
    calm = 0
    for _ in range(SWEEPS):
        calm += 1
        for j in range(x.size):
            new = shrunk(x[j], slope[j], hessian[j, j], l1[j]) if hessian[j, j] > 0 else 0.0
            new = min(max(new, lower[j]), upper[j])
            if new != x[j]:
                if np.sign(new) != np.sign(x[j]) or x[j] == lower[j] or x[j] == upper[j]:
                    calm = 0
                move, x[j] = new - x[j], new
                for i in range(x.size):
                    slope[i] += move * hessian[j, i]
        if calm == 2:
            return


class SupportFactor:
    """The Cholesky factor of a matrix over a support that changes a few members at a time.

    Adding or removing one takes quadratic time (Gill, Golub, Murray and Saunders 1974), where a new factor is cubic.
    Members hold slots in the order in which they joined. A slot left empty is a row of the identity.
    """

    def __init__(self) -> None:
        self._members = np.empty(0, np.intp)  # −1 in an empty slot.
        self._upper = np.empty((0, 0))

    def solve(self, matrix: np.ndarray, support: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Over the rows and columns that `support` marks; 0 elsewhere. Entries seen before must not change."""
        if not self._update(matrix, support):
            self._renew(matrix, np.flatnonzero(support))
        members, solution = self._members, np.zeros(len(right) + 1)  # The last entry is the empty slots'.
        if len(members):
            solution[members] = self._divide(self._divide(np.append(right, 0)[members]), transposed=True)
        return solution[:-1]

    def _divide(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """A triangular solve with the lower factor, or with its transpose."""
        return dtrtrs(self._upper[: len(self._members)].T, right, lower=True, trans=transposed)[0]

    def _renew(self, matrix: np.ndarray, members: np.ndarray) -> None:
        factor, size = Cholesky(matrix.take(members, 0).take(members, 1)), len(members)
        self._members, self._upper = members, np.empty(2 * [int((1 + ROOM) * size)])
        np.divide(factor.lower.T, factor.scale, out=self._upper[:size, :size])

    def _update(self, matrix: np.ndarray, support: np.ndarray) -> bool:
        """False if a new factor is quicker or safer."""
        size, joins = len(self._members), np.append(support, False)
        leaving = np.flatnonzero(~joins[self._members] & (self._members >= 0))
        joins[self._members] = False
        joining = np.flatnonzero(joins)
        if not len(leaving) and not len(joining):
            return True
        if size < FEWEST_UPDATED or len(leaving) > MOST_LEAVING or size + len(joining) > len(self._upper):
            return False
        _empty_slots(self._upper, size, leaving)
        self._members[leaving] = -1
        return not len(joining) or self._append(matrix[joining], joining)

    def _append(self, rows: np.ndarray, joining: np.ndarray) -> bool:
        old, new = slice(len(self._members)), slice(len(self._members), len(self._members) + len(joining))
        side, among = self._divide((rows[:, self._members] * (self._members >= 0)).T), rows[:, joining]
        corner, failed = dpotrf(among - side.T @ side)
        if failed or (corner.diagonal() ** 2 < SMALLEST_PIVOT * among.diagonal()).any():
            return False
        self._upper[old, new], self._upper[new, new] = side, corner
        self._members = np.append(self._members, joining)
        return True


@kernel
def _empty_slots(upper: np.ndarray, size: int, slots: np.ndarray) -> None:
    """Remove slots (m,) from the factor upper[:size, :size]."""
    for slot in slots:
        empty_slot(upper, size, slot)


@helper
def empty_slot(upper: np.ndarray, size: int, slot: int) -> None:
    """Givens rotations fold its row into those below."""
    for k in range(slot + 1, size):
        length = np.hypot(upper[k, k], upper[slot, k])
        cos, sin = upper[k, k] / length, upper[slot, k] / length
        below, folded = upper[k][k:size], upper[slot][k:size]
        for j in range(below.size):
            below[j], folded[j] = cos * below[j] + sin * folded[j], cos * folded[j] - sin * below[j]
        folded[0] = 0.0
    for k in range(slot):
        upper[k, slot] = 0.0
    upper[slot, slot] = 1.0
