"""Rows that live on a device, summed block by block on the caller's thread, which holds the device's stream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeVar, cast

import numpy as np

from logitkit.backends.device.arrays import Device, Resident, Unfetched, draw_rows
from logitkit.backends.device.matrix import DeviceMatrix
from logitkit.backends.device.products import DeviceProducts
from logitkit.matrices.source import Block, Cost
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.blocks import add, tiles
from logitkit.solvers.curvature.products import HessianProducts
from logitkit.solvers.objective import Objective
from logitkit.solvers.solution import LARGEST_SAMPLE

T = TypeVar("T")

BLOCK_VALUES = 2**24  # Rows times classes: 128 MB for each of the few arrays that a likelihood holds at once.
SAMPLE_VALUES = 2**24  # Work on fewer takes no less time, as that goes on launching it.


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
        return _fetched(reduce(add, map(function, self._blocks)))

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
        weights, (n, p) = device.put(outcome.weights()), self.shape
        size = max(size, min(SAMPLE_VALUES // (p + self.n_classes), int(LARGEST_SAMPLE * n)))
        rows: Any = Resident(device, draw_rows(device, weights[None, :], size)[0, :])

        def drawn(values: np.ndarray) -> Any:
            return Resident(device, xp.take(device.put(values), rows.array)) if values.size else values

        weight: Any = Resident(device, xp.sum(weights) / size + xp.zeros(size, dtype=xp.float64, device=device.place))
        taken = Outcome(drawn(outcome.y), weight, drawn(outcome.offset))
        return replace(
            self, whole=DeviceBlock(cast(DeviceMatrix, self.whole.X).rows(rows).written_out(), taken), weighted=True
        )

    def subset(self, size: int) -> DeviceSource:
        return replace(self, whole=self.whole.take(slice(0, None, max(self.shape[0] // size, 1))))


def _fetched(total: Any) -> Any:
    if type(total) is tuple:
        return tuple(map(_fetched, total))
    return np.asarray(total)[()] if isinstance(total, Unfetched) else total
