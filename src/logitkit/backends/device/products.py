"""Products with the many-class Hessian on a device, in float32.

The vectors of conjugate gradients stay there too. They are shaped as theta.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from logitkit.backends.device.arrays import Device, to_host
from logitkit.backends.device.likelihood import DeviceLikelihood, log_probabilities
from logitkit.backends.device.matrix import DeviceMatrix
from logitkit.backends.device.preconditioner import ByClass
from logitkit.matrices.source import Block
from logitkit.solvers.curvature.dense_products import GRAMS_LAST
from logitkit.solvers.curvature.products import Staleness, damping
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import MOST_UNKNOWNS

MOST_KEPT = 2**27  # Values, of the rows' curvature and again of the preconditioner: 512 MB each.
POOLED_LASTS = 1e-2, 0  # For `Staleness`. It costs about two products.
# A covariance for each class costs as much as a product with so many rows for each squared column.
GRAMS_PRICE = 8
LAUNCHES = 5e9  # Starting a product takes as long as so many multiplications in it.
# Rounding to 11 bits changes a product by about 5e-4 times the root of the largest variance inflation factor.
ROUGH_INFLATION = 1e4


class _Rows:
    """A block's products in float32, for any library. `RoughRows` has the same methods."""

    def __init__(self, X: DeviceMatrix) -> None:
        self._X, self.there = X, X.there

    def hessian_times(self, masses: Any, vector: Any) -> Any:
        xp, weight = self._X.device.xp, _weights(self._X.device, masses)

        def change(rows: slice, moves: Any) -> Any:
            return masses[:, rows] * (moves - xp.sum(masses[:, rows] * moves, axis=0) / weight[rows])

        return self._X.there_and_back(vector, change)


class _Part(NamedTuple):
    block: Block
    masses: Any  # Classes by rows: w·p. They are None if there is no room to keep them, and are then found at each use.


class DeviceProducts:
    """The classes share one covariance in the preconditioner, until a solve costs more than one for each would."""

    cost = 0.3
    order: Literal["C", "F"] = "C"

    def __init__(self, X: DeviceMatrix) -> None:
        self._X, self._device, self._single = X, X.device, X.device.xp.float32
        self._pooled, self._staleness = True, Staleness(*POOLED_LASTS)

    @staticmethod
    def suit(objective: Objective) -> bool:
        return objective.likelihood.symmetric and objective.shape[1] <= MOST_UNKNOWNS

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[Any]:
        self._likelihood, self._damping = cast(DeviceLikelihood, objective.likelihood), damping(drift)
        has_room = (block.start + block.X.shape[0]) * len(z) <= MOST_KEPT
        return [_Part(block, self._masses(block, self._device.put(z)) if has_room else None)]

    def use(self, objective: Objective, point: Point, drift: float, products: int) -> None:
        given = point.theta, objective.free, objective.penalty.l2
        self._theta, self._free, self._ridge = (self._device.put(own, self._single) for own in given)
        self._parts, (n, p), k = point.extra, self._X.shape, len(point.theta)
        if self._pooled and k * p**2 <= MOST_KEPT and products * (n * k * p + LAUNCHES) > GRAMS_PRICE * k * p**3:
            self._pooled, self._staleness = False, Staleness(*GRAMS_LAST)
        if self._staleness.is_due(drift, products):
            self._by_class: Any = None  # Free the old one first.
            self._rows: list[Any] = [_Rows(cast(DeviceMatrix, block.X)) for block, _ in self._parts]
            self._by_class = ByClass(self._X, self._variances(), self._free, self._ridge, self._pooled)
            if self._may_be_rough(k):
                from logitkit.backends.device.rough_products import RoughRows

                self._rows = [RoughRows(block.X.values, block.X.centre_there) for block, _ in self._parts]

    def pack(self, values: np.ndarray, factor: float) -> Any:
        return self._device.cast(self._device.put(values) * factor, self._single)

    def unpack(self, vector: Any, factor: float) -> np.ndarray:
        values = self._device.cast(vector) * factor
        return to_host(values - self._device.xp.mean(values, axis=0))

    def dot(self, a: Any, b: Any) -> float:
        return float(to_host(self._device.xp.sum(a * b)))

    def plus_multiple(self, vector: Any, factor: float, other: Any) -> Any:
        return vector + factor * other

    def times(self, vector: Any) -> Any:
        return sum((rows.hessian_times(masses, vector) for _, rows, masses in self._blocks()), self._ridge * vector)

    def precondition(self, vector: Any) -> Any:
        solved = self._by_class.solve(vector * self._free)
        return (solved - self._device.xp.mean(solved, axis=0)) * self._free

    def _may_be_rough(self, k: int) -> bool:
        if self._X.chosen is not None or not self._device.fused(self._X.values, k):
            return False
        from logitkit.backends.device.rough_products import runs_on

        return runs_on(self._X.values) and self._by_class.largest_inflation() <= ROUGH_INFLATION

    def _blocks(self) -> Iterator[tuple[Block, Any, Any]]:
        """Each with what makes its products, and its masses."""
        for (block, kept), rows in zip(self._parts, self._rows, strict=True):
            yield block, rows, self._masses(block, rows.there(self._theta)) if kept is None else kept

    def _variances(self) -> Iterator[tuple[Block, Any]]:
        for block, _, masses in self._blocks():
            yield block, masses * self._device.xp.abs(1 - masses / _weights(self._device, masses))

    def _masses(self, block: Block, logits: Any) -> Any:
        """As `damped_masses`."""
        device, xp, share = self._device, self._device.xp, self._damping
        p = xp.exp(device.cast(log_probabilities(device, logits), self._single))
        damped = xp.where(self._likelihood.own_class(device.put(block.outcome.y)), (1 - share) * p + share, p)
        return damped * device.put(block.outcome.weights(), self._single)


def _weights(device: Device, masses: Any) -> Any:
    """Of the rows, to divide by: 1 for a row that has none."""
    weight = device.xp.sum(masses, axis=0)
    return device.xp.where(weight > 0, weight, device.put(1.0, masses.dtype))
