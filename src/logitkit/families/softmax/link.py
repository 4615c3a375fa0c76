"""The softmax of a logit for each class, of which the baseline's is 0."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from logitkit.families.link import ARRAYS, Operations, Slopes, V


@dataclass(frozen=True)
class Softmax:
    baseline: int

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
