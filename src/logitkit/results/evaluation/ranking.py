"""How well scores order the rows: AUC, KS, average precision, the ROC curve and the cheapest threshold."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Z_95 = 1.959963984540054
ROC_POINTS = 500  # More than a plot can show.
EXACT_SCORES = 1_000_000  # Distinct scores kept exactly, shared among the classes: 24 MB.
FINEST_BIN = 2.0**-30  # Powers of two nest, so the bins do not depend on the order in which tables are added.


@dataclass(frozen=True, eq=False)
class Scores:
    """One class's distinct scores with the weight at each. They add up over tables in bounded memory."""

    logits: np.ndarray  # Of the class against the rest. Distinct and rising.
    # By logit. Row 0 weighs the other classes and row 1 this one. Sampling weights add their squares as rows
    # 2 and 3, so the last two rows are always each weight's part in a variance.
    weights: np.ndarray
    limit: int
    bin_width: float = 0.0  # Above 0 once there were more than `limit` scores.

    @staticmethod
    def of(logits: np.ndarray, weights: np.ndarray, limit: int, bin_width: float = 0.0) -> Scores:
        order = np.argsort(logits, kind="stable")  # Linear in time where two sorted runs are joined.
        logits, weights = logits[order], weights[:, order]
        while True:
            if bin_width:
                logits = (np.floor(logits / bin_width) + 0.5) * bin_width
            starts = np.flatnonzero(np.diff(logits, prepend=-np.inf))
            if len(starts) < len(logits):
                logits, weights = logits[starts], np.add.reduceat(weights, starts, axis=1)
            if len(logits) <= limit:
                return Scores(logits, weights, limit, bin_width)
            bin_width = max(2 * bin_width, FINEST_BIN)

    def places(self, logits: np.ndarray) -> np.ndarray:
        """Of logits that were counted, among the scores."""
        return np.searchsorted(self.logits + self.bin_width / 2, logits, "right" if self.bin_width else "left")

    def __add__(self, other: Scores) -> Scores:
        logits, weights = np.append(self.logits, other.logits), np.hstack([self.weights, other.weights])
        return Scores.of(logits, weights, self.limit, max(self.bin_width, other.bin_width))


class Roc(NamedTuple):
    """The rates when the class is predicted from each threshold up. They rise from 0 to 1."""

    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray
    threshold: np.ndarray


def auc_with_interval(scores: Scores) -> tuple[float, tuple[float, float]]:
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


def placements(scores: Scores) -> np.ndarray:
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


def kolmogorov_smirnov(scores: Scores) -> float:
    """The largest distance between the distributions of the class's scores and the others'."""
    counts = _from_the_top(scores)
    return float(np.abs(np.subtract(*(counts / counts[:, -1:]))).max()) if counts[:, -1].all() else math.nan


def average_precision(scores: Scores) -> float:
    """The precision at each score, weighted by the recall that it adds."""
    false, true = _from_the_top(scores)[:, 1:]
    if not (false[-1] and true[-1]):
        return math.nan
    return float(scores.weights[1, ::-1] @ (true / (true + false)) / true[-1])


def roc_curve(scores: Scores) -> Roc | None:
    """Every point or, where there are many, some at even distances along the curve."""
    counts = _from_the_top(scores)
    if not counts[:, -1].all():
        return None
    curve = np.vstack([counts / counts[:, -1:], _thresholds(scores)])
    if curve.shape[1] > ROC_POINTS:
        reached = np.searchsorted(curve[0] + curve[1], np.linspace(0, 2, ROC_POINTS // 2)[1:])
        curve = curve[:, np.unique([0, *(reached - 1), *reached])]  # Both ends of a long step.
    return Roc(*curve)


def cheapest_threshold(scores: Scores, costs: tuple[float, float]) -> tuple[float, float]:
    """The threshold of least cost, and that cost per row."""
    false, true = _from_the_top(scores)
    cost = (costs[0] * false + costs[1] * (true[-1] - true)) / (false[-1] + true[-1])
    thresholds = _thresholds(scores)
    # No threshold can part two logits whose probabilities round to the same number.
    cost[:-1][thresholds[:-1] <= expit(scores.logits[::-1])] = np.inf
    best = cost.argmin()
    return float(thresholds[best]), float(cost[best])


def _from_the_top(scores: Scores) -> np.ndarray:
    """False and true positives when none, one, two and so on of the highest scores are predicted."""
    return np.pad(scores.weights[:2, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))


def _thresholds(scores: Scores) -> np.ndarray:
    """For each of those cuts, a probability midway between its two sides."""
    falling = np.append(1.0, expit(scores.logits[::-1]))
    return np.append((falling[:-1] + falling[1:]) / 2, 0.0)


def expit(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))
