"""One class's scores: how well they rank the rows, and whether their probabilities mean what they say."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Z_95 = 1.959963984540054
ROC_POINTS = 500  # More than a plot can show.
EXACT_SCORES = 1_000_000  # Distinct scores kept exactly, shared among the classes: 24 MB.
FINEST_BIN = 2.0**-30  # Powers of two nest, so the bins do not depend on the order in which tables are added.
GROUPS = 10
MAX_STEPS = 100
ROUNDING_STEP = 1e-11  # A Newton step this short, on columns of unit spread, leaves only rounding.
LONGEST_NEWTON_STEP = 4.0  # Or the distance already gone. Far from the optimum the curvature says little.


@dataclass(frozen=True, eq=False)
class ClassScores:
    """One class's distinct scores with the weight at each. They add up over tables in bounded memory."""

    logits: np.ndarray  # Of the class against the rest. Distinct and rising.
    # By logit. Row 0 weighs the other classes and row 1 this one. Sampling weights add their squares as rows
    # 2 and 3, so the last two rows are always each weight's part in a variance.
    weights: np.ndarray
    limit: int
    bin_width: float = 0.0  # Above 0 once there were more than `limit` scores.

    @staticmethod
    def of(logits: np.ndarray, weights: np.ndarray, limit: int, bin_width: float = 0.0) -> ClassScores:
        order = np.argsort(logits, kind="stable")  # Linear in time where two sorted runs are joined.
        logits, weights = logits[order], weights[:, order]
        while True:
            if bin_width:
                logits = (np.floor(logits / bin_width) + 0.5) * bin_width
            starts = np.flatnonzero(np.diff(logits, prepend=-np.inf))
            if len(starts) < len(logits):
                logits, weights = logits[starts], np.add.reduceat(weights, starts, axis=1)
            if len(logits) <= limit:
                return ClassScores(logits, weights, limit, bin_width)
            bin_width = max(2 * bin_width, FINEST_BIN)

    def places(self, logits: np.ndarray) -> np.ndarray:
        """Of logits that were counted, among the scores."""
        return np.searchsorted(self.logits + self.bin_width / 2, logits, "right" if self.bin_width else "left")

    def __add__(self, other: ClassScores) -> ClassScores:
        logits, weights = np.append(self.logits, other.logits), np.hstack([self.weights, other.weights])
        return ClassScores.of(logits, weights, self.limit, max(self.bin_width, other.bin_width))


class Roc(NamedTuple):
    """The rates when the class is predicted from each threshold up. They rise from 0 to 1."""

    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray
    threshold: np.ndarray


def auc_with_interval(scores: ClassScores) -> tuple[float, tuple[float, float]]:
    """Ties count half. The 95% interval is that of DeLong, DeLong and Clarke-Pearson (1988)."""
    totals = scores.weights[:2].sum(axis=1, keepdims=True)
    if not totals.all():
        return math.nan, (math.nan, math.nan)
    in_order = placements(scores)
    auc = min(float(scores.weights[1] / totals[1] @ in_order[1]), 1.0)
    parts = scores.weights[-2:] / totals / totals
    one_in_n = parts.sum(axis=1)  # For plain rows or repeat counts, exactly 1/n.
    if (one_in_n > 1 - 1e-12).any():
        return auc, (math.nan, math.nan)
    margin = Z_95 * math.sqrt(((parts * (in_order - auc) ** 2).sum(axis=1) / (1 - one_in_n)).sum())
    return auc, (max(auc - margin, 0.0), min(auc + margin, 1.0))


def placements(scores: ClassScores) -> np.ndarray:
    """By score, the share of its pairs that a row has in order: for one of the other classes, and for one of this."""
    shares = scores.weights[:2] / scores.weights[:2].sum(axis=1, keepdims=True)
    below = shares.cumsum(axis=1) - shares / 2
    return np.array([1 - below[1], below[0]])


