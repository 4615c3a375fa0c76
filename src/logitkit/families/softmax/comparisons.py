"""The softmax's test of separation: each row's own class against each rival."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import softmax

from logitkit.inference.comparisons import TwoSides, linear_forms
from logitkit.matrices.matrix import bordered_gram, bordered_sums
from logitkit.objective.objective import Objective
from logitkit.sources.source import Block


@dataclass(frozen=True, eq=False)
class Rivals:
    """For three or more classes. Slot k has class k as the rival, and the baseline's coefficients stay at 0."""

    free: np.ndarray  # As `Columns.free`.
    n_slots: int
    baseline: int

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        logit, column = np.nonzero(np.delete(self._moving, self.baseline, axis=0))
        return logit, column

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        thetas = np.zeros((*directions.shape[:-1], *self._moving.shape))
        thetas[..., self._moving] = directions
        return thetas

    def from_theta(self, theta: np.ndarray) -> np.ndarray:
        return (theta - theta[self.baseline])[self._moving]

    def present(self, block: Block) -> np.ndarray:
        return ~self._is_own(block) & (block.outcome.weights() > 0)

    def of_logits(self, block: Block, z: np.ndarray) -> np.ndarray:
        """The margins of these logits, given as directions by logits by rows."""
        return _own(block, z) - z

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return self.of_logits(block, linear_forms(block, self.to_theta(directions)))

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        return self.margins(block, parameters[None])[0]

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        squares = linear_forms(block, self.to_theta(directions**2), squared=True)
        return np.sqrt(_own(block, squares) + squares)

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        by_logit = self._is_own(block) * values.sum(axis=1, keepdims=True) - values
        sums = bordered_sums(block.X, by_logit.reshape(-1, by_logit.shape[-1]))
        return sums.reshape(len(values), *self._moving.shape)[:, self._moving]

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        cut = np.ix_(self.free, self.free)
        own, total, size = self._is_own(block), weight.sum(axis=0), np.count_nonzero(self.free)
        classes = [k for k in range(self.n_slots) if k != self.baseline]
        gram = np.empty((len(classes), size, len(classes), size))
        for (i, a), (j, b) in combinations_with_replacement(enumerate(classes), 2):
            shared = weight[a] + own[a] * total if a == b else weight[a] * own[b] + weight[b] * own[a]
            gram[i, :, j] = gram[j, :, i] = bordered_gram(block.X, shared)[cut] * (1 if a == b else -1)
        return gram.reshape(2 * [len(classes) * size])

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        return softmax(-margins, axis=0)

    @cached_property
    def _moving(self) -> np.ndarray:
        return self.free & (np.arange(self.n_slots) != self.baseline)[:, None]

    def _is_own(self, block: Block) -> np.ndarray:
        return np.arange(self.n_slots)[:, None] == block.outcome.y


def comparisons_of(objective: Objective, baseline: int = 0) -> TwoSides | Rivals:
    if objective.likelihood.symmetric:
        return Rivals(objective.free, objective.shape[0], baseline)
    return TwoSides(objective.free)


def _own(block: Block, by_class: np.ndarray) -> np.ndarray:
    return np.take_along_axis(by_class, block.outcome.y.astype(np.intp)[None, None], axis=1)
