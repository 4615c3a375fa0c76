"""Choosing each curve's strength by Laplace's approximation to the marginal likelihood.

Near a point the loss is a quadratic, under which the marginal likelihood is known exactly. Each round maximises it, one
curve at a time; the fit then takes a step, and the quadratic is renewed (Wood, Goude and Shaw 2015). The rounds end at
the fixed point of Fellner and Schall's update (Wood and Fasiolo 2017). But that update only creeps towards a straight
line, and stops at the first local maximum. Here a curve's whole range is searched at once.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from logitkit.fitting.posterior.prior import ThetaPrior
from logitkit.runtime.errors import Caution

# The logarithms of the strengths that are tried, relative to the rows' information on a curve's bends. At the top they
# keep a millionth of a degree of freedom.
GRID = np.linspace(np.log(1e-12), np.log(1e6), 84)
FIRST_STRENGTH = 1e-3
NO_GAIN = 1e-9  # In the log marginal likelihood. A curve that gains less than this by bending is straight.
SMALL_GAIN = 1e-2  # A sweep that gains less than this share of the first is the last of its round.
MOST_SWEEPS = 10
NEAR = 1e-7  # Of the logarithm of a strength.
ROUNDING = 1e-14  # Information that is less than this share of the penalty cannot be told from it.
FREE_ROUNDS = 10  # After these, a strength that turns back is slowed, since the rounds can cycle.
MOST_ROUNDS = 200

UNSETTLED = Caution(
    "The smoothness of the curves did not settle, so they are those of the last value tried. Use a smaller k, or "
    "ns() with a fixed size."
)


class Smoothness:
    """The state of the choice. Its `prior` has the latest strengths."""

    def __init__(self, prior: ThetaPrior, information: np.ndarray) -> None:
        """`information` is the diagonal of the Hessian, without the bends' penalty. Strengths that are set are kept."""
        self._bends = np.concatenate(prior.bends)
        ends = np.cumsum([0, *map(len, prior.bends)])
        self._own = list(map(slice, ends[:-1], ends[1:]))
        self._units = np.array([information[own].sum() or 1.0 for own in prior.bends])
        self._dispersions = np.array([prior.dispersions[own[0]] for own in prior.bends])
        self._rounds, self._moves, self._reach = 0, np.zeros(len(prior.bends)), np.full(len(prior.bends), np.inf)
        given = np.array([prior.strengths[own[0]] for own in prior.bends])
        self.prior = prior
        self._set(np.where(given > 0, given, FIRST_STRENGTH * self._units))

    def improve(self, theta: np.ndarray, gradient: np.ndarray, inverse: np.ndarray) -> None:
        """From the gradient and the inverse Hessian at theta, under the present strengths."""
        step, strengths = inverse @ gradient, self._strengths.copy()
        covariance, mode = inverse[np.ix_(self._bends, self._bends)], (theta - step)[self._bends]
        # Sweeping on is of no use while the quadratic itself has further to move.
        enough = float(gradient @ step) / self._dispersions.max() + NO_GAIN
        for _ in range(MOST_SWEEPS if len(strengths) > 1 else 1):
            gain = sum(self._update(curve, strengths, covariance, mode) for curve in range(len(strengths)))
            if gain <= enough:
                break
            enough = max(enough, SMALL_GAIN * gain)
        self._set(self._strengths * np.exp(self._damped(np.log(strengths / self._strengths))))

    def _update(self, curve: int, strengths: np.ndarray, covariance: np.ndarray, mode: np.ndarray) -> float:
        """Give one curve its best strength, and change the posterior in place to match. It returns the gain."""
        own, unit, old = self._own[curve], self._units[curve], strengths[curve]
        # Along these axes the curve's coefficients are independent, with the others integrated out.
        variances, axes = np.linalg.eigh(covariance[own, own])
        variances, means = variances.clip(np.finfo(float).eps * variances[-1]), mode[own] @ axes
        information, scores = np.maximum(1 / variances - old, ROUNDING * old), means / variances
        relative, gain = _best(information / unit, scores**2 / (unit * self._dispersions[curve]), old / unit)
        strengths[curve] = new = relative * unit
        along, kept = covariance[:, own] @ axes, (information + old) / (information + new)
        mode -= along @ ((new - old) * kept * means)
        covariance -= along * ((new - old) * kept) @ along.T
        # Those differences cancel in the curve's own rows, where little may be kept.
        mode[own], covariance[:, own] = axes @ (kept * means), along * kept @ axes.T
        covariance[own] = covariance[:, own].T
        return gain

    def _damped(self, moves: np.ndarray) -> np.ndarray:
        self._rounds += 1
        if self._rounds > FREE_ROUNDS:
            self._reach = np.where(moves * self._moves < 0, np.abs(self._moves) / 2, 1.2 * self._reach)
        self._moves = moves.clip(-self._reach, self._reach)
        return self._moves

    def _set(self, strengths: np.ndarray) -> None:
        by_entry = self.prior.strengths.copy()
        by_entry[self._bends] = np.repeat(strengths, list(map(len, self.prior.bends)))
        self._strengths, self.prior = strengths, replace(self.prior, strengths=by_entry)


def _best(information: np.ndarray, squared_scores: np.ndarray, old: float) -> tuple[float, float]:
    """The strength for independent coefficients with this information and these scores, and its gain over the old."""

    def criterion(logs: np.ndarray) -> np.ndarray:
        """Minus twice the log marginal likelihood, against that of a straight line."""
        strengths = np.exp(logs)[:, None]
        return np.sum(np.log1p(information / strengths) - squared_scores / (information + strengths), axis=1)

    def slope(log: float) -> float:
        strength = np.exp(log)
        variances = 1 / (information + strength)
        return float(variances @ (strength * squared_scores * variances - information))

    values = criterion(GRID)
    at = int(values.argmin()) if values.min() < values[-1] - NO_GAIN else len(GRID) - 1
    best = GRID[at]
    if 0 < at < len(GRID) - 1 and slope(GRID[at - 1]) < 0 < slope(GRID[at + 1]):
        best = brentq(slope, GRID[at - 1], GRID[at + 1], xtol=NEAR)
    before, after = criterion(np.array([np.log(old), best]))
    return float(np.exp(best)), float(before - after) / 2
