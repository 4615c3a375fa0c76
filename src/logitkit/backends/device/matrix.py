"""Dense values that live on a device. Per-row results stay there, and sums over rows come back as NumPy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitkit.backends.device.arrays import Device, Resident, to_host
from logitkit.likelihoods.likelihood import Likelihood, Outcome
from logitkit.matrices.matrix import Cost, Sweep

CENTRE_ROWS = 31  # As for a dense matrix on the host.


@dataclass(frozen=True, eq=False)
class DeviceMatrix:
    """Each product makes a centred float64 copy, so it is meant for one block of rows at a time."""

    device: Device
    values: Any
    centre: np.ndarray | None = None
    exclusive = np.empty(0, np.intp)

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.values.shape
        return n, p

    @property
    def cost(self) -> Cost:
        """Beside a product, a Gram matrix is cheaper than on the host."""
        n, p = self.shape
        return Cost(product=0.5 * n * p, gram=n * p * (1 + 0.008 * p), values=n * p)

    def rows(self, index: slice | np.ndarray) -> DeviceMatrix:
        if isinstance(index, slice):
            return replace(self, values=self.values[slice(*index.indices(self.shape[0])), :])
        return replace(self, values=self._take(index, axis=0))

    def columns(self, index: np.ndarray) -> DeviceMatrix:
        return replace(self, values=self._take(index, 1), centre=None if self.centre is None else self.centre[index])

    def typical_values(self) -> np.ndarray:
        sample = self.rows(slice(None, None, -(-self.shape[0] // CENTRE_ROWS)))._floats()
        return to_host(self.device.xp.sort(sample, axis=0)[sample.shape[0] // 2, :])

    def centred(self, centre: np.ndarray) -> DeviceMatrix:
        return replace(self, centre=centre)

    def times(self, coef: np.ndarray, squared: bool = False) -> Any:
        return Resident(self.device, self.device.put(coef) @ self._floats(squared).T)

    def transposed_times(self, values: Any, squared: bool = False) -> np.ndarray:
        return to_host(self.device.put(values) @ self._floats(squared))

    def gram(self, weight: Any, head: np.ndarray | None = None) -> np.ndarray:
        X = self._floats()
        gram = to_host((X.T * self.device.put(weight)) @ X)
        gram = (gram + gram.T) / 2
        return gram if head is None else gram[head]

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        centred = DeviceMatrix(self.device, self._floats())  # Made once, for both products.
        z = centred.times(theta[:, 1:]) + theta[:, :1]
        z = z + outcome.offset if outcome.offset.size else z
        loss, residual = likelihood.residuals(z, outcome)
        return Sweep(loss, np.column_stack([residual.sum(axis=1), centred.transposed_times(residual)]), z)

    def to_array(self) -> np.ndarray:
        raise TypeError("X is on a device, and is not copied unasked. Ask for NumPy values with Block.for_host.")

    def for_host(self) -> CopyingMatrix:
        return CopyingMatrix(self.device, self.values, self.centre)

    def _floats(self, squared: bool = False) -> Any:
        X = self.device.put(self.values)
        X = X if self.centre is None else X - self.device.put(self.centre)
        return X * X if squared else X

    def _take(self, index: Any, axis: int) -> Any:
        return self.device.xp.take(self.values, self.device.put(index, self.device.xp.int64), axis=axis)


class CopyingMatrix(DeviceMatrix):
    """Its products still run on the device, but their per-row results are copied to the host."""

    def times(self, coef: np.ndarray, squared: bool = False) -> Any:
        return super().times(coef, squared).to_host()

    def to_array(self) -> np.ndarray:
        return to_host(self._floats())
