"""Coordinate ascent on the dual of a ridge with two classes (Yu, Huang and Lin 2011), for long, wide sparse rows.

Each row holds a probability p of its own, and the coefficients follow from Σ w·(y − p)·x. A visit to a row moves its p
to where it agrees with the row's logit. Unlike conjugate gradients, this is not slowed by columns that go together, as
raw counts do. It is slowed by rows that nearly repeat others, and then gives way.

The intercept and the heaviest columns would make all rows alike. So each coefficient is also tied to its value in the
last round, by a small share of its curvature: the proximal point method (Rockafellar 1976), whose limit is the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from logitkit.matrices.memory import MemorySource, whole_block
from logitkit.matrices.source import bordered_sums, logits
from logitkit.matrices.sparse import Sparse, Storage, add_scaled, paired_dot
from logitkit.responses.binary import Binary
from logitkit.runtime.compiling import formula, kernel
from logitkit.solvers.iteration import Aim
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import Iterate

LONG_ROWS = 60  # Entries. Shorter rows are too often alike, and too slow to fetch in a shuffled order.
WEAK_RIDGE = 5  # The mean of w·Σ x²/l2. Under a stronger ridge Newton-CG takes few steps, and has threads.
TIE = 0.01  # The share of its curvature that ties a coefficient,
FIRST_VARIANCE = 0.03  # with this for the mean of p·(1 − p) until it is known.
# A row is visited as often as the root of its curvature beside the ridge's, taken to be between these.
FLATTEST, STIFFEST = 0.2, 8.0
OVER_RELAXATION, SHORT_STEP = 1.4, 0.3  # A stiff row's step is so much longer, if it moves its logit by less than that.
ROW_ACCURACY, MOST_ROW_STEPS = 0.05, 60  # A visit leaves this share of the row's disagreement.
TRIAL_PASSES, LEAST_FALL = 10, 10  # It gives way unless two trials of so many passes divide what is left by this.
FIRST_CHECK = 3  # The first check comes when about this many times the aim is left. It shows how far off that is.
CERTAIN_LOGIT = 30.0


class _Rows(NamedTuple):
    """Each is (n,)."""

    weight: np.ndarray
    offset: np.ndarray
    p: np.ndarray
    log_odds: np.ndarray  # Of p.
    reach: np.ndarray  # How far the row's logit falls if its p rises by 1.
    disagreement: np.ndarray  # At the last visit: the change in w·p times the logit's distance from the log odds.


def suits_dual_ascent(objective: Objective) -> bool:
    source, (n, width) = objective.source, objective.source.shape
    if not (isinstance(source, MemorySource) and isinstance(source.whole.X, Sparse)):
        return False
    has_ridge = bool(objective.penalty.l2[1:].all())
    return isinstance(objective.likelihood, Binary) and has_ridge and width >= n and source.cost.values >= LONG_ROWS * n


def dual_ascent(aim: Aim, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    """It yields only when it may have reached the `aim`, or to give way. Under a strong ridge it does nothing."""
    squares = objective.source.sum(lambda block: bordered_sums(block.X, block.outcome.weights()[None], True))[0]
    if not WEAK_RIDGE * objective.source.shape[0] <= np.sum(squares[1:] / objective.penalty.l2[1:]) < np.inf:
        return
    point = objective.at(start)
    dual, wanted = _Dual(objective, point, squares), FIRST_CHECK * aim(point.value)
    trials, passes = [np.inf, np.inf], 0.0  # What was left after each trial, and the passes since.
    while True:
        visited, left = dual.round()
        passes, slow = passes + visited, False
        if passes >= TRIAL_PASSES:
            slow, trials, passes = not LEAST_FALL * left < trials[-2], [*trials, left], 0.0
            dual.tie(np.average(dual.rows.p * (1 - dual.rows.p), weights=dual.rows.weight))
        if slow or not left > wanted:
            reached = objective.evaluate(dual.anchor[None].copy())
            point = reached if reached.value <= point.value + aim(point.value) else point
            yield Iterate(point, distance := _gap(objective, point), np.inf if slow else 0.0)
            wanted = left * min(aim(point.value) / distance, 1) / 3 if distance else 0.0


def _gap(objective: Objective, point: Point) -> float:
    """The duality gap with the point's own probabilities, if the intercept is right."""
    return float(np.sum(point.gradient[0, 1:] ** 2 / objective.penalty.l2[1:]) / 2)


