"""One update: the minimum of the new rows' loss, the ridge, and a quadratic that stands for all earlier rows.

That is Laplace's approximation, made again after each batch (Spiegelhalter and Lauritzen 1990). With P the prior's
precision and g the gradient, the objective is at most gᵀ·P⁻¹·g/2 above its minimum, and that decides convergence.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.fitting.updating.curvature import Brief, Whole, placed, whole_ahead
from logitkit.fitting.updating.past import MOST_WHOLE, Past, compact
from logitkit.fitting.updating.precision import Precision
from logitkit.matrices.building import occupied_columns, renumbered
from logitkit.matrices.memory import MemorySource, whole_block
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.sparse import Sparse
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.columns import Penalty
from logitkit.solvers.objective import NotFiniteError, Objective
from logitkit.solvers.smooth.flat import SUM_ERROR, LocalModel, descend
from logitkit.solvers.solution import Stopping, sample_rows

# Precisions, in rows, that tie the intercepts to their last values. The first only gives the prior an inverse. The
# second is for a batch that lacks a class. It keeps the optimum finite, and leaves those rows some curvature.
LOOSE_TIE, FIRM_TIE = 0.01, 0.25
MOST_ROUNDS, TIGHTER = 6, 1e-2  # After a failed check the solver goes on, to this share of its last tolerance.
STEPS_IN_ROUND = 60  # The first round's. Each later one has twice as many, on a curvature that is measured anew.


class Update(NamedTuple):
    theta: np.ndarray  # For the columns as given, among `Past.columns`.
    past: Past
    earlier_move: np.ndarray  # The mean move of the earlier rows' logits.
    converged: bool
    gap: float
    iterations: int


def update(past: Past, before: np.ndarray, rows: Objective, forget: float, stopping: Stopping) -> Update:
    """`before` is the estimate among `past.columns`, for the columns as given. The rows' penalty is the ridge."""
    present = _occupied(rows)
    seen = present.copy()
    seen[past.columns] = True
    columns = np.flatnonzero(seen)
    places, centre = np.cumsum(seen)[past.columns] - 1, np.append(0, rows.source.centre)[columns]
    theta, ridge = placed(before, places, len(columns)), rows.penalty.l2[columns]
    theta[:, 0] += theta @ centre
    old = _carried(past, places, centre, theta, forget)

    # Forgetting weakens the earlier rows' pull, but not the ridge's, which then draws the prior's mean towards 0.
    pull = ridge - forget * placed(past.ridge, places[1:], len(columns))
    tied = np.append(_intercept_tie(rows), ridge[1:])
    prior = old.precision(tied, theta, rows.free[0])
    mean = theta - prior.solve(pull * theta) if pull.any() else theta

    used = seen if isinstance(old, Whole) else present
    rows, own = _restricted(rows, used), np.flatnonzero(used[columns])
    of_own = old if isinstance(old, Whole) else old.taken(own)
    marginal, extended = prior.marginal(own)
    posterior = _Posterior(rows, marginal, mean.take(own, axis=1), of_own, tied[own])
    move, converged, gap, iterations = posterior.mode(stopping)
    after = rows.summing_to_zero(mean + extended(move))

    curvature: Whole | Brief
    if isinstance(old, Whole):
        curvature = old.plus(whole_ahead(rows, after, ridge, old))
    else:
        at = after.take(own, axis=1)
        new = Brief.of(rows, at)
        curvature = old.plus(new.placed(own, len(columns))).matching(after, old.along(after, theta) + new.along(at, at))
    earlier_move = old.mean_move(after - theta)
    after[:, 0] -= after @ centre
    past = Past(columns, compact(centre[1:]), compact(ridge[1:]), curvature, past.order)
    return Update(after, past, earlier_move, converged, gap, iterations)


def _carried(past: Past, places: np.ndarray, centre: np.ndarray, theta: np.ndarray, forget: float) -> Whole | Brief:
    """The earlier rows' curvature, for the new batch's columns and in the form that their number calls for."""
    old, width = past.curvature, len(centre)
    shift = centre - placed(past.centre, places[1:], width)
    if isinstance(old, Whole) and theta.size > MOST_WHOLE:
        own = theta.take(places, axis=1)
        own[:, 0] -= theta @ shift
        old = old.in_brief(own)
    if len(places) < width:
        old = old.placed(places, width)
    if shift.any():
        old = old.shifted(shift)
    if isinstance(old, Brief) and theta.size <= MOST_WHOLE:
        old = old.in_whole(theta)
    return old if forget == 1 else old.scaled(forget)


