"""The search for other local minima of Firth's penalised loss.

By the Cauchy–Binet formula the determinant of the information is a sum over sets of rows, and with any one set's
term for its penalty the loss is convex. So local minima differ in which rows carry the determinant. A row far
from the others is either kept, with small slopes and a logit near 0, or given up, with large slopes. Each start
is therefore a rough fit in which some rows are left out and others are pinned near 0.

With q the variance of a row's logit and v·x·xᵀ its term in the information, the penalised loss's Hessian is at
least Σ (1 − q/2)·v·x·xᵀ. Where every q is well below 2, as with many rows and no outlier, nothing is searched.
Where only the rows of rare columns have a large q, a walk along each of those columns may spare the search.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit.fitting.softmax.valleys import RIVAL, have_one_valley
from logitkit.inference.cones import null_space
from logitkit.matrices.forms import QuadraticForm
from logitkit.matrices.source import Block, bordered_gram, logits
from logitkit.solvers.smooth.flat import LocalModel, Surface, descend

LOOSE = 1.0  # Half the variance of a logit up to which the loss is surely convex.
REACH = 8.0  # A row is out of reach if keeping it would raise the loss by more.
ALONE = 1 - 1e-13  # A row with more leverage has a direction to itself, and cannot be given up.
EXACT_ROWS = 128  # Of the surrogate.
RARE = 0.1  # A rare column sets at most this share of the rows.
MOST_STARTS = 64  # For a restricted fit. The unrestricted fit is searched only once, and has more.
FEWEST_STARTS = 6
SMALL_WORK = 3e5  # Multiplications for one step from all starts that take no longer than the interpreter does.
PERTURBED_STEPS, PLAIN_STEPS = 6, 20
SURROGATE_SLACK = 0.05  # How far above its minimum a descent of the surrogate may stop.
MOST_CANDIDATES = 10
MOST_SEARCHES = 20
SURROGATE_RIDGE = 1e-12  # Relative to its diagonal. It keeps the information invertible when rows are left out.
CLEAR_PROMISE = 1e-4  # A promised decrease at which it is clear which minimum a descent will reach.
MOST_PROMISE = 50.0  # A step that promises more comes from a flat tail, and is shortened.


class _Standing(NamedTuple):
    """How each row stands at a minimum."""

    variance: np.ndarray  # Of its logit.
    leverage: np.ndarray
    cost: np.ndarray  # Of bringing its logit to 0: the loss's rise by a quadratic model, less the penalty's fall.

    @classmethod
    def at(cls, point: LocalModel, block: Block, z: np.ndarray, damping: float) -> _Standing:
        weight = block.outcome.weights()
        variance = np.maximum(QuadraticForm(point.inverse).by_row(block.X) / damping, np.finfo(float).eps)
        leverage = weight * row_variances(z) * variance
        cost = (z**2 / variance - np.log1p(np.maximum(weight * variance / 4 - leverage, 0))) / 2
        return cls(variance, leverage, np.where(weight > 0, cost, np.inf))

    def to_give_up(self) -> np.ndarray:
        """Positions, the most promising first: by leverage times the logit's variance without the row."""
        share = np.where(self.leverage < ALONE, self.leverage, 0)
        return np.argsort(-self.variance * share / (1 - share), kind="stable")

    def to_keep(self) -> np.ndarray:
        """Positions, the most promising first."""
        return np.argsort(np.where(self.variance > LOOSE, self.cost, np.inf), kind="stable")