class _Dual:
    """Theta is anchor + compliance·(Σ w·(y − p)·x − l2·anchor), where 1/compliance is the ridge plus the tie."""

    def __init__(self, objective: Objective, point: Point, squares: np.ndarray) -> None:
        """From the point's probabilities or from y itself, whichever leaves the smaller gap. `squares` is Σ w·x²."""
        (X, outcome, *_), n = whole_block(objective.source), objective.source.shape[0]
        assert isinstance(X, Sparse)
        self._objective, self._X, self._squares = objective, X, squares
        self._paired = np.ones((len(squares), 2))  # Theta beside its compliance, so that one cache miss loads both.
        if _gap(objective, point) < point.value:
            self.anchor, p = point.theta[0].copy(), expit(logits(X, point.theta, outcome)[0])
            self._paired[:, 0] = self.anchor - point.gradient[0]
        else:
            self.anchor, p = objective.null_theta()[0], outcome.y.astype(float)
            self._paired[:, 0] = self.anchor
        offset = np.array(outcome.offset) if outcome.offset.size else np.zeros(n)
        log_odds = logit(p).clip(-CERTAIN_LOGIT, CERTAIN_LOGIT)
        self.rows = _Rows(np.array(outcome.weights()), offset, p, log_odds, np.empty(n), np.zeros(n))
        self._random = np.random.default_rng(0)
        self._credit = 1 + self._random.random(n)  # A row is visited each time that it reaches 1.
        self.tie(FIRST_VARIANCE)

    def tie(self, variance: float) -> None:
        """For this mean of p·(1 − p)."""
        objective, (theta, before) = self._objective, self._paired.T
        compliance = objective.free / (objective.penalty.l2 + TIE * max(variance, 1e-12) * self._squares)
        theta[:] = self.anchor + (theta - self.anchor) * compliance / np.where(before > 0, before, 1)
        before[:] = compliance
        lengths = objective.source.sum(lambda block: [block.X.times(compliance[None, 1:], squared=True)[0]])
        self.rows.reach[:] = self.rows.weight * (compliance[0] + np.concatenate(lengths))

    def round(self) -> tuple[float, float]:
        """Visit the rows that are due, and move the anchor. It returns their share, and about the distance left."""
        rows, X = self.rows, self._X
        due = np.flatnonzero((self._credit >= 1) & (rows.weight > 0))
        _visit(X.storage, X.values, self._random.permutation(due), rows, self._paired.ravel())
        self._credit[due] -= 1
        self._credit += np.sqrt(np.minimum((FLATTEST + rows.reach * rows.p * (1 - rows.p)) / STIFFEST, 1))
        of_ties = _move_anchor(self._objective.penalty.l2, self.anchor, self._paired)
        return len(due) / np.count_nonzero(rows.weight), rows.disagreement.sum() + of_ties


@formula
def _agreeing(z: float, reach: float, before: float, log_odds: float) -> tuple[float, float]:
    """The p whose log odds equal z − reach·(p − before), and those. By Newton's steps, kept within a bracket."""
    t, p, high = log_odds, before, z + reach * before
    low, last = high - reach, np.inf
    for _ in range(MOST_ROW_STEPS):
        excess = t - z + reach * (p - before)
        if abs(excess) <= ROW_ACCURACY * abs(z - log_odds):
            break
        low, high = (low, min(high, t)) if excess > 0 else (max(low, t), high)
        step = excess / (1 + reach * p * (1 - p))
        if not (low <= t - step <= high and 2 * abs(step) < last):  # From one flat tail it would leap to the other.
            step = t - (low + high) / 2
        t, last = t - step, abs(step)
        p = 1 / (1 + np.exp(-t))
    if reach * p * (1 - p) > 1 and abs(t - log_odds) < SHORT_STEP:
        t = log_odds + OVER_RELAXATION * (t - log_odds)
        p = 1 / (1 + np.exp(-t))
    return p, t


@kernel
def _visit(storage: Storage, values: np.ndarray | None, order: np.ndarray, rows: _Rows, paired: np.ndarray) -> None:
    """Update the rows in order (m,). paired (2·(p + 1),) interleaves theta, which follows, with its compliance."""
    columns = paired[2:]
    for at in range(order.size):
        i = order[at]
        z = paired[0] + rows.offset[i] + paired_dot(storage, values, i, columns)
        p, log_odds = _agreeing(z, rows.reach[i], rows.p[i], rows.log_odds[i])
        change = rows.weight[i] * (rows.p[i] - p)
        rows.disagreement[i] = abs(change * (z - rows.log_odds[i]))
        rows.p[i], rows.log_odds[i] = p, log_odds
        paired[0] += change * paired[1]
        add_scaled(storage, values, i, change, columns, order[min(at + 1, order.size - 1)])


@kernel
def _move_anchor(l2: np.ndarray, anchor: np.ndarray, paired: np.ndarray) -> float:
    """To theta, which then follows it. It returns Σ tie·move². l2, anchor (p + 1,); paired (p + 1, 2)."""
    total = 0.0
    for j in range(anchor.size):
        move, compliance = paired[j, 0] - anchor[j], paired[j, 1]
        further = move * (1 - compliance * l2[j])
        anchor[j] = paired[j, 0]
        paired[j, 0] += further
        total += move * further / compliance if compliance else 0.0
    return total
