"""What the rest of the package asks of a likelihood.

Arrays over rows have shape (logits, rows): one logit for two classes, one for each class otherwise.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

ABSENT = np.empty(0)  # Stands in a kernel's call for weights or offsets not given; None would compile it twice.


class Outcome(NamedTuple):
    """All that is known of some rows besides their columns, as contiguous float64."""

    y: np.ndarray  # The class's index or, with two classes, the share of trials that were events.
    weight: np.ndarray = ABSENT
    offset: np.ndarray = ABSENT  # Added to the logit; two classes only.
    trials: np.ndarray = ABSENT  # Already a factor of the weight. Sandwich errors tell them from repeats.
    shares: np.ndarray = ABSENT  # Rows by classes, for soft labels of three or more. y is then each row's largest.

    def take(self, rows: np.ndarray | slice) -> Outcome:
        return Outcome(*(array[rows] if array.size else array for array in self))

    def weights(self) -> np.ndarray:
        """The weights, written out even if they are all 1."""
        return self.weight if self.weight.size else np.ones(len(self.y))

    @property
    def shift(self) -> np.ndarray | float:
        """What to add to the logits: the offset, or 0."""
        return self.offset if self.offset.size else 0.0


class Curvature(Protocol):
    """Each row's weighted second derivatives of the loss by its logits."""

    @property
    def diagonal(self) -> np.ndarray:
        """By each logit and itself: logits by rows."""

    def entry(self, a: int, b: int) -> np.ndarray:
        """By logits a and b, for each row."""

    def trace(self) -> np.ndarray:
        """Summed over a = b, for each row."""

    def total(self) -> np.ndarray:
        """Summed over rows: logits by logits."""

    def times(self, moves: np.ndarray) -> tuple[np.ndarray, float]:
        """To first order, how the residuals change if the logits move so.

        The number is a bound on the relative change of any probability that is not 0, in a row that has weight.
        """


class Likelihood(Protocol):
    """A loss for each row that is convex in the row's logits."""

    @property
    def n_logits(self) -> int: ...

    @property
    def symmetric(self) -> bool:
        """Whether adding one number to all of a row's logits changes nothing."""

    def residuals(self, logits: np.ndarray, outcome: Outcome) -> tuple[float, np.ndarray]:
        """The summed loss, and its derivative by each logit."""

    def curvature(self, logits: np.ndarray, outcome: Outcome) -> Curvature: ...

    def masses(self, logits: np.ndarray, outcome: Outcome) -> np.ndarray:
        """Classes by rows: each probability times its row's weight."""

    def class_totals(self, outcome: Outcome) -> np.ndarray:
        """The weight of each class."""

    def null_logits(self, class_totals: np.ndarray) -> np.ndarray:
        """The best logits that are the same for every row."""