@dataclass(frozen=True, eq=False)
class Multistart:
    surface: Surface
    block: Block  # All the rows.
    free: np.ndarray
    damping: float  # The ratio of a point's inverse to that of the information.
    has_rivals: bool = False  # The unrestricted loss is known to have several minima.

    def __call__(self, point: LocalModel, held: np.ndarray) -> list[LocalModel]:
        """The local minima that are found with theta·held as at this one, which is among them. Lowest first."""
        minima = [point]
        if point.logit_variance < LOOSE or not (count := self._count_starts(held)):
            return minima
        for _ in range(MOST_SEARCHES):
            lowest = minima[0]
            for theta in self._candidates(lowest, held, count):
                start = self.surface(theta)
                if np.isfinite(start.value):
                    found, converged, _ = descend(self.surface, start, held)
                    if converged and not any(_is_same(found, known) for known in minima):
                        minima.append(found)
            minima.sort(key=lambda minimum: minimum.value)
            if minima[0] is lowest:
                break
        return minima

    def _count_starts(self, held: np.ndarray) -> int:
        """As many as cost about what a refit does, or what is too little to notice."""
        size = int(np.count_nonzero(self.free))
        affordable = (SMALL_WORK + self.block.X.cost.gram) / (size**2 * (min(self.block.X.shape[0], EXACT_ROWS) + size))
        if not held.size:
            return int(np.clip(3 * size * affordable, 4 * FEWEST_STARTS, 4 * MOST_STARTS))
        if held.shape[1] == size or (affordable < FEWEST_STARTS and not self.has_rivals):
            return 0
        return int(np.clip(affordable, FEWEST_STARTS, MOST_STARTS))

    def _candidates(self, point: LocalModel, held: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """Thetas near other minima of the surrogate, the lowest first."""
        z = logits(self.block.X, point.theta[None], self.block.outcome)[0]
        if self._is_alone(point, held, z):
            return
        rows = _Standing.at(point, self.block, z, self.damping)
        if not np.any((rows.variance > LOOSE) & (rows.cost < REACH)):
            return
        exact = _influential(rows)
        model = Surrogate.around(point, held, self.block, z, exact, self.free)
        kept, pinned = _perturbations(_Standing(*(values[exact] for values in rows)), count)
        starts = model.descend(np.zeros((count, len(model.gradient))), model.weight * kept, pinned, PERTURBED_STEPS)
        ends = model.descend(starts.position, np.broadcast_to(model.weight, kept.shape), 0 * pinned, PLAIN_STEPS)
        # The first start is the point itself. What the surrogate only approximates is given the benefit of the doubt.
        rise = ends.value - ends.value[0] - model.approximated(ends.position) / 2
        order = np.argsort(rise, kind="stable")
        left, last = ends.position[order[rise[order] < (SURROGATE_SLACK if held.size else RIVAL)]], ends.position[0]
        for _ in range(MOST_CANDIDATES):
            # Descents that end within a tenth of their distance from the point, or 0.3 errors, share a minimum.
            left = left[model.squared_lengths(left - last) > 0.1 + model.squared_lengths(last[None]) / 100]
            if not len(left):
                return
            last = left[0]
            yield point.theta + model.axes @ last

    def _is_alone(self, point: LocalModel, held: np.ndarray, z: np.ndarray) -> bool:
        """Whether only rare columns are loose, no two of them share a row, and each has one valley."""
        places, rows, entries = self._rare_entries
        if self.has_rivals or not len(rows):
            return False
        inverse = point.inverse / self.damping
        loose = np.unique(places[inverse.diagonal()[places] * entries**2 > LOOSE / 4])
        firm = inverse - inverse[:, loose] @ np.linalg.solve(inverse[np.ix_(loose, loose)], inverse[loose])
        among = np.isin(places, loose)
        if np.bincount(rows[among], minlength=1).max() > 1 or QuadraticForm(firm).by_row(self.block.X).max() >= LOOSE:
            return False
        moving = np.setdiff1d(loose, [np.flatnonzero(each)[0] for each in held.T if np.count_nonzero(each) == 1])
        among = np.isin(places, moving)
        columns, rows = np.searchsorted(moving, places[among]), rows[among]
        return bool(have_one_valley(len(moving), columns, entries[among], z[rows], self.block.outcome.take(rows)).all())

    @cached_property
    def _rare_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's place in theta, row and value. With few rows there are none, as the search is then exact."""
        X, has_weight = self.block.X, self.block.outcome.weights() > 0
        found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
        for column in np.flatnonzero(self.free[1:]) if X.shape[0] > EXACT_ROWS else ():
            values = X.columns(np.array([column])).to_array()[:, 0] * has_weight
            if len(rows := np.flatnonzero(values)) <= RARE * np.count_nonzero(has_weight):
                found.append((np.full(len(rows), 1 + column), rows, values[rows]))
        places, rows, entries = map(np.concatenate, zip(*found, strict=True))
        return places, rows, entries


def _influential(rows: _Standing) -> np.ndarray:
    """The rows for the surrogate to treat exactly."""
    chosen = np.flatnonzero(np.isfinite(rows.cost))
    if len(chosen) <= EXACT_ROWS:
        return chosen
    rankings = rows.to_give_up(), rows.to_keep(), np.argsort(-rows.leverage, kind="stable")
    return np.unique([ranking[: EXACT_ROWS // len(rankings)] for ranking in rankings])


def _perturbations(rows: _Standing, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each start, the rows that it keeps and those that it pins.

    The first changes nothing. Then single rows are switched. The rest switch several at random, as outliers that
    lie together hide each other's leverage.
    """
    size, rng = len(rows.variance), np.random.default_rng(0)
    # The farther out a row lies, the more often it is left out.
    chance = np.maximum(rows.leverage, np.argsort(np.argsort(rows.variance, kind="stable")) / size)
    kept = rng.random((count, size)) > chance * rng.random((count, 1))
    pinned = (rng.random((count, size)) < 2 / size * rng.random((count, 1))).astype(float)
    singles = np.arange(min(-(-count // 6), size))
    kept[: 1 + 2 * len(singles)], pinned[: 1 + 2 * len(singles)] = True, 0
    kept[1 + 2 * singles, rows.to_give_up()[singles]] = False
    pinned[2 + 2 * singles, rows.to_keep()[singles]] = 1
    return kept, pinned


def _is_same(a: LocalModel, b: LocalModel) -> bool:
    """To within a hundredth of a standard error."""
    return bool((100 * np.abs(a.theta - b.theta) <= np.sqrt(a.inverse.diagonal())).all())


class Batch(NamedTuple):
    """The model at several positions. Each array has a row for each."""

    position: np.ndarray
    value: np.ndarray
    step: np.ndarray
    promise: np.ndarray  # The decrease that the step's quadratic model expects.


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A small model of the loss near a local minimum, cheap enough to descend from many starts at once.

    The rows that have or could gain high leverage enter exactly. The others enter by a quadratic approximation of
    their loss, and a constant information. With few rows there are no others, and the model is the loss itself.
    A position is a move from the minimum, along the directions that a restriction leaves open.
    """

    axes: np.ndarray  # Takes a position to a change in theta.
    rows: np.ndarray  # The exact rows' free columns.
    moving: np.ndarray  # The same rows along the axes.
    logits: np.ndarray  # At the minimum.
    y: np.ndarray
    weight: np.ndarray
    # Of the other rows: their information over the free columns, and their loss's derivatives by position.
    information: np.ndarray
    hessian: np.ndarray
    gradient: np.ndarray

    @classmethod
    def around(
        cls, point: LocalModel, held: np.ndarray, block: Block, z: np.ndarray, exact: np.ndarray, free: np.ndarray
    ) -> Surrogate:
        """For a minimum with theta·held fixed, at which the block's logits are z. `exact` lists rows."""
        weight, errors = block.outcome.weights(), np.sqrt(point.inverse.diagonal()[free])
        curvature = weight * row_variances(z)
        curvature[exact] = 0
        information = bordered_gram(block.X, curvature)[np.ix_(free, free)]
        # Elimination mixes few columns, so one that holds an outlier does not swamp the others.
        directions = np.diag(errors)
        if held.size:
            directions = directions @ null_space(np.linalg.qr(directions @ held[free]).Q.T).T
        axes, hessian = np.eye(len(free))[:, free] @ directions, directions.T @ information @ directions
        rows = np.column_stack([np.ones(len(exact)), block.X.rows(exact).to_array()])[:, free]
        y, weight, centre = block.outcome.y[exact], weight[exact], np.zeros(len(hessian))
        model = cls(axes, rows, rows @ directions, z[exact], y, weight, information, hessian, centre)
        # The other rows supply whatever the exact rows lack of the true gradient.
        return replace(model, gradient=point.gradient @ axes - model._derivatives(centre[None], weight, 0.0)[1][0])

    def approximated(self, positions: np.ndarray) -> np.ndarray:
        """The other rows' quadratic term at each position."""
        return (positions @ self.hessian * positions).sum(axis=1) / 2

    def squared_lengths(self, moves: np.ndarray) -> np.ndarray:
        """In standard errors at the minimum."""
        return (moves @ self.moving.T) ** 2 @ (self.weight * row_variances(self.logits)) + 2 * self.approximated(moves)

    def descend(self, positions: np.ndarray, weight: np.ndarray, pinned: np.ndarray, most_steps: int) -> Batch:
        """From each position, with its own weights and its own rows pinned by half an event in one more trial.

        All take their Newton steps together. One at a time, a fit to 30 rows takes 13 times as long.
        """
        batch = self._at(positions.copy(), weight, pinned)
        active, length = np.arange(len(positions)), np.ones(len(positions))
        for _ in range(most_steps):
            active = active[batch.promise[active] > CLEAR_PROMISE]
            if not len(active):
                break
            moved = batch.position[active] + length[active, None] * batch.step[active]
            trial = self._at(moved, weight[active], pinned[active])
            lower = trial.value < batch.value[active]
            for old, new in zip(batch, trial, strict=True):
                old[active[lower]] = new[lower]
            length[active] = np.where(lower, np.minimum(2 * length[active], 1), length[active] / 4)
        return batch

    def _at(self, positions: np.ndarray, weight: np.ndarray, pinned: np.ndarray) -> Batch:
        value, gradient, curvature = self._derivatives(positions, weight, pinned)
        step = -np.linalg.solve(_grams(self.moving, curvature, self.hessian), gradient[..., None])[..., 0]
        promise = -(gradient * step).sum(axis=1) / 2
        return Batch(positions, value, step * (MOST_PROMISE / np.maximum(promise, MOST_PROMISE))[:, None], promise)

    def _derivatives(
        self, positions: np.ndarray, weight: np.ndarray, pinned: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values, gradients and each row's curvature, when its leverage h counts as h/2 events in h more trials."""
        z = self.logits + positions @ self.moving.T
        variance, excess = row_variances(z), weight * (0.5 - self.y)
        information = _grams(self.rows, weight * variance, self.information)
        leverage = weight * variance * np.einsum("kij,ij->ki", self.rows @ np.linalg.inv(information), self.rows)
        trials = weight + pinned + np.clip(leverage, 0, 1)
        # A row's loss is log(2·cosh(z/2)) + (½ − y)·z, and p − ½ is tanh(z/2)/2.
        loss = (weight + pinned) * (np.log1p(np.exp(-np.abs(z))) + np.abs(z) / 2) + excess * z
        value = loss.sum(axis=1) - np.linalg.slogdet(information).logabsdet / 2
        value += positions @ self.gradient + self.approximated(positions)
        gradient = (trials * np.tanh(z / 2) / 2 + excess) @ self.moving + self.gradient + positions @ self.hessian
        return value, gradient, trials * variance


def row_variances(z: np.ndarray) -> np.ndarray:
    """p·(1 − p). The floor keeps the information of rows far out from vanishing altogether."""
    tail = np.exp(-np.minimum(np.abs(z), 200))
    return tail / (1 + tail) ** 2


def _grams(rows: np.ndarray, weights: np.ndarray, added: np.ndarray) -> np.ndarray:
    """A Gram matrix for each row of weights."""
    grams = (rows.T * weights[:, None]) @ rows + added
    diagonals = np.einsum("kii->ki", grams)
    diagonals += np.where(diagonals > 0, SURROGATE_RIDGE * diagonals, 1)
    return grams
