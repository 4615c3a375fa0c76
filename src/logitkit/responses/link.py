"""From logits to probabilities. A link writes that once, in operations that NumPy, SQL and ONNX each supply.

Arrays have a first axis along logits or classes, and a second along rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

V = TypeVar("V")  # A vector of numbers for each row.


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
