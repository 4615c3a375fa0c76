"""The cumulative links. With F the sigmoid, a class between thresholds a < b has the probability

    F(b − z) − F(a − z) = F(b − z) · F(z − a) · (1 − e^(a − b)).

The product keeps its digits where the difference would cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.responses.response import ARRAYS, Operations, Slopes, V

BEYOND = 1e300  # The margin against a threshold that a class lacks. Infinity would turn 0·margin into NaN.
FEW_CLASSES = 16  # Up to here, trying every class is quicker than sorting the rows.


@dataclass(frozen=True, eq=False)
class Cumulative:
    thresholds: np.ndarray

    def __post_init__(self) -> None:
        if not (np.diff(self.thresholds) > 0).all():
            raise ValueError("in rising order")

    @property
    def cuts(self) -> np.ndarray:
        return self.thresholds

    @property
    def by_cut(self) -> ByThreshold:
        return ByThreshold(self.thresholds)

    def probabilities(self, logits: V, operations: Operations[V]) -> V:
        ones, widths = np.ones(len(self.thresholds)), self._widths
        below = operations.insert(operations.sigmoid(operations.affine(logits, -ones, self.thresholds)), len(ones), 1.0)
        above = operations.insert(operations.sigmoid(operations.affine(logits, ones, -self.thresholds)), 0, 1.0)
        return operations.affine(operations.product(below, above), widths, 0 * widths)

    def likeliest(self, logits: np.ndarray) -> np.ndarray:
        if len(self._widths) <= FEW_CLASSES:
            return self.probabilities(logits, ARRAYS).argmax(axis=0)
        order, found = logits[0].argsort(), np.empty(logits.shape[1], np.intp)
        rising, edges, log_widths = logits[0, order], self._edges, np.log(self._widths)

        def log_probability(rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
            z = rising[rows]
            return _log_sigmoid(edges[classes + 1] - z) + _log_sigmoid(z - edges[classes]) + log_widths[classes]

        # The odds of a higher class against a lower one rise with the logit, and so the likeliest class does.
        found[order] = monotone_argmax(log_probability, len(rising), len(log_widths))
        return found

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        own, rest = self._logs(logits, np.arange(len(self._widths)))
        return own - rest

    def log_odds_slopes(self, logits: np.ndarray, own: int) -> Slopes:
        """Those of the probability, over p·(1 − p)."""
        spread = np.sum(self._logs(logits, np.array([own])), axis=0)[0]
        margins = [self.thresholds[cut] - logits[0] for cut in self._cuts(own)]
        return self._signed(own, [np.exp(_log_sigmoid(m) + _log_sigmoid(-m) - spread) for m in margins])

    def slopes(self, probabilities: np.ndarray, classes: Sequence[int]) -> Iterator[Slopes]:
        below, above = _sides(probabilities)
        for own in classes:
            yield self._signed(own, [below[cut] * above[cut] for cut in self._cuts(own)])

    def bends(self, probabilities: np.ndarray, classes: Sequence[int], moves: np.ndarray) -> Iterator[Slopes]:
        below, above = _sides(probabilities)
        for own in classes:
            yield self._signed(own, [below[j] * above[j] * (below[j] - above[j]) * moves[0] for j in self._cuts(own)])

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.concatenate([[-np.inf], self.thresholds, [np.inf]])

    @cached_property
    def _widths(self) -> np.ndarray:
        """1 − e^(a − b) for each class."""
        return -np.expm1(-np.diff(self._edges))

    def _logs(self, logits: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log p and log(1 − p) of these classes."""
        lower, upper = self._edges[classes, None] - logits, self._edges[classes + 1, None] - logits
        return _logs(lower, upper, self._widths[classes, None])

    def _cuts(self, own: int) -> tuple[int, ...]:
        """The thresholds that bound a class."""
        return tuple(cut for cut in (own - 1, own) if 0 <= cut < len(self.thresholds))

    def _signed(self, own: int, densities: list[np.ndarray]) -> Slopes:
        """A class grows with its upper threshold and shrinks with its lower. The logit acts against both."""
        cuts = self._cuts(own)
        by_cut = tuple(density if cut == own else -density for cut, density in zip(cuts, densities, strict=True))
        return Slopes(-np.sum(by_cut, axis=0)[None], cuts, by_cut)


