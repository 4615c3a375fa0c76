"""Rows that live on a device, summed block by block on the caller's thread, which holds the device's stream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Literal, TypeVar, cast

import numpy as np

from logitkit.backends.device import matrix
from logitkit.backends.device.arrays import Device, Resident, to_host
from logitkit.backends.device.likelihood import DeviceLikelihood
from logitkit.backends.device.matrix import DeviceMatrix
from logitkit.matrices.memory import GOLDEN
from logitkit.matrices.source import Block, Cost
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.blocks import add, tiles
from logitkit.solvers.curvature.dense_products import FLOAT32_SHIFT, GRAM_ROWS_PER_COLUMN, GRAMS_LAST
from logitkit.solvers.curvature.products import HessianProducts, Staleness, damping
from logitkit.solvers.objective import Objective

T = TypeVar("T")

BLOCK_VALUES = 2**24  # Rows times classes: 128 MB for each of the few arrays that a likelihood holds at once.
MOST_KEPT = 2**27  # Values, of the rows' curvature and again of the preconditioner: 512 MB each.
TICKS = 2**40  # What each row of shares adds up to. Whole numbers, as a GPU's running sum of floats can vary.


class DeviceBlock(Block):
    X: DeviceMatrix

    def take(self, rows: slice | np.ndarray) -> DeviceBlock:
        return DeviceBlock(*super().take(rows))

    def for_host(self) -> Block:
        copied = (values.to_host() if isinstance(values, Resident) else values for values in self.outcome)
        return Block(self.X.for_host(), Outcome(*copied), self.start)


@dataclass(frozen=True, eq=False)
class DeviceSource:
    device: Device
    whole: Block  # Centred, and with weights even if they are all 1.
    centre: np.ndarray
    n_classes: int
    weighted: bool = True

    exclusive = np.empty(0, np.intp)

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.X.shape

    @property
    def cost(self) -> Cost:
        return self.whole.X.cost

    def sum(self, function: Callable[[Block], T]) -> T:
        return reduce(add, map(function, self._blocks))

    def hessian_products(self, objective: Objective) -> list[Callable[[], HessianProducts]]:
        return [partial(DeviceProducts, cast(DeviceMatrix, self.whole.X))] if DeviceProducts.suit(objective) else []

    @cached_property
    def _blocks(self) -> list[Block]:
        return [self.whole.take(rows) for rows in tiles(self.shape[0], self.n_classes, BLOCK_VALUES, 1)]

    def map(self, function: Callable[[Block], Block]) -> DeviceSource:
        return replace(self, whole=function(self.whole), weighted=True)

    def columns(self, index: np.ndarray) -> DeviceSource:
        return replace(self, whole=self.whole._replace(X=self.whole.X.columns(index)), centre=self.centre[index])

    def sample(self, size: int) -> DeviceSource:
        """It stays on the device. Rows are drawn with probability proportional to weight."""
        device, xp, outcome = self.device, self.device.xp, self.whole.outcome
        weights = device.put(outcome.weights())
        rows: Any = Resident(device, draw_rows(device, weights[None, :], size)[0, :])

        def drawn(values: np.ndarray) -> Any:
            return Resident(device, xp.take(device.put(values), rows.array)) if values.size else values

        weight: Any = Resident(device, xp.sum(weights) / size + xp.zeros(size, dtype=xp.float64, device=device.place))
        taken = Outcome(drawn(outcome.y), weight, drawn(outcome.offset))
        return replace(self, whole=DeviceBlock(self.whole.X.rows(rows), taken), weighted=True)

    def subset(self, size: int) -> DeviceSource:
        return replace(self, whole=self.whole.take(slice(0, None, max(self.shape[0] // size, 1))))


# Products with the many-class Hessian on a device, in float32, preconditioned class by class as on the host.
# The vectors of conjugate gradients stay there too. They are shaped as theta.


class DeviceProducts:
    cost = 0.3
    order: Literal["C", "F"] = "C"

    def __init__(self, X: matrix.DeviceMatrix) -> None:
        self._X, self._device, self._staleness = X, X.device, Staleness(*GRAMS_LAST)
        self._single = X.device.xp.float32

    @staticmethod
    def suit(objective: Objective) -> bool:
        k, width = objective.shape
        return objective.likelihood.symmetric and k * max(objective.source.shape[0], width**2) <= MOST_KEPT

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[Any]:
        """As `damped_masses`."""
        put, likelihood = self._device.put, objective.likelihood
        assert isinstance(likelihood, DeviceLikelihood)
        mass, own = put(likelihood.masses(z, block.outcome)), put(likelihood.own_class(put(block.outcome.y)))
        return [put(mass + damping(drift) * own * (put(block.outcome.weights()) - mass), self._single)]

    def use(self, objective: Objective, parts: list[Any], drift: float, products: int) -> None:
        device, xp = self._device, self._device.xp
        self._mass = xp.concat(parts, axis=1)
        weight = xp.sum(self._mass, axis=0)
        self._weight = xp.where(weight > 0, weight, device.put(1.0, self._single))
        self._free, self._ridge = (device.put(own, self._single) for own in (objective.free, objective.penalty.l2))
        if self._staleness.is_due(drift, products):
            k, width = objective.shape
            self._whiteners: list[tuple[slice, Any]] = []  # Free the old ones first.
            at_once = tiles(k, max(GRAM_ROWS_PER_COLUMN * width**2, self._X.shape[0]), matrix.TILE // 2, 1)
            self._whiteners = [(own := slice(*each.indices(k)), self._whitener(own)) for each in at_once]

    def pack(self, values: np.ndarray, factor: float) -> Any:
        return self._device.put(values * factor, self._single)

    def unpack(self, vector: Any, factor: float) -> np.ndarray:
        values = to_host(vector).astype(float) * factor
        return values - values.mean(axis=0)

    def dot(self, a: Any, b: Any) -> float:
        return float(to_host(self._device.xp.sum(a * b)))

    def plus_multiple(self, vector: Any, factor: float, other: Any) -> Any:
        return vector + factor * other

    def times(self, vector: Any) -> Any:
        xp, total = self._device.xp, self._ridge * vector
        for rows, X in self._X.in_tiles(self._single):
            mass = self._mass[:, rows]
            pull = mass * (vector[:, 1:] @ X.T + vector[:, :1])
            change = pull - mass * (xp.sum(pull, axis=0) / self._weight[rows])
            total = total + xp.concat([xp.sum(change, axis=1, keepdims=True), change @ X], axis=1)
        return total

    def precondition(self, vector: Any) -> Any:
        xp, column = self._device.xp, (vector * self._free)[:, :, None]
        solved = xp.concat([xp.matrix_transpose(W) @ (W @ column[own, :, :]) for own, W in self._whiteners])[:, :, 0]
        return (solved - xp.mean(solved, axis=0)) * self._free

    def _whitener(self, classes: slice) -> Any:
        """For each of these classes W, where WᵀW inverts its Gram matrix over rows drawn by their curvature."""
        device, xp, width = self._device, self._device.xp, self._X.shape[1] + 1
        mass, size = device.put(self._mass[classes, :]), GRAM_ROWS_PER_COLUMN * width
        variance = mass * xp.abs(1 - mass / device.put(self._weight))
        rows = self._X.rows(xp.reshape(draw_rows(device, variance, size), (-1,))).floats()
        rows = xp.concat([xp.ones((rows.shape[0], 1), dtype=xp.float64, device=device.place), rows], axis=1)
        rows, free = xp.reshape(rows, (-1, size, width)), device.put(self._free)
        row_weight = xp.sum(variance, axis=1) / size
        gram = xp.matrix_transpose(rows) @ rows * row_weight[:, None, None] * (free * free[:, None])
        diagonal = xp.linalg.diagonal(gram) + device.put(self._ridge)
        added = xp.where(diagonal > 0, device.put(self._ridge) + FLOAT32_SHIFT * diagonal, device.put(1.0))
        identity = xp.eye(width, dtype=xp.float64, device=device.place)
        return device.put(xp.linalg.inv(xp.linalg.cholesky(gram + identity * added[:, None, :])), self._single)


def draw_rows(device: Device, shares: Any, size: int) -> Any:
    """For each row of shares (m, n), `size` positions with chances in proportion: one from each equal stretch."""
    xp, (m, n) = device.xp, shares.shape
    totals = xp.sum(shares, axis=1, keepdims=True)
    ticks = device.put(shares * (TICKS / xp.where(totals > 0, totals, device.put(1.0))), xp.int64)
    running = xp.cumulative_sum(xp.reshape(ticks, (-1,)))
    own = xp.sum(ticks, axis=1, keepdims=True)
    before, steps = running[n - 1 :: n][:, None] - own, xp.arange(size, dtype=xp.float64, device=device.place)
    marks = before + device.put((steps + steps * GOLDEN % 1) / size * device.put(own), xp.int64)
    return xp.reshape(xp.searchsorted(running, xp.reshape(marks, (-1,)), side="right") % n, (m, size))
