"""Many strengths of a two-class lasso in one compiled call, for columns few and short enough to copy.

Each of a path's fits is then too small to pay for the interpreter. This is an active-set method (Osborne, Presnell and
Turlach 2000). With the signs of the support fixed the objective is smooth, and conjugate gradients minimise it,
preconditioned by the factor of an earlier Hessian. A coefficient that reaches zero leaves, and a column whose slope
exceeds its penalty joins. Each fit goes to the last digit, where its duality gap needs no Hessian.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.matrices.memory import whole_block
from logitkit.responses.binary import loss_and_residual, variance_at
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.simd import add_multiple, dot
from logitkit.solvers.lasso.column_loops import TIE
from logitkit.solvers.lasso.proximal_newton import SMALLEST_PIVOT, empty_slot
from logitkit.solvers.line_search import MOST_TRIALS, ROUNDING
from logitkit.solvers.objective import Objective

LARGEST_SUPPORT = 600  # Beyond it, factors are worth BLAS and its threads.
MOST_STEPS = 1000  # For one strength.
MOST_JOINING = 16  # At once. The more that join together, the more must leave again.
# Newton's decrement, beside the loss:
FIRST_LOOK = 1e-6  # where columns may first join,
NOISY = 1e-19  # where it may have met rounding, if it no longer falls,
EXACT = 1e-24  # and where a fit ends.
SLOW_FALL = 0.01  # If a step leaves more of the decrement, the factor is made anew,
STEPS_PER_MEMBER = 0.25  # once the steps since the last have cost about as much.


class _Problem(NamedTuple):
    """There are m columns, the intercept's first, and n rows."""

    columns: np.ndarray  # (m, n)
    y: np.ndarray
    weight: np.ndarray
    l1: np.ndarray  # (m,), for an alpha of 1. Infinite where a coefficient may not move.
    l2: np.ndarray


class _Rows(NamedTuple):
    z: np.ndarray
    residual: np.ndarray
    move: np.ndarray  # Of z, along the step.
    variance: np.ndarray  # Where the factor was made.
    scratch: np.ndarray


class _Support(NamedTuple):
    """An entry for each member, with room for more."""

    members: np.ndarray
    upper: np.ndarray  # The Cholesky factor.
    slope: np.ndarray
    solved: np.ndarray  # The slope, divided by the factored matrix.
    step: np.ndarray


class _Coefficients(NamedTuple):
    theta: np.ndarray
    sign: np.ndarray  # A member keeps its own while it is still at zero.
    pressure: np.ndarray  # Signed. It is 0 for a member.


def follow_path(unit: Objective, alphas: np.ndarray, start: np.ndarray, max_iter: int) -> tuple[np.ndarray, np.ndarray]:
    """A row of theta and a count of steps for each alpha, up to the first that it cannot solve."""
    (X, outcome, *_), (l1, l2) = whole_block(unit.source), unit.penalty.strengths
    n, width, theta = X.shape[0], len(l1), start[0].copy()
    columns = np.ones((width, n))
    columns[1:] = X.to_array().T
    problem = _Problem(columns, np.array(outcome.y), np.array(outcome.weights()), np.where(unit.free, l1, np.inf), l2)
    rows, room = _Rows(*np.zeros((5, n))), min(width, LARGEST_SUPPORT) + 1
    rows.z[:] = theta @ columns + (outcome.offset if outcome.offset.size else 0)
    support = _Support(np.zeros(room, np.intp), np.zeros((room, room)), *np.zeros((3, room)))
    members = np.flatnonzero(unit.free & ((theta != 0) | (l1 == 0)))
    thetas, steps, count = np.empty((len(alphas), width)), np.ones(len(alphas), np.intp), 0
    if len(members) < room:
        support.members[: len(members)] = members
        coefficients = _Coefficients(theta, np.sign(theta), np.zeros(width))
        most = min(max_iter, MOST_STEPS)
        loss, rows.residual[:] = unit.likelihood.residuals(rows.z[None], outcome)
        count = _follow(problem, rows, support, coefficients, len(members), loss, alphas, most, thetas, steps)
    return thetas[:count], steps[:count]


