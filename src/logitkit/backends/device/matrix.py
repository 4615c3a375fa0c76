"""Dense values that live on a device. Per-row results stay there, and sums over rows come back as NumPy.

A device's time goes on launches and waits. So tiles are large, and a product adds them up there and waits once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import starmap
from math import prod
from typing import Any

import numpy as np

from logitkit.backends.device.arrays import Device, Resident, Unfetched, to_host
from logitkit.backends.device.likelihood import DeviceCurvature, DeviceLikelihood
from logitkit.matrices.source import Cost, Sweep, bordered_gram, bordered_sums
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import add, tiles
from logitkit.solvers.curvature.hessian import many_class_hessian, with_diagonal

CENTRE_ROWS = 31  # As for a dense matrix on the host.
TILE = 2**26  # Values: 512 MB in float64. A product holds two such at a time.
TILE_ON_CPU = 2**19  # There it should stay in the cache.
# Where every centre is within this many of its column's typical deviations from 0, products can take X as it is
# stored, and allow for the centre afterwards. That loses four bits at most, and saves a copy of each tile.
NEAR_ZERO = 16
HASTE = 200  # A pass on an H100, beside one on a core.


@dataclass(frozen=True, eq=False)
class DeviceMatrix:
    device: Device
    values: Any
    centre: np.ndarray | None = None
    chosen: np.ndarray | None = None  # The columns of `values` that it has, if they are too large to copy.
    is_far: bool = False  # Whether the centre is further from 0 than `NEAR_ZERO` allows.

    exclusive = np.empty(0, np.intp)

    @property
    def shape(self) -> tuple[int, int]:
        n, p = self.values.shape
        return n, p if self.chosen is None else len(self.chosen)

    @property
    def cost(self) -> Cost:
        """Beside a product, a Gram matrix is cheaper than on the host."""
        n, p = self.shape
        return Cost(product=0.5 * n * p, gram=n * p * (1 + 0.008 * p), values=n * p, haste=HASTE)

    def rows(self, index: Any) -> DeviceMatrix:
        if isinstance(index, slice):
            return replace(self, values=self.values[slice(*index.indices(self.shape[0])), :])
        return replace(self, values=self._take(self.values, index, axis=0))

    def columns(self, index: np.ndarray) -> DeviceMatrix:
        chosen = index if self.chosen is None else self.chosen[index]
        centre = None if self.centre is None else self.centre[index]
        if self.shape[0] * len(index) > TILE:
            return replace(self, centre=centre, chosen=chosen)
        return replace(self, values=self._take(self.values, chosen, axis=1), centre=centre, chosen=None)

    def written_out(self) -> DeviceMatrix:
        """A copy that needs no more centring or converting, if it fits in half a tile."""
        return DeviceMatrix(self.device, self.floats()) if prod(self.shape) <= TILE // 2 else self

    def typical_values(self) -> np.ndarray:
        return to_host(self._quantiles(self._some_rows, 0.5))

    def centred(self, centre: np.ndarray) -> DeviceMatrix:
        deviations = to_host(self._quantiles(self.device.xp.abs(self._some_rows - self.device.put(centre)), 0.75))
        return replace(self, centre=centre, is_far=not (np.abs(centre) / NEAR_ZERO <= deviations).all())

    @cached_property
    def _some_rows(self) -> Any:
        return self.rows(slice(None, None, -(-self.shape[0] // CENTRE_ROWS))).floats()

    def _quantiles(self, values: Any, share: float) -> Any:
        return self.device.xp.sort(values, axis=0)[int(share * values.shape[0]), :]

    def times(self, coef: np.ndarray, squared: bool = False) -> Any:
        there = self.device.put(coef)
        pieces = [there @ (X * X if squared else X).T for _, X in self.in_tiles(copies=int(squared))]
        return Resident(self.device, self._joined(pieces))

    def transposed_times(self, values: Any, squared: bool = False) -> np.ndarray:
        return to_host(self._transposed_times(self.device.put(values), squared))

    def gram(self, weight: Any, head: np.ndarray | None = None) -> np.ndarray:
        gram = _bordered_gram(self, weight)[1:, 1:]
        return gram if head is None else gram[head]

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        assert isinstance(likelihood, DeviceLikelihood)
        device, there = self.device, self.device.put(theta)
        y, weight = device.put(outcome.y), device.put(outcome.weights())
        offset = device.put(outcome.offset) if outcome.offset.size else None
        if len(theta) == 1 and self.chosen is None and (fused := device.fused(self.values, self.shape[1])):
            sums, z = fused.sweep(self.values, self.centre_there, there[0, :], y, weight, offset)
            return _sweep(device, sums[0], sums[None, 1:], z[None, :])
        losses, pieces = [], []

        def residuals(rows: slice, z: Any) -> Any:
            pieces.append(z if offset is None else z + offset[rows])
            loss, residual = likelihood.loss_and_residuals(pieces[-1], y[rows], weight[rows])
            losses.append(loss)
            return residual

        gradient = self.there_and_back(there, residuals)
        return _sweep(device, reduce(add, losses), gradient, self._joined(pieces))

    # The next three work in the type of their argument, on the device's own arrays, and without a wait.

    def there(self, theta: Any) -> Any:
        """theta·[1, X]ᵀ."""
        coef, intercept = self._for_stored(theta)
        return self._joined([coef @ X.T + intercept for _, X in self._stored.in_tiles(theta.dtype)])

    def back(self, values: Any) -> Any:
        """values·[1, X]."""
        return self._back(lambda rows, _: values[:, rows], values.dtype)

    def there_and_back(self, theta: Any, respond: Callable[[slice, Any], Any]) -> Any:
        """back(respond(rows, there(theta))), a tile at a time."""
        coef, intercept = self._for_stored(theta)
        return self._back(lambda rows, X: respond(rows, coef @ X.T + intercept), theta.dtype)

    def _for_stored(self, theta: Any) -> tuple[Any, Any]:
        coef, intercept = theta[:, 1:], theta[:, :1]
        if self._stored is self:
            return coef, intercept
        return coef, intercept - coef @ self.device.cast(self.centre_there, theta.dtype)[:, None]

    def _back(self, values_of: Callable[[slice, Any], Any], dtype: Any) -> Any:
        xp, stored = self.device.xp, self._stored

        def on_tile(rows: slice, X: Any) -> tuple[Any, Any]:
            values = values_of(rows, X)
            return xp.sum(values, axis=1, keepdims=True), values @ X

        edge, inner = reduce(add, starmap(on_tile, stored.in_tiles(dtype)))
        if stored is not self:
            inner = inner - edge * self.device.cast(self.centre_there, dtype)
        return xp.concat([edge, inner], axis=1)

    @property
    def _stored(self) -> DeviceMatrix:
        """Without its centre, if that can be allowed for afterwards."""
        return self if self.centre is None or self.is_far else replace(self, centre=None)

    def to_array(self) -> np.ndarray:
        raise TypeError("X is on a device, and is not copied unasked. Ask for NumPy values with Block.for_host.")

    def for_host(self) -> CopyingMatrix:
        return CopyingMatrix(self.device, self.values, self.centre, self.chosen, self.is_far)

    def in_tiles(self, dtype: Any = None, copies: int = 0) -> Iterator[tuple[slice, Any]]:
        """Some rows at a time, with their `floats`. They are few enough for the caller to make so many `copies`."""
        (n, width), on_cpu, dtype = self.values.shape, str(self.device.place) == "cpu", dtype or self.device.xp.float64
        as_stored = self.centre is None and self.chosen is None and self.values.dtype == dtype
        if as_stored and not (copies or on_cpu):
            yield slice(0, n), self.values
            return
        for rows in tiles(n, max(copies, 1) * (1 + width), min(TILE, TILE_ON_CPU) if on_cpu else TILE, fewest_rows=1):
            rows = slice(*rows.indices(n))
            yield rows, self._centred(self.values[rows, :], dtype)

    def floats(self) -> Any:
        """All the values, centred, in float64."""
        return self._centred(self.values, self.device.xp.float64)

    def _centred(self, values: Any, dtype: Any) -> Any:
        device, xp = self.device, self.device.xp
        values = values if self.chosen is None else self._take(values, self.chosen, axis=1)
        if values.dtype not in (xp.float32, xp.float64):
            values = device.cast(values, dtype)
        if self.centre is not None:  # It is among the values, so their own type holds it exactly.
            values = values - (
                self.centre_there if dtype == xp.float64 else device.cast(self.centre_there, values.dtype)
            )
        return device.cast(values, dtype)

    @cached_property
    def centre_there(self) -> Any:
        return self.device.put(np.zeros(self.shape[1]) if self.centre is None else self.centre)

    def _transposed_times(self, values: Any, squared: bool) -> Any:
        return sum(values[:, rows] @ (X * X if squared else X) for rows, X in self.in_tiles(copies=int(squared)))

    def _joined(self, pieces: list[Any]) -> Any:
        return self.device.xp.concat(pieces, axis=1) if pieces[1:] else pieces[0]

    def _take(self, values: Any, index: Any, axis: int) -> Any:
        return self.device.xp.take(values, self.device.put(index, self.device.xp.int64), axis=axis)


def _sweep(device: Device, loss: Any, gradient: Any, logits: Any) -> Sweep:
    return Sweep(Unfetched(loss), Unfetched(gradient), Resident(device, logits))  # type: ignore[arg-type]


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
    for rows, tile in X.in_tiles(copies=1):
        weighted = tile.T * weight[rows]
        inner, edge = inner + weighted @ tile, edge + xp.sum(weighted, axis=1)
    total, sums, gram = X.device.fetch(xp.sum(weight), edge, inner)
    gram = np.block([[total, sums], [sums[:, None], (gram + gram.T) / 2]])
    return gram if head is None else gram[np.append(0, 1 + head)]


@many_class_hessian.register
def _many_class_hessian(curvature: DeviceCurvature, X: DeviceMatrix, k: int, basis: np.ndarray | None) -> np.ndarray:
    """All pairs of classes in one product, since each pair alone would cost a read of X and a wait."""
    device, xp = X.device, X.device.xp
    root, axes = (
        xp.sqrt(curvature.mass) * xp.sqrt(curvature.probability),
        None if basis is None else device.put(basis.T),
    )
    width, pairs = 1 + X.shape[1] if basis is None else basis.shape[1], 0.0
    for rows, tile in X.in_tiles(copies=-(-k * width // (1 + X.shape[1]))):
        if axes is None:
            columns = xp.concat([xp.ones_like(root[:1, rows]), tile.T])
        else:
            columns = axes[:, 1:] @ tile.T + axes[:, :1]
        scaled = xp.reshape(root[:, None, rows] * columns, (k * width, -1))
        pairs = pairs - scaled @ scaled.T
    return with_diagonal(to_host(pairs).reshape(k, width, k, width))
