"""Each row's own class against each rival: the linear forms on which rank and separation depend.

A direction is a change in the free coefficients of every class but the baseline, as one flat vector. Its margin
in a comparison is how far it raises the own class's logit above the rival's. Values for comparisons have shape
(slots, rows). With two classes slot 0 holds the events and slot 1 the rest, so a row of trials may fill both;
with more, slot k has class k as the rival.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from logitkit.matrices.matrix import bordered_gram
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block

TILE = 2**20  # Margins held at a time.


@dataclass(frozen=True, eq=False)
class Comparisons:
    n_logits: int
    free: np.ndarray  # As `Objective.free`.
    baseline: int = 0

    @cached_property
    def moving(self) -> np.ndarray:
        """The entries of theta that a direction holds."""
        moving = np.tile(self.free, (self.n_logits, 1))
        if self.n_logits > 1:
            moving[self.baseline] = False
        return moving

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        thetas = np.zeros((*directions.shape[:-1], *self.moving.shape))
        thetas[..., self.moving] = directions
        return thetas

    def from_theta(self, theta: np.ndarray) -> np.ndarray:
        return (theta - theta[self.baseline] if self.n_logits > 1 else theta)[self.moving]

    def present(self, block: Block) -> np.ndarray:
        """Which slots hold a comparison. A row of weight 0 has none."""
        y, k = block.outcome.y, self.n_logits
        slots = np.array([y > 0, y < 1]) if k == 1 else np.arange(k)[:, None] != y
        return slots & (block.outcome.weights() > 0)

    def tiles(self, block: Block, n_directions: int) -> Iterator[tuple[slice, Block]]:
        """The block in parts whose margins for this many directions take little memory."""
        for rows in tiles(block.X.shape[0], n_directions * max(self.n_logits, 2), TILE):
            yield rows, block.take(rows)

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        """Directions by slots by rows."""
        return self.of_logits(block, self._logits(block, directions, squared=False))

    def of_logits(self, block: Block, z: np.ndarray) -> np.ndarray:
        """The margins of these logits, given as directions by logits by rows."""
        return np.concatenate([z, -z], axis=1) if self.n_logits == 1 else _own(block, z) - z

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        """The size of the terms that each margin adds up, to which its rounding is proportional."""
        squares = self._logits(block, directions**2, squared=True)
        return np.sqrt(squares if self.n_logits == 1 else _own(block, squares) + squares)

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        """The transpose of `margins`: from values for the comparisons, a flat vector for each set."""
        if self.n_logits == 1:
            by_logit = values[:, :1] - values[:, 1:]
        else:
            by_logit = self._is_own(block) * values.sum(axis=1, keepdims=True) - values
        flat = by_logit.reshape(-1, by_logit.shape[-1])
        sums = np.column_stack([flat.sum(axis=1), block.X.transposed_times(flat)])
        return sums.reshape(len(values), *self.moving.shape)[:, self.moving]

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        """Σ weight·a·aᵀ over the comparisons' forms a."""
        cut = np.ix_(self.free, self.free)
        if self.n_logits == 1:
            return bordered_gram(block.X, weight.sum(axis=0))[cut]
        own, total, size = self._is_own(block), weight.sum(axis=0), np.count_nonzero(self.free)
        classes = [k for k in range(self.n_logits) if k != self.baseline]
        gram = np.empty((len(classes), size, len(classes), size))
        for (i, a), (j, b) in combinations_with_replacement(enumerate(classes), 2):
            shared = weight[a] + own[a] * total if a == b else weight[a] * own[b] + weight[b] * own[a]
            gram[i, :, j] = gram[j, :, i] = bordered_gram(block.X, shared)[cut] * (1 if a == b else -1)
        return gram.reshape(2 * [len(classes) * size])

    def _logits(self, block: Block, directions: np.ndarray, squared: bool) -> np.ndarray:
        thetas = self.to_theta(directions).reshape(-1, len(self.free))
        z = block.X.times(thetas[:, 1:], squared)
        z += thetas[:, :1]
        return z.reshape(len(directions), self.n_logits, -1)

    def _is_own(self, block: Block) -> np.ndarray:
        return np.arange(self.n_logits)[:, None] == block.outcome.y


def _own(block: Block, by_class: np.ndarray) -> np.ndarray:
    return np.take_along_axis(by_class, block.outcome.y.astype(np.intp)[None, None], axis=1)
