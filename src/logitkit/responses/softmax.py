"""The responses with a logit for each class but one: binary, fractional and multinomial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from logitkit.data.table import Label
from logitkit.responses.response import (
    ARRAYS,
    MANY_CLASSES,
    OF_CLASSES,
    Operations,
    Response,
    ResponseFeature,
    Slopes,
    V,
)
from logitkit.runtime.errors import abridged, listed, significant

_OF_SOFTMAX: frozenset[ResponseFeature] = frozenset({"lasso", "tuning", "HC3", "device", "influence"})
_OF_ONE_LOGIT: frozenset[ResponseFeature] = _OF_SOFTMAX | {"offset", "bounds", "one_logit"}


class _SoftmaxResponse(Response):
    most_classes = MANY_CLASSES

    @property
    def logits(self) -> tuple[Label, ...]:
        return self.classes.compared

    def link(self, ancillary: np.ndarray) -> Softmax:
        return Softmax(self.classes.baseline)

    def effective_sample_size(self) -> tuple[str, float]:
        fewest, label = min(zip(self.classes.totals, self.classes.labels, strict=True), key=lambda pair: pair[0])
        return f'The rarest class, "{label}",', fewest


class BinaryResponse(_SoftmaxResponse):
    name, title, chosen_by = "binary", "logistic regression", "a target with two labels"
    supports: ClassVar[frozenset[ResponseFeature]] = (
        _OF_ONE_LOGIT | OF_CLASSES | {"event", "baseline", "trials", "firth", "counts", "sufficient_events"}
    )

    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        return "Event", f"{target} = {classes[1 - self.classes.baseline]}, against {classes[self.classes.baseline]}"

    def odds(self, target: str) -> str:
        return f"Odds of {target} = {self.classes.event}"

    def outcome_indicators(self, y: np.ndarray) -> np.ndarray:
        return np.array([y, 1 - y])

    def separation_reason(self, counts: np.ndarray) -> str | None:
        return None if counts.all() else "only events" if counts[0] else "no events"


class FractionalResponse(BinaryResponse):
    """The mean of a share is the sigmoid of the logit, and nothing more is assumed (Papke and Wooldridge 1996)."""

    name, title, chosen_by = "fractional", "fractional logistic regression", 'family="fractional"'
    supports = _OF_ONE_LOGIT
    instead = "A share is no class to rank or count. Compare predict_proba with the shares, or use goodness_of_fit."

    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        return "Share", f"{target}, with a mean of {significant(self.classes.totals[1] / sum(self.classes.totals), 3)}"

    def odds(self, target: str) -> str:
        return f"Odds of the mean of {target}"

    def effective_sample_size(self) -> tuple[str, float]:
        return "The outcome", sum(self.classes.totals)

    def separation_reason(self, counts: np.ndarray) -> str | None:
        return None if counts.all() else f"only shares of {1 if counts[0] else 0}"


class MultinomialResponse(_SoftmaxResponse):
    name, title = "multinomial", "multinomial logistic regression"
    chosen_by = "a target with three or more unordered labels"
    supports = _OF_SOFTMAX | OF_CLASSES | {"baseline", "counts"}

    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        others = list(classes)
        return "Baseline", f"{target} = {others.pop(self.classes.baseline)}, compared with {abridged(others)}"

    def logit_heading(self, logit: Label) -> str:
        return f"{logit} against {self.classes.labels[self.classes.baseline]}"

    def odds(self, target: str) -> str:
        return f"Odds of each class of {target} against {self.classes.labels[self.classes.baseline]}"

    def outcome_indicators(self, y: np.ndarray) -> np.ndarray:
        return (np.array(self._baseline_last)[:, None] == y).astype(float)

    def separation_reason(self, counts: np.ndarray) -> str | None:
        absent = sorted(position for position, count in zip(self._baseline_last, counts, strict=True) if not count)
        labels = [f'"{self.classes.labels[position]}"' for position in absent]
        return f"none of class {listed(labels)}" if absent else None

    @property
    def _baseline_last(self) -> list[int]:
        return sorted(range(len(self.classes.labels)), key=self.classes.baseline.__eq__)


class SharesResponse(MultinomialResponse):
    """Shares of three or more classes that add up to 1, as soft labels are. Only their means are modelled."""

    name, title = "fractional multinomial", "fractional multinomial logistic regression"
    supports = _OF_SOFTMAX | {"baseline"}

    def effective_sample_size(self) -> tuple[str, float]:
        return "The outcome", sum(self.classes.totals)

    def outcome_indicators(self, y: np.ndarray) -> np.ndarray:
        """Here y is rows by classes."""
        return y.T[self._baseline_last]


# The softmax of a logit for each class, of which the baseline's is 0.


@dataclass(frozen=True)
class Softmax:
    baseline: int

    @property
    def cuts(self) -> np.ndarray:
        return np.zeros(1)

    @property
    def by_cut(self) -> Softmax:
        return self

    def probabilities(self, logits: V, operations: Operations[V]) -> V:
        return operations.softmax(operations.insert(logits, self.baseline, 0.0))

    def likeliest(self, logits: np.ndarray) -> np.ndarray:
        return self._with_baseline(logits).argmax(axis=0)

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        every = self._with_baseline(logits)
        before, after = np.full((2, *every.shape), -np.inf)
        before[1:], after[-2::-1] = np.logaddexp.accumulate(every[:-1]), np.logaddexp.accumulate(every[:0:-1])
        return every - np.logaddexp(before, after)

    def log_odds_slopes(self, logits: np.ndarray, own: int) -> Slopes:
        rivals = ARRAYS.softmax(np.delete(self._with_baseline(logits), own, axis=0))
        return self._without_baseline(np.insert(-rivals, own, 1.0, axis=0))

    def slopes(self, probabilities: np.ndarray, classes: Sequence[int]) -> Iterator[Slopes]:
        """p·([k is its own] − pₖ) by logit k."""
        for own in classes:
            slopes = -probabilities
            slopes[own] += 1
            yield self._without_baseline(slopes * probabilities[own])

    def bends(self, probabilities: np.ndarray, classes: Sequence[int], moves: np.ndarray) -> Iterator[Slopes]:
        """Each p changes by p·(its move − the mean move)."""
        relative = self._with_baseline(moves)
        relative -= np.sum(probabilities * relative, axis=0)
        for own in classes:
            bends = -probabilities * (relative + relative[own])
            bends[own] += relative[own]
            yield self._without_baseline(bends * probabilities[own])

    def _with_baseline(self, logits: np.ndarray) -> np.ndarray:
        return np.insert(logits, self.baseline, 0.0, axis=0)

    def _without_baseline(self, slopes: np.ndarray) -> Slopes:
        return Slopes(np.delete(slopes, self.baseline, axis=0))