class _Posterior(NamedTuple):
    """Over the columns that the batch uses. Its argument is theta's move from the prior's mean."""

    rows: Objective  # Without a penalty.
    prior: Precision
    mean: np.ndarray
    old: Whole | Brief  # With the next, what the prior is made of. They serve only the solver's model of the Hessian.
    ridge: np.ndarray

    def mode(self, stopping: Stopping) -> tuple[np.ndarray, bool, float, int]:
        """The move, whether it passed the check, the bound on its distance, and the steps that it took."""
        shape, certificate = self.mean.shape, Certificate(self.rows.source, stopping)
        move, iterations, share = np.zeros(self.mean.size), 0, TIGHTER
        for round_ in range(MOST_ROUNDS):
            surface = partial(self._at, self._inverse(move.reshape(shape)))
            if not np.isfinite((point := surface(move)).value):
                raise NotFiniteError
            most = min(STEPS_IN_ROUND << round_, stopping.max_iter - iterations)
            settled = share * certificate.allowed_gap(point.value)
            point, arrived, steps = descend(surface, point, np.empty((len(move), 0)), settled, most)
            move, iterations, share = point.theta, iterations + steps, share * (TIGHTER if arrived else 1)
            gap = float(np.vdot(point.gradient, self.prior.solve(point.gradient.reshape(shape)))) / 2
            if (converged := gap <= certificate.allowed_gap(point.value)) or iterations >= stopping.max_iter:
                break
        return move.reshape(shape), converged, abs(gap), iterations

    def _at(self, inverse: _Inverse, move: np.ndarray) -> LocalModel:
        shaped = move.reshape(self.mean.shape)
        point, pull = self.rows.evaluate(self.mean + shaped), self.prior.times(shaped)
        value, gradient = point.loss + float(np.vdot(pull, shaped)) / 2, (point.gradient + pull).ravel()
        if not np.isfinite(value + gradient.sum()):
            return LocalModel.out_of_reach(move)
        return LocalModel(move, value, gradient, inverse, SUM_ERROR * value, rough=isinstance(self.old, Brief))

    def _inverse(self, move: np.ndarray) -> _Inverse:
        rows, theta = self.rows, self.mean + move
        if size := sample_rows(rows):
            rows = replace(rows, source=rows.source.sample(size))
        with np.errstate(over="ignore", invalid="ignore"):  # The sums are tested.
            both = self.old.plus(type(self.old).of(rows, theta))  # type: ignore[arg-type]
        return _Inverse(both.precision(self.ridge, theta, rows.free[0]), theta.shape)


class _Inverse(NamedTuple):
    """As `descend` asks for it: on a flat theta, or one column that holds it."""

    precision: Precision
    shape: tuple[int, ...]

    def __matmul__(self, column: np.ndarray) -> np.ndarray:
        return self.precision.solve(column.reshape(self.shape)).reshape(column.shape)


def _occupied(rows: Objective) -> np.ndarray:
    """A mask of theta's columns that have an entry."""
    X = whole_block(rows.source).X
    return np.append(True, occupied_columns(X) if isinstance(X, Sparse | Mixed) else np.ones(X.shape[1], bool))


def _restricted(rows: Objective, kept: np.ndarray) -> Objective:
    """Without a penalty, and with the columns marked, which include all the occupied ones."""
    source, whole = rows.source, whole_block(rows.source)
    if isinstance(whole.X, Sparse | Mixed) and not kept.all():
        source = MemorySource(whole._replace(X=renumbered(whole.X, kept[1:])), source.centre[kept[1:]])
    return Objective(source, Penalty.none(source.shape[1]), rows.free[kept], rows.likelihood)


def _intercept_tie(rows: Objective) -> float:
    outcome = whole_block(rows.source).outcome
    return (LOOSE_TIE if rows.likelihood.class_totals(outcome).all() else FIRM_TIE) * float(outcome.weights().mean())
