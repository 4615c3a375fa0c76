"""What the rest of the package asks of a response: the outcome's classes, and their distribution given the logits.

A `Response` and its `Link` do not load Numba, so that a saved model scores without a compiler.

Arrays have a first axis along logits or classes, and a second along rows.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from logitkit.data.table import Label, Ranking
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.pickling import stored_as

# What some responses have and others lack.
ResponseFeature = Literal[
    "event", "baseline", "order", "offset", "trials", "firth", "lasso", "tuning", "bounds", "HC3", "device",
    "counts", "influence", "thresholds", "nominal", "proportional_odds", "hosmer_lemeshow",
    "evaluation", "resampling", "validation",
    "likelihood",  # The loss is the outcome's true distribution, and not only right in its mean.
    "measurements",  # Each distinct number of a target is a class, however many there are.
    "one_logit",  # A group's effect is one number, which is added to it.
    "sufficient_events",  # A set's number of events says all about its own risk.
]  # fmt: skip

# What every response has whose rows are each drawn from its classes.
OF_CLASSES: frozenset[ResponseFeature] = frozenset(
    {"likelihood", "hosmer_lemeshow", "evaluation", "resampling", "validation"}
)

MANY_CLASSES = 1000  # With more, no result is given class by class, except the probabilities.
V = TypeVar("V")  # A vector of numbers for each row.


@stored_as("classes")
@dataclass(frozen=True)
class Classes:
    labels: tuple[Label, ...]  # In their sorted or declared order; (0, 1) with trials or shares.
    baseline: int  # The position of the class that others are compared with: with two, the one that is not the event.
    totals: tuple[float, ...]  # Each one's rows or trials, weighted.

    @property
    def compared(self) -> tuple[Label, ...]:
        """All but the baseline."""
        return self.labels[: self.baseline] + self.labels[self.baseline + 1 :]

    @property
    def event(self) -> Label | None:
        return self.compared[0] if len(self.labels) == 2 else None

    @property
    def reported(self) -> Sequence[int]:
        """The positions of those whose probabilities are reported: the event's, or else all."""
        return range(len(self.labels)) if self.event is None else [1 - self.baseline]

    @property
    def event_last(self) -> Sequence[int]:
        """All their positions, in the order of a scored table's columns."""
        return range(len(self.labels)) if self.event is None else [self.baseline, 1 - self.baseline]


class Stated(NamedTuple):
    """What a target's categorical type says of its order."""

    ranking: Ranking = Ranking.NONE
    levels: Sequence[Label] = ()


