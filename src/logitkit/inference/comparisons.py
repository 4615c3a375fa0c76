"""The linear forms on which rank and separation depend. Each family has its own.

A comparison sets a row's own outcome against a rival, and the row's likelihood rises with its margin. A direction
is a change in the free parameters, as one flat vector. Values for comparisons have shape (slots, rows).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from logitkit.matrices.source import Block, bordered_gram, bordered_sums, logits
from logitkit.runtime.blocks import tiles

TILE = 2**20  # Margins held at a time.


class Comparisons(Protocol):
    @property
    def n_slots(self) -> int: ...

    @property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entry of a direction: its logit, counted from 0, and its column. Column 0 is an intercept's."""

    def present(self, block: Block) -> np.ndarray:
        """Which slots hold a comparison. A row of weight 0 has none."""

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        """Directions by slots by rows."""

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        """The margins of a fit, with any offset."""

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        """The size of the terms that each margin adds up, to which its rounding is proportional."""

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        """The transpose of `margins`: from values for the comparisons, a flat vector for each set."""

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        """Σ weight·a·aᵀ over the comparisons' forms a."""

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Of losing each comparison, by a fit with these margins."""


def in_tiles(comparisons: Comparisons, block: Block, n_directions: int) -> Iterator[tuple[slice, Block]]:
    """The block in parts whose margins for this many directions take little memory."""
    for rows in tiles(block.X.shape[0], n_directions * comparisons.n_slots, TILE):
        yield rows, block.take(rows)


@dataclass(frozen=True, eq=False)
class TwoSides:
    """One logit against 0. Slot 0 holds the events and slot 1 the rest, so a row of trials may fill both."""

    free: np.ndarray  # As `Columns.free`.

    n_slots = 2

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(np.count_nonzero(self.free), np.intp), np.flatnonzero(self.free)

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        thetas = np.zeros((*directions.shape[:-1], 1, len(self.free)))
        thetas[..., 0, self.free] = directions
        return thetas

    def from_theta(self, theta: np.ndarray) -> np.ndarray:
        return theta[0, self.free]

    def present(self, block: Block) -> np.ndarray:
        return np.array([block.outcome.y > 0, block.outcome.y < 1]) & (block.outcome.weights() > 0)

    def of_logits(self, block: Block, z: np.ndarray) -> np.ndarray:
        """The margins of these logits, given as directions by logits by rows."""
        return np.concatenate([z, -z], axis=1)

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return self.of_logits(block, linear_forms(block, self.to_theta(directions)))

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        return self.of_logits(block, logits(block.X, self.to_theta(parameters), block.outcome)[None])[0]

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return np.sqrt(linear_forms(block, self.to_theta(directions**2), squared=True))

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        return bordered_sums(block.X, values[:, 0] - values[:, 1])[:, self.free]

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        return bordered_gram(block.X, weight.sum(axis=0))[np.ix_(self.free, self.free)]

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        return expit(-margins) / np.maximum(present.sum(axis=0), 1)


def linear_forms(block: Block, thetas: np.ndarray, squared: bool = False) -> np.ndarray:
    """Directions by logits by rows, without any offset."""
    stacked = thetas.reshape(-1, thetas.shape[-1])
    z = block.X.times(stacked[:, 1:], squared)
    z += stacked[:, :1]
    return z.reshape(*thetas.shape[:2], -1)