@dataclass(frozen=True, eq=False)
class ByThreshold:
    """With a logit for each threshold, their curves can cross.

    Past a crossing the lower threshold's curve stands for both, so the class between them has a probability of 0.
    """

    cuts: np.ndarray

    @property
    def by_cut(self) -> ByThreshold:
        return self

    def probabilities(self, logits: V, operations: Operations[V]) -> V:
        count, ones = len(self.cuts), np.ones(len(self.cuts))
        margins = operations.running_min(operations.affine(logits, ones, -self.cuts), count)
        above = operations.insert(operations.sigmoid(margins), 0, 1.0)
        below = operations.insert(operations.sigmoid(operations.affine(margins, -ones, 0 * ones)), count, 1.0)
        widths = operations.spacing(operations.insert(margins, 0, BEYOND), operations.insert(margins, count, -BEYOND))
        return operations.product(operations.product(above, below), widths)

    def likeliest(self, logits: np.ndarray) -> np.ndarray:
        return self.probabilities(logits, ARRAYS).argmax(axis=0)

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        own, rest = self._logs(self._margins(logits))
        return own - rest

    def log_odds_slopes(self, logits: np.ndarray, own: int) -> Slopes:
        """Those of the probability, over p·(1 − p)."""
        margins = self._margins(logits)
        (log_p, log_rest), edges = self._logs(margins), margins[own : own + 2]
        spread = np.where(possible := log_p > -np.inf, log_p + log_rest, np.inf)[own]
        return self._signed(own, np.exp(_log_sigmoid(edges) + _log_sigmoid(-edges) - spread), possible)

    def slopes(self, probabilities: np.ndarray, classes: Sequence[int]) -> Iterator[Slopes]:
        densities = np.pad(np.multiply(*_sides(probabilities)), [(1, 1), (0, 0)])
        return (self._signed(own, densities[own : own + 2], probabilities > 0) for own in classes)

    def bends(self, probabilities: np.ndarray, classes: Sequence[int], moves: np.ndarray) -> Iterator[Slopes]:
        (below, above), possible = _sides(probabilities), probabilities > 0
        moves = np.take_along_axis(moves, _standing(possible), axis=0)
        bends = np.pad(below * above * (below - above) * moves, [(1, 1), (0, 0)])
        return (self._signed(own, bends[own : own + 2], possible) for own in classes)

    def _margins(self, logits: np.ndarray) -> np.ndarray:
        """The log odds of lying above each edge of a class."""
        margins = np.minimum.accumulate(logits - self.cuts[:, None])
        return np.pad(margins, [(1, 1), (0, 0)], constant_values=[(np.inf, -np.inf), (0, 0)])

    def _logs(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(divide="ignore"):
            return _logs(-margins[:-1], -margins[1:], ARRAYS.spacing(margins[:-1], margins[1:]))

    def _signed(self, own: int, densities: np.ndarray, possible: np.ndarray) -> Slopes:
        """A class grows with the logit at its lower edge, and shrinks with that at its upper."""
        by_logit, standing = np.zeros((len(self.cuts), densities.shape[1])), _standing(possible)
        for cut, signed in zip((own - 1, own), (densities[0], -densities[1]), strict=True):
            if 0 <= cut < len(self.cuts):
                by_logit[standing[cut], np.arange(len(signed))] += signed
        return Slopes(by_logit, tuple(range(len(self.cuts))), tuple(-by_logit))


def _standing(possible: np.ndarray) -> np.ndarray:
    """For each threshold and row, the threshold whose curve stands for it: that above the last possible class."""
    return np.maximum.accumulate(np.arange(len(possible) - 1)[:, None] * possible[:-1])


def _logs(lower: np.ndarray, upper: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p and log(1 − p) of classes whose edges lie so far above the logit."""
    own = _log_sigmoid(upper) + _log_sigmoid(-lower) + np.log(widths)
    return own, np.logaddexp(_log_sigmoid(lower), _log_sigmoid(-upper))


def _sides(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability below each threshold, and above it."""
    return probabilities[:-1].cumsum(axis=0), probabilities[:0:-1].cumsum(axis=0)[::-1]


def _log_sigmoid(x: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -x)


# The largest entry in each row of a matrix that is too large to write out.


def monotone_argmax(entries: Callable[[np.ndarray, np.ndarray], np.ndarray], n_rows: int, width: int) -> np.ndarray:
    """Each row's first largest entry, where its column never moves left from one row to the next.

    `entries(rows, columns)` gives those at pairs of positions. The answers for two rows bound those between them, so
    each round settles the rows halfway between the settled ones, and reads at most `n_rows + width` entries.
    """
    best = np.zeros(n_rows + 2, np.intp)  # With a row before the first and one after the last, as bounds.
    best[-1] = width - 1
    for power in reversed(range(n_rows.bit_length())):
        gap = 2**power
        rows = np.arange(gap, n_rows + 1, 2 * gap)
        low, high = best[rows - gap], best[np.minimum(rows + gap, n_rows + 1)]
        counts = high - low + 1
        starts, owner = counts.cumsum() - counts, np.repeat(np.arange(len(rows)), counts)
        columns = low[owner] + np.arange(len(owner)) - starts[owner]
        values = entries(rows[owner] - 1, columns)
        is_largest = values == np.maximum.reduceat(values, starts)[owner]
        best[rows] = np.minimum.reduceat(np.where(is_largest, columns, width), starts)
    return best[1:-1]
