"""One class's distinct scores with the weight at each: they add up over tables in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

EXACT_SCORES = 1_000_000  # Distinct scores kept exactly, shared among the classes: 24 MB.
FINEST_BIN = 2.0**-30  # Powers of two nest, so the bins do not depend on the order in which tables are added.


@dataclass(frozen=True, eq=False)
class Scores:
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


def expit(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))
