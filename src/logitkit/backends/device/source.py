"""Rows that live on a device, summed block by block on the caller's thread, which holds the device's stream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from logitkit.backends.device.arrays import Device, Resident
from logitkit.backends.device.matrix import DeviceMatrix
from logitkit.likelihoods.likelihood import Outcome
from logitkit.matrices.matrix import Cost
from logitkit.runtime.sums import add
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block

T = TypeVar("T")

BLOCK_VALUES = 2**23  # 64 MB: work enough to hide the launch of a kernel, and little of a GPU's memory.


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
    exclusive = np.empty(0, np.intp)
    weighted = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.X.shape

    @property
    def cost(self) -> Cost:
        return self.whole.X.cost

    def sum(self, function: Callable[[Block], T]) -> T:
        n, p = self.shape
        return reduce(add, (function(self.whole.take(rows)) for rows in tiles(n, p + 1, BLOCK_VALUES, 1)))

    def map(self, function: Callable[[Block], Block]) -> DeviceSource:
        return replace(self, whole=function(self.whole))

    def columns(self, index: np.ndarray) -> DeviceSource:
        return DeviceSource(self.device, self.whole._replace(X=self.whole.X.columns(index)), self.centre[index])

    def sample(self, size: int) -> DeviceSource:
        """It stays on the device. Rows are drawn with probability proportional to weight."""
        device, xp, outcome = self.device, self.device.xp, self.whole.outcome
        running = xp.cumulative_sum(device.put(outcome.weights()))
        share = float(running[-1]) / size
        marks = share * (np.arange(size) + np.random.default_rng(0).uniform(0.01, 0.99, size))
        rows: Any = Resident(device, xp.searchsorted(running, device.put(marks)))

        def drawn(values: np.ndarray) -> Any:
            return Resident(device, xp.take(device.put(values), rows.array)) if values.size else values

        weight: Any = Resident(device, device.put(np.full(size, share)))
        taken = Outcome(drawn(outcome.y), weight, drawn(outcome.offset))
        return replace(self, whole=DeviceBlock(self.whole.X.rows(rows), taken))

    def subset(self, size: int) -> DeviceSource:
        return replace(self, whole=self.whole.take(slice(0, None, max(self.shape[0] // size, 1))))
