"""Proximal Newton with no Hessian formed (Yuan, Ho and Lin 2012), for a large L1 problem in memory.

Each step minimises the quadratic model plus the penalty by coordinate descent on the columns of X. Two things
make that fast on real columns. Those that still gain most per entry are swept again, since the slow
directions are mostly among a few rare columns that are nearly collinear. And after each round the model is
minimised over the last rounds' moves, much as by Anderson's extrapolation (Bertrand and Massias 2021), and
along the principal axes of any dense columns.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.matrices.matrix import Matrix
from logitkit.matrices.mixed import Mixed
from logitkit.solvers.curvature.principal_axes import Axes, principal_axes
from logitkit.solvers.curvature.products import damped_masses
from logitkit.solvers.iteration import Solver
from logitkit.solvers.lasso.column_model import ColumnModel, Columns, Move
from logitkit.solvers.line_search import search
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.smooth.lbfgs import remainder
from logitkit.solvers.solution import Iterate

NEARLY = 0.95  # A zero coefficient is active if its gradient is at least this share of its L1 penalty.
FADING = 0.3  # No probability in the model falls below this share of its last value, or a rare column would overshoot.
FAR = 1e-3  # A step that gains more than this share of the objective is solved roughly:
ROUGH, FINE = 0.1, 0.01  # a solve ends with a round that adds less than this share to its gain.
MOST_ROUNDS = 100
ROUND_PASSES = 2  # About what a round costs.
REPEAT_WORK = 1.0  # For the columns that are swept again, as a share of a whole sweep.
MEMORY = 4  # Rounds whose moves the extrapolation combines.
MOST_AXES = 32  # Over all logits. Each holds a number for every row and logit.


def by_columns(objective: Objective, X: Matrix) -> Solver:
    """For this objective on its rows X, at any strength of its penalty."""
    if isinstance(X, Mixed) and objective.shape[0] * X.dense.shape[1] <= MOST_AXES:
        return partial(_column_newton, Columns.of(X), principal_axes(objective, X))
    return partial(_column_newton, Columns.of(X), None)


def _column_newton(
    columns: Columns, axes: Axes | None, objective: Objective, start: np.ndarray | Point
) -> Iterator[Iterate]:
    drift = 1.0  # The last step's gain, as a share of the objective.

    def evaluate(theta: np.ndarray) -> Point:
        return objective.evaluate(
            theta, lambda block, z: [damped_masses(objective.likelihood, z, block.outcome, drift)]
        )

    l1, point = objective.penalty.l1, require_finite(evaluate(theta_of(start)))
    masses, gains, passes = np.zeros(1), list[float](), 1.0
    while True:
        yield Iterate(point._replace(extra=None), remainder(gains[-3:]) if gains else np.inf, passes)

        masses = np.maximum(np.concatenate(point.extra, axis=1), FADING * masses)
        active = (point.theta != 0) | (np.abs(point.gradient) >= NEARLY * l1)
        if axes:
            active[:, axes.places] = True
        model = ColumnModel(columns, objective, point, masses, active & objective.free)
        rounds = _minimise(model, FAR * objective.total(point), model.along(axes) if axes else [])
        target = model.theta()
        if objective.likelihood.symmetric:  # A shift of all logits changes only the penalty: slow for descent.
            target -= objective.penalty.best_shift(target)
        step = target - point.theta
        gains.append(-objective.first_order_change(point, step) / 2)
        drift = gains[-1] / objective.total(point)
        if not (found := search(objective, point, step, evaluate)):
            return
        point, passes = found.point_by(evaluate), found.passes + rounds * ROUND_PASSES


def _minimise(model: ColumnModel, far: float, along_axes: list[Move]) -> int:
    """Minimise the model by sweeps and extrapolation, and return the number of rounds."""
    moves, state, gained = deque[Move](maxlen=MEMORY), model.state(), 0.0
    for rounds in range(1, MOST_ROUNDS + 1):
        model.sweep(REPEAT_WORK)
        before, state = state, model.state()
        moves.append(state.since(before))
        gained, previous = -model.value(state), gained
        if gained - previous <= (ROUGH if gained > far else FINE) * gained:
            break
        if along_axes:
            state = model.extrapolate(state, along_axes, through_zero=True)
            moves[-1] = state.since(before)
        if rounds > 1:
            state = model.extrapolate(state, moves)
            moves[-1] = state.since(before)
    return rounds
