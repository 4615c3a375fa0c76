"""How much of the incidental-parameter bias a correction leaves, and how much would spoil an interval."""

from __future__ import annotations

import numpy as np

from logitkit.responses.likelihood import Outcome
from logitkit.runtime.errors import InputError

# In simulated panels of 2 to 20 rows, a step of relative size s left a bias of up to about s²/2 or, past s = 1/6, 3·s³.
SECOND_ORDER, THIRD_ORDER = 0.5, 3.0
MOST_ERRORS = 0.5  # With a bias of half a standard error, a 95% interval still covers 92% of the time.
NEGLIGIBLE = 0.005  # A share of a coefficient, below what its second digit shows.
# A fitted probability's p·(1 − p) is about 0.16, so a slope of 1 per sd is 0.4·√n standard errors from 0.
USUAL_SPREAD = 0.4
UNNOTICED = 0.2  # In standard errors: a 95% interval then covers 94.5% of the time.


class BiasRemainsError(InputError):
    """A correction was not enough."""


def observations(codes: np.ndarray, n_levels: int, outcome: Outcome, sampling: bool) -> np.ndarray:
    """Of each level. With sampling weights it is their effective number (Kish 1965)."""
    totals = np.bincount(codes, outcome.weight if outcome.weight.size else None, n_levels).astype(float)
    if not sampling:
        return totals
    squares = outcome.weight**2 / (outcome.trials.clip(1) if outcome.trials.size else 1)
    return np.divide(totals**2, np.bincount(codes, squares, n_levels), out=totals, where=totals > 0)


def shortness(sizes: np.ndarray, n_observations: float, n_effects: int) -> float:
    """The mean square of a row's leverage on the effects, about: 1/T² for one factor whose levels have T rows.

    `sizes` has the observations of every level of every factor. Among unequal levels the short ones count for more.
    """
    return max(float(np.sum(1 / sizes[sizes > 0].clip(1))) / n_observations, (n_effects / n_observations) ** 2)


def dispersion(codes: np.ndarray, outcome: Outcome) -> float:
    """Of shares: their variance within groups, over that of outcomes of 0 and 1. The bias shrinks with it."""
    y, weight = outcome.y, outcome.weights()
    totals, events = np.bincount(codes, weight), np.bincount(codes, weight * y)
    means = np.divide(events, totals, out=np.zeros(len(totals)), where=totals > 0)
    return max(float(1 - weight @ (y * (1 - y)) / (events @ (1 - means))), 0.0)


def unnoticed(n_observations: float) -> float:
    """A bias that no interval would show, as a share of coefficients of the usual size."""
    return max(UNNOTICED / (USUAL_SPREAD * np.sqrt(n_observations)), NEGLIGIBLE / 2)


def shrinkage(coef: np.ndarray, step: np.ndarray, covariance: np.ndarray) -> float:
    """The step's length as a share of the coefficients'. Both are in standard errors, and the latter at least 1."""
    of_coef, of_step = (vector @ np.linalg.solve(covariance, vector) for vector in (coef, step))
    return float(np.sqrt(of_step / max(of_coef, 1.0)))


def after_step(shortness: float, shrinkage: float = 0.0) -> float:
    """As a share of the coefficients. The step's own `shrinkage` shows where strong effects leave few rows in doubt."""
    return max(SECOND_ORDER * max(shortness, shrinkage**2), THIRD_ORDER * shrinkage**3)
