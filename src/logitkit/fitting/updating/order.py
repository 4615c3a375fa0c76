"""Whether the classes come in an order that an update cannot follow.

Earlier rows are known only by their curvature at the logits that they had then. They have next to none for a class that
had not come, so they cannot hold the fit back when it does. Sorted classes show in the counts alone. A partial order
does harm only if it moves the earlier rows' logits, which sorting by a column does not.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from logitkit.runtime.pickling import stored_as

# On real tables in many orders, the log loss was up to 10% above one fit's between these drifts, and up to 400% beyond.
DOUBTFUL_DRIFT, MOST_DRIFT = 0.3, 0.5
SPARE_LOSS = 100.0  # It is added to the null loss, since a fit to few rows moves far in any order.
ORDERED, SORTED = 0.25, 0.9  # Somers' D. A batch of one class and then an even mix have 2/3.
ENOUGH_ROWS = 25  # Fewer may be in order by chance, and later batches soon outweigh them.
SURGE, SURGE_ROWS = 10, 5  # A class is new if its share is so many times what it was, in at least so many rows.


@stored_as("order of classes")
class Order(NamedTuple):
    """The first two are sums over all rows so far, for each class. A first batch has the defaults."""

    lateness: np.ndarray | float = 0.0  # Pairs of its rows with others in which its row came later, less the rest.
    moves: np.ndarray | float = 0.0  # Of every row's log odds of the class, since the row's own batch.
    drift: float = 0.0  # The mean moves squared, times the null model's curvature, as a share of its loss.
    is_doubtful: bool = False  # The fit may be far from one to all the rows, until mixed batches mend it.
    is_lost: bool = False  # It is far from that, and the batches are not mending it.

    def after(self, earlier: np.ndarray, batch: np.ndarray, n_rows: int, move: np.ndarray) -> Order:
        """From the class totals of the earlier rows and of a batch, and the mean move of the earlier rows' logits."""
        in_rows = n_rows / (earlier.sum() + batch.sum())  # So that the scale of the weights does not matter.
        shares = (earlier + batch) * in_rows / n_rows
        variances = shares * (1 - shares)
        lateness = self.lateness + batch * earlier.sum() - earlier * batch.sum()
        moves = self.moves + earlier.sum() * (np.append(-move, move) if len(move) == 1 else move)
        drift = float(variances @ (moves * in_rows / n_rows) ** 2 / (entr(shares).sum() + SPARE_LOSS / n_rows))

        somers_d = 0.0
        if n_rows * variances.sum() / 2 >= ENOUGH_ROWS:
            somers_d = np.abs(lateness).sum() * (in_rows / n_rows) ** 2 / variances.sum()
        earlier, batch = earlier * in_rows, batch * in_rows
        is_adrift, has_new_classes = somers_d > ORDERED and drift > DOUBTFUL_DRIFT, _is_mostly_new(batch, earlier)
        is_sorted = somers_d > SORTED or (has_new_classes and _is_mostly_new(earlier, batch))
        is_worsening = is_adrift and self.is_doubtful and drift > max(self.drift, MOST_DRIFT)
        return Order(lateness, moves, drift, bool(is_adrift or has_new_classes), bool(is_sorted or is_worsening))


def _is_mostly_new(counts: np.ndarray, others: np.ndarray) -> bool:
    """Whether most of these rows are of classes that the others all but lack."""
    is_new = (counts >= SURGE_ROWS) & (counts * others.sum() > SURGE * others * counts.sum())
    return min(counts.sum(), others.sum()) >= ENOUGH_ROWS and counts[is_new].sum() > counts.sum() / 2