@kernel
def _follow(
    problem: _Problem,
    rows: _Rows,
    support: _Support,
    own: _Coefficients,
    size: int,
    loss: float,
    alphas: np.ndarray,
    most_steps: int,
    thetas: np.ndarray,
    steps: np.ndarray,
) -> int:
    """Fill thetas (a, m) and steps (a,) for alphas (a,), from a support of this size. It returns how many it solved."""
    age, slow = MOST_STEPS, True
    for at in range(alphas.size):
        alpha, look, before = alphas[at], FIRST_LOOK, np.inf  # `before` is the last decrement on the same support.
        for count in range(most_steps + 1):
            if count == most_steps or size == support.members.size:
                return at
            if slow and age > STEPS_PER_MEMBER * size:
                _factor(problem, rows, support, size, alpha)
                age, before = 0, np.inf
            decrement, unsolved = _choose_step(problem, rows, support, own, size, alpha, before)
            arrived = decrement <= EXACT * loss or before <= decrement <= NOISY * loss
            slow, before, age = decrement > SLOW_FALL * before, decrement, age + 1
            if arrived or decrement <= look * loss:
                grown = _admit(problem, rows, support, own, size, alpha, unsolved)
                if grown > size:
                    size, look, before = grown, look / 2, np.inf
                    continue
                if arrived:
                    steps[at] = count
                    break
                look = 0.0
            loss, leaving = _take_step(problem, rows, support, own, size, alpha, loss)
            if not loss < np.inf:
                return at
            if leaving >= 0:
                _remove(support, size, leaving)
                size, before = size - 1, np.inf
        for j in range(own.theta.size):
            thetas[at, j] = own.theta[j]
        if problem.l1[0] == 0:  # The gap needs the intercept's slope to be no more than rounding.
            thetas[at, 0] -= support.slope[0] / _variances(problem, rows.z, rows.scratch)
    return alphas.size


@helper
def _choose_step(
    problem: _Problem, rows: _Rows, support: _Support, own: _Coefficients, size: int, alpha: float, before: float
) -> tuple[float, float]:
    """By Polak and Ribière's rule. It returns the decrement, and the members' largest slope beside its L1 penalty."""
    slope, solved, step, upper = support.slope[:size], support.solved[:size], support.step[:size], support.upper
    unsolved = overlap = 0.0
    for k in range(size):
        j = support.members[k]
        of_penalty = problem.l2[j] * own.theta[j] + problem.l1[j] * own.sign[j]
        slope[k] = dot(problem.columns[j], rows.residual) + alpha * of_penalty
        overlap, solved[k] = overlap + slope[k] * solved[k], slope[k]
        if problem.l1[j] > 0:
            unsolved = max(unsolved, abs(slope[k]) / (alpha * problem.l1[j]))
    _divide(upper, solved)
    decrement = dot(solved, solved)
    for k in range(size - 1, -1, -1):
        solved[k] = (solved[k] - dot(solved[k + 1 :], upper[k][k + 1 :])) / upper[k, k]
    kept = max((decrement - overlap) / before, 0.0)
    if kept * dot(slope, step) > decrement / 2:  # The step would hardly descend.
        kept = 0.0
    for k in range(size):
        step[k] = kept * step[k] - solved[k]
    return decrement, unsolved


@helper
def _take_step(
    problem: _Problem, rows: _Rows, support: _Support, own: _Coefficients, size: int, alpha: float, loss: float
) -> tuple[float, int]:
    """As far as Newton's method would go, or to a coefficient's zero. It returns the loss, and that slot or −1."""
    step, move, z = support.step[:size], rows.move, rows.z
    of_penalty = ridge_bend = 0.0
    move[:] = 0.0
    for k in range(size):
        j = support.members[k]
        add_multiple(move, step[k], problem.columns[j])
        of_penalty += alpha * step[k] * (problem.l2[j] * own.theta[j] + problem.l1[j] * own.sign[j])
        ridge_bend += alpha * problem.l2[j] * step[k] * step[k]
    bend, leaving = ridge_bend, -1
    for i in range(z.size):
        bend += problem.weight[i] * variance_at(z[i]) * move[i] * move[i]
    length = -dot(step, support.slope) / bend
    for k in range(size):
        j = support.members[k]
        if problem.l1[j] > 0 and own.sign[j] * step[k] < 0 and -own.theta[j] / step[k] <= length:
            length, leaving = -own.theta[j] / step[k], k
    for _ in range(MOST_TRIALS):
        reached = 0.0
        for i in range(z.size):
            of_row, difference = loss_and_residual(z[i] + length * move[i], problem.y[i])
            reached, rows.residual[i] = reached + problem.weight[i] * of_row, problem.weight[i] * difference
        if reached + length * (of_penalty + length * ridge_bend / 2) <= loss * (1 + ROUNDING):
            add_multiple(z, length, move)
            for k in range(size):
                j = support.members[k]
                own.theta[j] += length * step[k]
                if k == leaving or (problem.l1[j] > 0 and own.theta[j] * own.sign[j] < 0):
                    own.theta[j] = 0.0
            return reached, leaving
        length, leaving = length / 2, -1
    return np.inf, -1


