"""Whether probabilities mean what they say: Cox's (1958) slope and intercept, and the curve."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from logitkit.results.evaluation.ranking import Z_95, Scores, expit

GROUPS = 10
MAX_STEPS = 100
ROUNDING_STEP = 1e-11  # A Newton step this short, on columns of unit spread, leaves only rounding.
LONGEST_NEWTON_STEP = 4.0  # Or the distance already gone. Far from the optimum the curvature says little.


class Calibration(NamedTuple):
    """For groups of about equal weight in order of score: the mean probability and the class's share."""

    predicted: np.ndarray
    observed: np.ndarray
    weight: np.ndarray


def calibration_curve(scores: Scores) -> Calibration:
    weight, group = scores.weights[:2].sum(axis=0), score_groups(scores)
    sums = np.array([np.bincount(group, x) for x in (weight * expit(scores.logits), scores.weights[1], weight)])
    predicted, observed, total = sums[:, sums[2] > 0]
    return Calibration(predicted / total, observed / total, total)


def calibration_limits(scores: Scores, half_widths: np.ndarray | float = 0.0) -> np.ndarray:
    """Lower and upper for each observed share of the curve: Wilson's at 95%, on Kish's effective number of rows.

    Under a design, the `half_widths` of the shares' own intervals can lower that number (Korn and Graubard 1998).
    """
    _, share, weight = calibration_curve(scores)
    parts, spread = np.bincount(score_groups(scores), scores.weights[-2:].sum(axis=0)), share * (1 - share)
    by_design = np.divide(np.square(half_widths), spread, out=np.zeros(len(share)), where=spread > 0)
    pull = np.maximum(Z_95**2 * parts[parts > 0] / weight**2, by_design)
    reach = np.sqrt(pull * spread + pull**2 / 4)
    return ((share + pull / 2 + np.outer([-1, 1], reach)) / (1 + pull)).clip(0, 1)


def score_groups(scores: Scores) -> np.ndarray:
    """For each score, its group on the curve. Some groups may be empty."""
    weight = scores.weights[:2].sum(axis=0)
    return np.minimum((weight.cumsum() - weight / 2) / weight.sum() * GROUPS, GROUPS - 1).astype(int)


def calibration_slope(scores: Scores) -> float:
    """Of the outcome on the logit: 1 is right, and less is overconfident. NaN unless the classes overlap."""
    others, own = (scores.logits[side > 0] for side in scores.weights[:2])
    if not (len(others) and len(own) and own[0] < others[-1] and others[0] < own[-1]):
        return math.nan
    mean, spread = scores.logits.mean(), scores.logits.std()
    columns = np.array([np.ones(len(scores.logits)), (scores.logits - mean) / spread])
    return float(_fit(columns, 0.0, scores, np.array([mean, spread]))[1] / spread)


def calibration_intercept(scores: Scores) -> float:
    """What to add to every logit so that the mean probability is the class's share."""
    if not scores.weights[:2].any(axis=1).all():
        return math.nan
    return float(_fit(np.ones((1, len(scores.logits))), scores.logits, scores, np.zeros(1))[0])


def _fit(columns: np.ndarray, offset: np.ndarray | float, scores: Scores, calibrated: np.ndarray) -> np.ndarray:
    """Damped Newton. NaN if it does not settle.

    It is in NumPy alone, since the solvers would load Numba and SciPy to judge a saved model, which takes 0.4 s.
    """
    others, own = scores.weights[:2] / scores.weights[:2].sum()

    def loss_at(coef: np.ndarray) -> float:
        logits = coef @ columns + offset
        return (others + own) @ np.log1p(np.exp(-abs(logits))) + np.where(logits > 0, others, -own) @ logits

    coef = calibrated if (loss := loss_at(calibrated)) < math.log(2) else 0 * calibrated
    loss = loss if coef is calibrated else loss_at(coef)
    for _ in range(MAX_STEPS):
        logits = coef @ columns + offset
        p, q = expit(logits), expit(-logits)
        hessian = (columns * ((others + own) * p * q)) @ columns.T + 1e-100 * np.eye(len(coef))
        step = np.linalg.lstsq(hessian, columns @ (own * q - others * p))[0]
        if abs(step).max() <= ROUNDING_STEP * (1 + abs(coef).max()):
            return coef + step
        step *= min(1.0, max(LONGEST_NEWTON_STEP, abs(coef).max()) / abs(step).max())
        while (lower := loss_at(coef + step)) > loss * (1 + 1e-12):
            step /= 2
        coef, loss = coef + step, lower
    return coef * np.nan
