"""One update: the minimum of the new rows' loss, the ridge, and a quadratic that stands for all earlier rows.

That is Laplace's approximation, made again after each batch (Spiegelhalter and Lauritzen 1990). With P the prior's
precision and g the gradient, the objective is at most gᵀ·P⁻¹·g/2 above its minimum, and that decides convergence.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.fitting.updating.curvature import Brief, Whole, placed
from logitkit.fitting.updating.precision import Precision
from logitkit.matrices.building import occupied_columns, renumbered
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Block
from logitkit.matrices.sparse import Sparse
from logitkit.runtime.pickling import stored_as, stored_as_call
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.columns import Penalty
from logitkit.solvers.objective import NotFiniteError, Objective
from logitkit.solvers.smooth.flat import SUM_ERROR, LocalModel, descend
from logitkit.solvers.solution import Stopping, sample_rows

MOST_WHOLE = 1000  # Entries of theta, for a whole Hessian. It takes 8 MB, and some milliseconds to factor.
# Most fits are never updated, so `fit` keeps less, and measures it on a sample if the rows are many.
MOST_WHOLE_AFTER_FIT = 250
SAMPLED_SHARE, SAMPLED_VALUES = 1 / 16, (2**15, 2**20)  # Of X's values, and the fewest and most.
FEWEST_SAMPLED, ROWS_PER_COLUMN, ENTRIES_PER_COLUMN = 1000, 10, 200
# In rows. It ties the intercept to its last value, so that a batch which lacks a class has a finite optimum.
INTERCEPT_TIE = 0.01
MOST_GROWTH = 1.0  # Of the logits, as a share of them.
MOST_ROUNDS, TIGHTER = 6, 1e-2  # After a failed check the solver goes on, to this share of its last tolerance.
STEPS_IN_ROUND = 60  # The first round's. Each later one has twice as many, on a curvature that is measured anew.


class Unmeasured(NamedTuple):
    """A copy of some rows, whose `Whole` curvature is found only if an update or a pickle asks for it."""

    rows: Objective
    theta: np.ndarray

    def measured(self) -> Whole:
        return _whole_ahead(self.rows, self.theta, self.rows.penalty.l2)


stored_as_call("unmeasured curvature", Unmeasured, Whole, lambda own: tuple(own.measured()))


@stored_as("past rows")
class Past(NamedTuple):
    """What stands for the rows so far. Its arrays are over the columns of theta that have had an entry."""

    columns: np.ndarray  # Their positions in theta. The first is the intercept's.
    centre: np.ndarray  # What the curvature has taken from them.
    ridge: np.ndarray  # The rows' gradient at the estimate is minus this times theta.
    curvature: Whole | Brief | Unmeasured

    @classmethod
    def empty(cls, n_logits: int) -> Past:
        return cls(np.zeros(1, np.intp), np.zeros(1), np.zeros(1), Whole(np.zeros((n_logits, 1, n_logits, 1))))

    @classmethod
    def of(cls, rows: Objective, theta: np.ndarray, columns: np.ndarray, thrifty: bool) -> Past:
        """From a fit of these rows, and its theta for the columns as given. They have these places in the whole."""
        theta, is_whole = rows.from_original(theta), theta.size <= (MOST_WHOLE_AFTER_FIT if thrifty else MOST_WHOLE)
        ridge = rows.penalty.l2
        curvature: Whole | Brief | Unmeasured
        if not is_whole:
            curvature = Brief.of(_sampled_for_brief(rows) if thrifty else rows, theta)
        else:
            curvature = Unmeasured(_sampled_for_whole(rows), theta) if thrifty else _whole_ahead(rows, theta, ridge)
        return cls(columns, np.append(0, rows.source.centre), ridge, curvature)


class Update(NamedTuple):
    theta: np.ndarray  # For the columns as given, among `Past.columns`.
    past: Past
    converged: bool
    gap: float
    iterations: int


def update(past: Past, before: np.ndarray, rows: Objective, forget: float, stopping: Stopping) -> Update:
    """`before` is the estimate among `past.columns`, for the columns as given. The rows' penalty is the ridge."""
    present = _occupied(rows)
    seen = present.copy()
    seen[past.columns] = True
    columns = np.flatnonzero(seen)
    places, centre = np.searchsorted(columns, past.columns), np.append(0, rows.source.centre)[columns]
    theta, ridge = placed(before, places, len(columns)), rows.penalty.l2[columns]
    theta[:, 0] += theta @ centre
    old = _carried(past, places, centre, theta, forget)

    # Forgetting weakens the earlier rows' pull, but not the ridge's, which then draws the prior's mean towards 0.
    pull = ridge - forget * placed(past.ridge, places, len(columns))
    tied = np.append(INTERCEPT_TIE * _mean_weight(rows), ridge[1:])
    prior = old.precision(tied, theta)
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
        curvature = old.plus(_whole_ahead(rows, after, ridge, old))
    else:
        at = after.take(own, axis=1)
        new = Brief.of(rows, at)
        curvature = old.plus(new.placed(own, len(columns))).matching(after, old.along(after, theta) + new.along(at, at))
    after[:, 0] -= after @ centre
    return Update(after, Past(columns, centre, ridge, curvature), converged, gap, iterations)