def concordance(logits: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """Harrell's C: of the pairs from different ordered classes, the share that the logits put in order.

    Two classes part at the highest binary digit in which their positions differ. So each digit gives a set of
    two-class problems, one for each value of the digits above it, and each pair is in exactly one of them.
    """
    ranks = np.unique(logits, return_inverse=True)[1]
    in_order, pairs, n_ranks = 0.0, 0.0, int(ranks.max()) + 1
    for digit in range(int(classes.max()).bit_length()):
        keys, cell = np.unique((classes >> (digit + 1)) * n_ranks + ranks, return_inverse=True)
        is_higher, problem = (classes >> digit) & 1, keys // n_ranks
        lower, higher = (np.bincount(cell, weights * side) for side in (1 - is_higher, is_higher))
        totals = np.bincount(problem, lower)
        below = lower.cumsum() - lower / 2 - (totals.cumsum() - totals)[problem]
        in_order, pairs = in_order + higher @ below, pairs + higher @ totals[problem]
    return float(in_order / pairs) if pairs else math.nan


def kolmogorov_smirnov(scores: ClassScores) -> float:
    """The largest distance between the distributions of the class's scores and the others'."""
    counts = _from_the_top(scores)
    return float(np.abs(np.subtract(*(counts / counts[:, -1:]))).max()) if counts[:, -1].all() else math.nan


def average_precision(scores: ClassScores) -> float:
    """The precision at each score, weighted by the recall that it adds."""
    false, true = _from_the_top(scores)[:, 1:]
    if not (false[-1] and true[-1]):
        return math.nan
    return float(scores.weights[1, ::-1] @ (true / (true + false)) / true[-1])


def roc_curve(scores: ClassScores) -> Roc | None:
    """Every point or, where there are many, some at even distances along the curve."""
    counts = _from_the_top(scores)
    if not counts[:, -1].all():
        return None
    curve = np.vstack([counts / counts[:, -1:], _thresholds(scores)])
    if curve.shape[1] > ROC_POINTS:
        reached = np.searchsorted(curve[0] + curve[1], np.linspace(0, 2, ROC_POINTS // 2)[1:])
        curve = curve[:, np.unique([0, *(reached - 1), *reached])]  # Both ends of a long step.
    return Roc(*curve)


def cheapest_threshold(scores: ClassScores, costs: tuple[float, float]) -> tuple[float, float]:
    """The threshold of least cost, and that cost per row."""
    false, true = _from_the_top(scores)
    cost = (costs[0] * false + costs[1] * (true[-1] - true)) / (false[-1] + true[-1])
    thresholds = _thresholds(scores)
    # No threshold can part two logits whose probabilities round to the same number.
    cost[:-1][thresholds[:-1] <= expit(scores.logits[::-1])] = np.inf
    best = cost.argmin()
    return float(thresholds[best]), float(cost[best])


def _from_the_top(scores: ClassScores) -> np.ndarray:
    """False and true positives when none, one, two and so on of the highest scores are predicted."""
    return np.pad(scores.weights[:2, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))


def _thresholds(scores: ClassScores) -> np.ndarray:
    """For each of those cuts, a probability midway between its two sides."""
    falling = np.append(1.0, expit(scores.logits[::-1]))
    return np.append((falling[:-1] + falling[1:]) / 2, 0.0)


def expit(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


# Whether probabilities mean what they say: Cox's (1958) slope and intercept, and the curve.


class Calibration(NamedTuple):
    """For groups of about equal weight in order of score: the mean probability and the class's share."""

    predicted: np.ndarray
    observed: np.ndarray
    weight: np.ndarray


def calibration_curve(scores: ClassScores) -> Calibration:
    weight, group = scores.weights[:2].sum(axis=0), score_groups(scores)
    sums = np.array([np.bincount(group, x) for x in (weight * expit(scores.logits), scores.weights[1], weight)])
    predicted, observed, total = sums[:, sums[2] > 0]
    return Calibration(predicted / total, observed / total, total)


def calibration_limits(scores: ClassScores, half_widths: np.ndarray | float = 0.0) -> np.ndarray:
    """Lower and upper for each observed share of the curve: Wilson's at 95%, on Kish's effective number of rows.

    Under a design, the `half_widths` of the shares' own intervals can lower that number (Korn and Graubard 1998).
    """
    _, share, weight = calibration_curve(scores)
    parts, spread = np.bincount(score_groups(scores), scores.weights[-2:].sum(axis=0)), share * (1 - share)
    by_design = np.square(half_widths) / np.where(spread > 0, spread, np.inf)  # NaN if the design gives no interval.
    pull = np.maximum(Z_95**2 * parts[parts > 0] / weight**2, by_design)
    reach = np.sqrt(pull * spread + pull**2 / 4)
    return ((share + pull / 2 + np.outer([-1, 1], reach)) / (1 + pull)).clip(0, 1)


def score_groups(scores: ClassScores) -> np.ndarray:
    """For each score, its group on the curve. Some groups may be empty."""
    weight = scores.weights[:2].sum(axis=0)
    return np.minimum((weight.cumsum() - weight / 2) / weight.sum() * GROUPS, GROUPS - 1).astype(int)


def calibration_slope(scores: ClassScores) -> float:
    """Of the outcome on the logit: 1 is right, and less is overconfident. NaN unless the classes overlap."""
    others, own = (scores.logits[side > 0] for side in scores.weights[:2])
    if not (len(others) and len(own) and own[0] < others[-1] and others[0] < own[-1]):
        return math.nan
    mean, spread = scores.logits.mean(), scores.logits.std()
    columns = np.array([np.ones(len(scores.logits)), (scores.logits - mean) / spread])
    return float(_fit(columns, 0.0, scores, np.array([mean, spread]))[1] / spread)


def calibration_intercept(scores: ClassScores) -> float:
    """What to add to every logit so that the mean probability is the class's share."""
    if not scores.weights[:2].any(axis=1).all():
        return math.nan
    return float(_fit(np.ones((1, len(scores.logits))), scores.logits, scores, np.zeros(1))[0])


def _fit(columns: np.ndarray, offset: np.ndarray | float, scores: ClassScores, calibrated: np.ndarray) -> np.ndarray:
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
