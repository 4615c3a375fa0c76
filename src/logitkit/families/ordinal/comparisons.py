"""The ordinal test of separation: each row against the threshold below its class, and against the one above."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from logitkit.families.ordinal.loss import by_threshold, classes_of, curvatures_of
from logitkit.sources.source import Block

_SIGNS = np.array([[1.0], [-1.0]])


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A direction holds the entries of theta that move, which include all the intercepts."""

    moving: np.ndarray
    n_thresholds: int

    n_slots = 2

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        column = np.pad(1 + self._free, (0, self.n_thresholds))
        return np.zeros(len(column), np.intp), column

    def present(self, block: Block) -> np.ndarray:
        return np.array([block.outcome.y > 0, block.outcome.y < self.n_thresholds]) & (block.outcome.weights() > 0)

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return _SIGNS * self._logits(block, directions, squared=False)

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        margins = self.margins(block, parameters[None])[0]
        return margins + _SIGNS * block.outcome.offset if block.outcome.offset.size else margins

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return np.sqrt(self._logits(block, directions**2, squared=True))

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        signed, classes = _SIGNS * values, classes_of(block)
        of_intercepts = [by_threshold(classes, each, self.n_thresholds) for each in signed]
        return np.hstack([block.X.transposed_times(signed.sum(axis=1))[:, self._free], of_intercepts])

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        columns, across, intercepts = curvatures_of(block.X, classes_of(block), weight, self.n_thresholds)
        return np.block([[columns, across.T], [across, np.diag(intercepts)]])[np.ix_(self.moving, self.moving)]

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        return expit(-margins)

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        thetas = np.zeros((*directions.shape[:-1], len(self.moving)), directions.dtype)
        thetas[..., self.moving] = directions
        return thetas

    @cached_property
    def _free(self) -> np.ndarray:
        return np.flatnonzero(self.moving[: -self.n_thresholds])

    def _logits(self, block: Block, directions: np.ndarray, squared: bool) -> np.ndarray:
        coef, intercepts = np.split(self.to_theta(directions), [-self.n_thresholds], axis=1)
        own = np.pad(intercepts, [(0, 0), (1, 1)])[:, classes_of(block) + np.array([[0], [1]])]
        return block.X.times(np.ascontiguousarray(coef), squared)[:, None] + own