@helper
def _admit(
    problem: _Problem, rows: _Rows, support: _Support, own: _Coefficients, size: int, alpha: float, unsolved: float
) -> int:
    """Let the columns join whose slopes most exceed their penalties, and return the new size.

    A copy of a member exceeds its penalty by no more than is `unsolved`, and stays out.
    """
    pressure, grown = own.pressure, size
    for j in range(pressure.size):
        pressure[j] = dot(problem.columns[j], rows.residual) / (alpha * problem.l1[j])
    for k in range(size):
        pressure[support.members[k]] = 0.0
    while grown < min(size + MOST_JOINING, support.members.size):
        strongest, most = -1, 1 + TIE + unsolved
        for j in range(pressure.size):
            if abs(pressure[j]) > most:
                strongest, most = j, abs(pressure[j])
        if strongest < 0:
            break
        support.members[grown], own.sign[strongest] = strongest, -1.0 if pressure[strongest] > 0 else 1.0
        pressure[strongest] = 0.0
        # One that depends on the members can only replace one of them, and waits until it is the strongest.
        if _append(problem, rows, support, grown, alpha) or grown == size:
            grown += 1
    return grown


@helper
def _variances(problem: _Problem, z: np.ndarray, variance: np.ndarray) -> float:
    """variance (n,) = w·p·(1 − p), and return their sum."""
    total = 0.0
    for i in range(z.size):
        variance[i] = problem.weight[i] * variance_at(z[i])
        total += variance[i]
    return total


@helper
def _factor(problem: _Problem, rows: _Rows, support: _Support, size: int, alpha: float) -> None:
    _variances(problem, rows.z, rows.variance)
    for slot in range(size):
        _append(problem, rows, support, slot, alpha)


@helper
def _append(problem: _Problem, rows: _Rows, support: _Support, slot: int, alpha: float) -> bool:
    """Extend the factor to this slot's member. False if the earlier ones explain its column."""
    j, weighted, side = support.members[slot], rows.scratch, support.solved[:slot]
    for i in range(weighted.size):
        weighted[i] = rows.variance[i] * problem.columns[j, i]
    for k in range(slot):
        side[k] = dot(weighted, problem.columns[support.members[k]])
    _divide(support.upper, side)
    for k in range(slot):
        support.upper[k, slot] = side[k]
    diagonal = dot(weighted, problem.columns[j]) + alpha * problem.l2[j]
    pivot = diagonal - dot(side, side)
    support.upper[slot, slot] = np.sqrt(max(pivot, SMALLEST_PIVOT * diagonal, 1e-300))
    return pivot > SMALLEST_PIVOT * diagonal


@helper
def _remove(support: _Support, size: int, slot: int) -> None:
    upper = support.upper
    empty_slot(upper, size, slot)
    for k in range(size - 1):
        source = k + (k >= slot)
        support.members[k] = support.members[source]
        for j in range(max(k, slot), size - 1):
            upper[k, j] = upper[source, j + 1]


@helper
def _divide(upper: np.ndarray, right: np.ndarray) -> None:
    """By the transpose of the factor, in place."""
    for k in range(right.size):
        right[k] /= upper[k, k]
        add_multiple(right[k + 1 :], -right[k], upper[k][k + 1 :])
