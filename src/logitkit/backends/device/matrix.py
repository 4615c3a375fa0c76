"""Dense values that live on a device. Per-row results stay there, and sums over rows come back as NumPy.

A device's time goes on launches and waits. So tiles are large, and a product adds them up there and waits once.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from logitkit.backends.device.arrays import Device, Resident, to_host
from logitkit.backends.device.likelihood import DeviceLikelihood
from logitkit.matrices.source import Cost, Sweep, bordered_gram, bordered_sums
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import warn

CENTRE_ROWS = 31  # As for a dense matrix on the host.
TILE = 2**26  # Values: 512 MB in float64. A product holds two such at a time.
TILE_ON_CPU = 2**19  # There it should stay in the cache.
WIDEST_FUSED = 2048  # Columns. Each further warp would repeat a row's exponential once more.
# Triton cannot turn floats of 8 bits into float64, and before sm_89 it cannot read the commonest of them at all.
FUSED_TYPES = ("torch.float16", "torch.bfloat16", "torch.float32", "torch.float64")


@dataclass(frozen=True, eq=False)
class DeviceMatrix:
    device: Device
    values: Any
    centre: np.ndarray | None = None
    chosen: np.ndarray | None = None  # The columns of `values` that it has, if they are too large to copy.

    exclusive = np.empty(0, np.intp)

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.values.shape
        return n, p if self.chosen is None else len(self.chosen)

    @property
    def cost(self) -> Cost:
        """Beside a product, a Gram matrix is cheaper than on the host."""
        n, p = self.shape
        return Cost(product=0.5 * n * p, gram=n * p * (1 + 0.008 * p), values=n * p)

    def rows(self, index: Any) -> DeviceMatrix:
        if isinstance(index, slice):
            return replace(self, values=self.values[slice(*index.indices(self.shape[0])), :])
        return replace(self, values=self._take(self.values, index, axis=0))

    def columns(self, index: np.ndarray) -> DeviceMatrix:
        chosen, centre = (
            index if self.chosen is None else self.chosen[index],
            None if self.centre is None else self.centre[index],
        )
        if self.shape[0] * len(index) > TILE:
            return replace(self, centre=centre, chosen=chosen)
        return replace(self, values=self._take(self.values, chosen, axis=1), centre=centre, chosen=None)

    def typical_values(self) -> np.ndarray:
        sample = self.rows(slice(None, None, -(-self.shape[0] // CENTRE_ROWS))).floats()
        return to_host(self.device.xp.sort(sample, axis=0)[sample.shape[0] // 2, :])

    def centred(self, centre: np.ndarray) -> DeviceMatrix:
        return replace(self, centre=centre)

    def times(self, coef: np.ndarray, squared: bool = False) -> Any:
        there = self.device.put(coef)
        return Resident(self.device, self._joined([there @ (X * X if squared else X).T for _, X in self.in_tiles()]))

    def transposed_times(self, values: Any, squared: bool = False) -> np.ndarray:
        return to_host(self._transposed_times(self.device.put(values), squared))

    def gram(self, weight: Any, head: np.ndarray | None = None) -> np.ndarray:
        gram = _bordered_gram(self, weight)[1:, 1:]
        return gram if head is None else gram[head]

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        assert isinstance(likelihood, DeviceLikelihood)
        device, xp, there = self.device, self.device.xp, self.device.put(theta)
        y, weight = device.put(outcome.y), device.put(outcome.weights())
        offset = device.put(outcome.offset) if outcome.offset.size else None
        if len(theta) == 1 and (fused := self._fused()):
            sums, z = fused(self.values, self._centre, there[0, :], y, weight, offset)
            found = to_host(sums)
            return Sweep(float(found[0]), found[None, 1:], Resident(device, z[None, :]))  # type: ignore[arg-type]
        loss, gradient, pieces = 0.0, 0.0, []
        for rows, X in self.in_tiles():
            z = there[:, 1:] @ X.T + there[:, :1]
            pieces.append(z if offset is None else z + offset[rows])
            own, residual = likelihood.loss_and_residuals(pieces[-1], y[rows], weight[rows])
            loss, gradient = (
                loss + own,
                gradient + xp.concat([xp.sum(residual, axis=1, keepdims=True), residual @ X], axis=1),
            )
        total, slopes = device.fetch(loss, gradient)
        return Sweep(float(total), slopes, Resident(device, self._joined(pieces)))  # type: ignore[arg-type]

    def to_array(self) -> np.ndarray:
        raise TypeError("X is on a device, and is not copied unasked. Ask for NumPy values with Block.for_host.")

    def for_host(self) -> CopyingMatrix:
        return CopyingMatrix(self.device, self.values, self.centre, self.chosen)

    def in_tiles(self, dtype: Any = None) -> Iterator[tuple[slice, Any]]:
        """Some rows at a time, with their `floats`."""
        size = min(TILE, TILE_ON_CPU) if str(self.device.place) == "cpu" else TILE
        for rows in tiles(self.shape[0], self.values.shape[1], size, fewest_rows=1):
            rows = slice(*rows.indices(self.shape[0]))
            yield rows, self._centred(self.values[rows, :], dtype)

    def floats(self) -> Any:
        """All the values, centred, in float64."""
        return self._centred(self.values, None)

    def _centred(self, values: Any, dtype: Any) -> Any:
        device, xp = self.device, self.device.xp
        values = values if self.chosen is None else self._take(values, self.chosen, axis=1)
        if values.dtype not in (xp.float32, xp.float64):
            values = device.put(values, dtype)
        if self.centre is not None:  # It is among the values, so their own type holds it exactly.
            values = values - (self._centre if dtype is None else device.put(self._centre, values.dtype))
        return device.put(values, dtype)

    @cached_property
    def _centre(self) -> Any:
        return self.device.put(np.zeros(self.shape[1]) if self.centre is None else self.centre)

    def _transposed_times(self, values: Any, squared: bool) -> Any:
        return sum(values[:, rows] @ (X * X if squared else X) for rows, X in self.in_tiles())

    def _fused(self) -> Callable[..., Any] | None:
        if (
            str(self.values.dtype) not in FUSED_TYPES
            or self.chosen is not None
            or not 0 < self.shape[1] <= WIDEST_FUSED
        ):
            return None
        runs = self.values.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
        return _working_kernel(self.device, self.values.dtype) if runs else None

    def _joined(self, pieces: list[Any]) -> Any:
        return self.device.xp.concat(pieces, axis=1) if pieces[1:] else pieces[0]

    def _take(self, values: Any, index: Any, axis: int) -> Any:
        return self.device.xp.take(values, self.device.put(index, self.device.xp.int64), axis=axis)


class CopyingMatrix(DeviceMatrix):
    """Its products still run on the device, but their per-row results are copied to the host."""

    def times(self, coef: np.ndarray, squared: bool = False) -> Any:
        return super().times(coef, squared).to_host()

    def to_array(self) -> np.ndarray:
        return to_host(self.floats())


@bordered_sums.register
def _bordered_sums(X: DeviceMatrix, values: Any, squared: bool = False) -> np.ndarray:
    xp, values = X.device.xp, X.device.put(values)
    return to_host(xp.concat([xp.sum(values, axis=1, keepdims=True), X._transposed_times(values, squared)], axis=1))


@bordered_gram.register
def _bordered_gram(X: DeviceMatrix, weight: Any, head: np.ndarray | None = None) -> np.ndarray:
    xp, weight, inner, edge = X.device.xp, X.device.put(weight), 0.0, 0.0
    for rows, tile in X.in_tiles():
        weighted = tile.T * weight[rows]
        inner, edge = inner + weighted @ tile, edge + xp.sum(weighted, axis=1)
    total, sums, gram = X.device.fetch(xp.sum(weight), edge, inner)
    gram = np.block([[total, sums], [sums[:, None], (gram + gram.T) / 2]])
    return gram if head is None else gram[np.append(0, 1 + head)]


@cache
def _working_kernel(device: Device, dtype: Any) -> Callable[..., Any] | None:
    """Triton comes with PyTorch's CUDA builds, but needs a C compiler and a GPU that it supports for this type."""
    if find_spec("triton") is None:
        return None
    try:
        from logitkit.backends.device.fused import fused_sweep

        one = device.put(np.ones(1))
        fused_sweep(device.put(one[None, :], dtype), one, device.put(np.ones(2)), one, one, None)
    except Exception as error:  # It has no one class of error for a missing tool.
        warn(f"Triton cannot run here, so each pass reads X several times. The answer is the same. It said: {error}")
        return None
    return fused_sweep