@dataclass(frozen=True, eq=False)
class Gaps:
    """The part of a loss that keeps thresholds in order: −log(1 − e^(−gap)) for each row that lies between two.

    The last entries of its theta are their intercepts, each of which is minus its threshold.
    """

    totals: np.ndarray  # The weight of the rows in each gap.

    def at(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient. Thresholds that cross have an infinite loss."""
        gaps, gradient = self._of(theta), np.zeros(len(theta))
        if not (gaps > 0).all():
            return np.inf, gradient
        with np.errstate(over="ignore"):
            pushes = self.totals / np.expm1(gaps)  # Each gap pushes its two intercepts apart.
        intercepts = gradient[-len(gaps) - 1 :]
        intercepts[:-1] -= pushes
        intercepts[1:] += pushes
        return -float(self.totals @ np.log(-np.expm1(-gaps))), gradient

    def curvatures(self, theta: np.ndarray) -> np.ndarray:
        """By each gap."""
        return gap_curvatures(self.totals, self._of(theta))

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        steps = self._of(np.eye(len(theta)))
        return steps * self.curvatures(theta) @ steps.T

    def largest_move(self, theta: np.ndarray, step: np.ndarray) -> float:
        """A gap's curvature changes by at most coth(gap/2) times its move, relative."""
        return float(np.abs(self._of(step) / np.tanh(self._of(theta) / 2)).max(initial=0))

    def _of(self, theta: np.ndarray) -> np.ndarray:
        intercepts = theta[..., -len(self.totals) - 1 :]
        return intercepts[..., :-1] - intercepts[..., 1:]


class LogisticTerms(NamedTuple):
    """The loss of rows with one logit, as a sum of logistic losses and `Gaps`. Effects know no more of a response."""

    rows: np.ndarray | slice  # The row that each term comes from, in rising order.
    y: np.ndarray  # Its share of events.
    thresholds: np.ndarray = np.empty(0, np.intp)  # The one that is taken from its logit, if there are any.
    gaps: Gaps = Gaps(np.empty(0))


class Response(Protocol):
    """For one set of classes."""

    name: ClassVar[str]
    title: ClassVar[str]
    chosen_by: ClassVar[str]  # What gives a user this response, to end "An offset needs …".
    supports: ClassVar[frozenset[ResponseFeature]]
    most_classes: ClassVar[int]
    shares_slopes: ClassVar[bool] = False  # Its logits have some coefficients in common.
    instead: ClassVar[str] = ""  # What to do without those `OF_CLASSES` that it lacks.
    has_intercept: ClassVar[bool] = True  # If not, its ancillary parameters stand in for one.

    classes: Classes

    def __init__(self, classes: Classes) -> None:
        self.classes = classes

    @staticmethod
    def arranged(
        labels: Sequence[Label], stated: Stated, order: Sequence[Label] | None, target: str
    ) -> Sequence[Label]:
        """The classes in the model's order. `labels` are sorted, or as their type declares them."""
        return labels

    @property
    @abstractmethod
    def logits(self) -> tuple[Label, ...]:
        """What each row of coefficients raises the odds of."""

    @property
    def ancillary(self) -> tuple[str, ...]:
        """The names of the parameters that multiply no column."""
        return ()

    @abstractmethod
    def link(self, ancillary: np.ndarray) -> Link:
        """For impossible values it raises a `ValueError` that says how they should be: "in rising order"."""

    def logistic_terms(self, outcome: Outcome) -> LogisticTerms:
        """For a response that supports "one_logit"."""
        return LogisticTerms(slice(None), outcome.y)

    # Words for the summary and the diagnosis

    @abstractmethod
    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        """A heading, and what was modelled. `classes` are the labels with their counts."""

    def logit_heading(self, logit: Label) -> str:
        """Over the results of one among several logits."""
        return ""

    @abstractmethod
    def odds(self, target: str) -> str:
        """What the odds ratios are of."""

    @abstractmethod
    def effective_sample_size(self) -> tuple[str, float]:
        """What limits the number of terms, as the subject of a sentence, and its weight."""

    @abstractmethod
    def outcome_indicators(self, y: np.ndarray) -> np.ndarray:
        """Outcomes by rows: each row's share of each outcome. For "counts", the `logits`' own outcomes come first."""

    @abstractmethod
    def separation_reason(self, counts: np.ndarray) -> str | None:
        """Such as "no events", if a level with these counts of `outcome_indicators` has no finite estimate."""


def recentred(flat: np.ndarray, shift: np.ndarray, n_thresholds: int, n_logits: int = 1) -> np.ndarray:
    """Flat parameters, or several sets as columns, for the design less this shift.

    Thresholds take it up or, if there are none, each logit's intercept.
    """
    moved, size = flat.copy(), len(flat) - n_thresholds
    if n_thresholds:
        moved[size:] -= np.tensordot(shift, flat[:size].reshape(n_logits, len(shift), *flat.shape[1:]), (0, 1))
    else:
        moved[:: 1 + len(shift)] += np.tensordot(shift, flat.reshape(n_logits, -1, *flat.shape[1:])[:, 1:], (0, 1))
    return moved


def threshold_owners(n_logits: int, n_thresholds: int) -> np.ndarray:
    """Logits by thresholds: 1 where the two are set against each other. One logit has all, and several one each."""
    return np.ones((1, n_thresholds)) if n_logits == 1 else np.eye(n_logits, n_thresholds)


# From logits to probabilities. A link writes that once, in operations that NumPy, SQL and ONNX each supply.


class Operations(Protocol[V]):
    def insert(self, values: V, position: int, constant: float) -> V: ...

    def affine(self, values: V, factors: np.ndarray, shifts: np.ndarray) -> V:
        """values·factors + shifts. A vector of one value is repeated for each of them."""

    def product(self, left: V, right: V) -> V: ...

    def sigmoid(self, values: V) -> V: ...

    def softmax(self, values: V) -> V: ...

    def running_min(self, values: V, length: int) -> V: ...

    def spacing(self, high: V, low: V) -> V:
        """1 − e^(low − high), or 0 where `low` is the higher."""


class Slopes(NamedTuple):
    """The derivatives of one number for each row, such as the probability of a class."""

    by_logit: np.ndarray
    ancillary: tuple[int, ...] = ()  # The positions of the ancillary parameters that it depends on,
    by_ancillary: tuple[np.ndarray, ...] = ()  # and its derivative by each.


class Link(Protocol):
    @property
    def cuts(self) -> np.ndarray:
        """With one logit: the values at which it splits the classes in two with equal odds."""

    @property
    def by_cut(self) -> Link:
        """The same link with a logit of its own for each of the `cuts`."""

    def probabilities(self, logits: V, operations: Operations[V]) -> V:
        """Of each class."""

    def likeliest(self, logits: np.ndarray) -> np.ndarray:
        """The position of each row's likeliest class, the first if they tie. Its memory follows that of the logits."""

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Of each class against the rest. They stay exact where a probability rounds to 0 or 1."""

    def log_odds_slopes(self, logits: np.ndarray, own: int) -> Slopes:
        """Of the class at this position."""

    def slopes(self, probabilities: np.ndarray, classes: Sequence[int]) -> Iterator[Slopes]:
        """Of the probability of each of these. They are exactly 0 where they rest on a probability of 0."""

    def bends(self, probabilities: np.ndarray, classes: Sequence[int], moves: np.ndarray) -> Iterator[Slopes]:
        """The derivative of those slopes along `moves`, a change in each row's logits."""


class _Arrays:
    def insert(self, values: np.ndarray, position: int, constant: float) -> np.ndarray:
        return np.concatenate([values[:position], np.full((1, *values.shape[1:]), constant), values[position:]])

    def affine(self, values: np.ndarray, factors: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return values * factors[:, None] + shifts[:, None]

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left * right

    def sigmoid(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-values))

    def softmax(self, values: np.ndarray) -> np.ndarray:
        odds = np.exp(values - values.max(axis=0))
        odds /= reduce(np.add, odds)  # `sum` would add a lone row's terms in another order.
        return odds

    def running_min(self, values: np.ndarray, length: int) -> np.ndarray:
        return np.minimum.accumulate(values)

    def spacing(self, high: np.ndarray, low: np.ndarray) -> np.ndarray:
        return -np.expm1(np.minimum(low - high, 0)) + 0.0  # Adding 0 turns −0 into 0.


ARRAYS: Operations[np.ndarray] = _Arrays()


def gap_curvatures(weights: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Of −weight·log(1 − e^(−gap)). A gap that has closed has none."""
    with np.errstate(over="ignore"):
        return np.divide(weights, (2 * np.sinh(gaps / 2)) ** 2, out=np.zeros(np.shape(weights)), where=gaps > 0)