def _carried(past: Past, places: np.ndarray, centre: np.ndarray, theta: np.ndarray, forget: float) -> Whole | Brief:
    """The earlier rows' curvature, for the new batch's columns and in the form that their number calls for."""
    old, width = past.curvature, len(centre)
    old = old.measured() if isinstance(old, Unmeasured) else old
    shift = centre - placed(past.centre, places, width)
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


def _whole_ahead(rows: Objective, theta: np.ndarray, ridge: np.ndarray, old: Whole | None = None) -> Whole:
    """The rows' curvature at the logits that more rows would bring, which are those of a fit that is shrunk less.

    At the shrunken logits of an early fit the rows curve too much, and would hold every later fit back. So the logits
    are spread about their mean by one Newton step of the loss without its ridge. With many rows that step is all but 0.
    """
    direction = theta * rows.free
    if rows.free[0]:
        direction[:, 0] -= _mean_logits(rows, theta)

    def along(block: Block) -> float:
        moves = block.X.times(direction[:, 1:]) + direction[:, :1]
        z = moves + (theta - direction)[:, :1] + (block.outcome.offset if block.outcome.offset.size else 0)
        return float(np.vdot(moves, rows.likelihood.curvature(z, block.outcome).times(moves)[0]))

    slope = float(np.sum(theta**2 @ ridge))
    bend = rows.source.sum(along) + (0.0 if old is None else old.along(direction))
    growth = slope / bend if slope < MOST_GROWTH * bend else MOST_GROWTH
    return Whole.of(rows, theta + growth * direction)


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
        return LocalModel(move, value, gradient, inverse, SUM_ERROR * value)

    def _inverse(self, move: np.ndarray) -> _Inverse:
        rows, theta = self.rows, self.mean + move
        if size := sample_rows(rows):
            rows = replace(rows, source=rows.source.sample(size))
        with np.errstate(over="ignore", invalid="ignore"):  # The sums are tested.
            both = self.old.plus(type(self.old).of(rows, theta))  # type: ignore[arg-type]
        return _Inverse(both.precision(self.ridge, theta), theta.shape)


class _Inverse(NamedTuple):
    """As `descend` asks for it: on one column that holds a flat theta."""

    precision: Precision
    shape: tuple[int, ...]

    def __matmul__(self, column: np.ndarray) -> np.ndarray:
        return self.precision.solve(column.reshape(self.shape)).reshape(column.shape)


def _occupied(rows: Objective) -> np.ndarray:
    """A mask of theta's columns that have an entry."""
    X = _in_memory(rows).whole.X
    return np.append(True, occupied_columns(X) if isinstance(X, Sparse | Mixed) else np.ones(X.shape[1], bool))


def _restricted(rows: Objective, kept: np.ndarray) -> Objective:
    """Without a penalty, and with the columns marked, which include all the occupied ones."""
    source = _in_memory(rows)
    if isinstance(X := source.whole.X, Sparse | Mixed) and not kept.all():
        source = MemorySource(source.whole._replace(X=renumbered(X, kept[1:])), source.centre[kept[1:]])
    return Objective(source, Penalty.none(source.shape[1]), rows.free[kept], rows.likelihood)


def _sampled_for_whole(rows: Objective) -> Objective:
    """Always a copy, since the user may go on to change X."""
    source = _in_memory(rows)
    (n, width), values = source.shape, max(source.cost.values, 1)
    wanted = min(max(SAMPLED_SHARE * values, SAMPLED_VALUES[0]), SAMPLED_VALUES[1])
    size = int(max(n * wanted / values, ROWS_PER_COLUMN * width, FEWEST_SAMPLED))
    if size < n:
        return replace(rows, source=source.sample(size))
    return replace(rows, source=MemorySource(source.whole.take(np.arange(n)), source.centre))


def _sampled_for_brief(rows: Objective) -> Objective:
    (n, width), values = rows.source.shape, max(rows.source.cost.values, 1)
    size = int(max(n * ENTRIES_PER_COLUMN * width / values, FEWEST_SAMPLED))
    return replace(rows, source=rows.source.sample(size)) if 2 * size < n else rows


def _mean_logits(rows: Objective, theta: np.ndarray) -> np.ndarray:
    def on_block(block: Block) -> tuple[float, np.ndarray]:
        weights = block.outcome.weights()
        return weights.sum(), block.X.times(theta[:, 1:]) @ weights

    weight, sums = rows.source.sum(on_block)
    return theta[:, 0] + sums / weight


def _mean_weight(rows: Objective) -> float:
    weight = _in_memory(rows).whole.outcome.weight
    return float(weight.mean()) if weight.size else 1.0


def _in_memory(rows: Objective) -> MemorySource:
    assert isinstance(rows.source, MemorySource)
    return rows.source
