"""What the rest of the package asks of a response: the outcome's classes, and their distribution given the logits.

A `Response` and its `Link` do not load Numba, so that a saved model scores without a compiler.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from logitkit.data.table import Label, Ranking
from logitkit.responses.link import Link
from logitkit.runtime.pickling import stored_as

# What some responses have and others lack.
ResponseFeature = Literal[
    "event", "baseline", "order", "offset", "trials", "firth", "lasso", "tuning", "bounds", "HC3", "device",
    "counts", "influence", "thresholds", "proportional_odds", "hosmer_lemeshow",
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


class Response(Protocol):
    """For one set of classes."""

    name: ClassVar[str]
    title: ClassVar[str]
    chosen_by: ClassVar[str]  # What gives a user this response, to end "An offset needs …".
    supports: ClassVar[frozenset[ResponseFeature]]
    most_classes: ClassVar[int]
    has_intercept: ClassVar[bool] = True  # If not, its ancillary parameters stand in for one.
    ancillary_heading: ClassVar[str] = ""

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

    # Words for the summary and the diagnosis

    @abstractmethod
    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        """A heading, and what was modelled. `classes` are the labels with their counts."""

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
