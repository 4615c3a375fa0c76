"""A model of each class's own block of the many-class Hessian, on a device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

from logitkit.backends.device import matrix
from logitkit.backends.device.arrays import draw_rows
from logitkit.matrices.source import Block
from logitkit.runtime.blocks import tiles
from logitkit.solvers.curvature.dense_products import FLOAT32_SHIFT, GRAM_ROWS_PER_COLUMN

POOLED_ROWS_PER_COLUMN = 32


class ByClass:
    """With its intercept eliminated, a class's block is the columns' weighted covariance, plus the ridge.

    The means are exact, and the covariance comes from rows drawn by their weight. If it is `pooled`, the classes
    differ only in their means and in the size of their covariance, and one factorisation serves them all.
    """

    def __init__(
        self, X: matrix.DeviceMatrix, variances: Iterable[tuple[Block, Any]], free: Any, ridge: Any, pooled: bool
    ) -> None:
        """`variances` gives each block of X with its rows' weights for each class."""
        device, xp, (n, p) = X.device, X.device.xp, X.shape
        self._X, self._free, self._ridge = X, device.cast(free[1:]), device.cast(ridge[1:])
        sums, candidates, shares = 0.0, [], []
        for block, variance in variances:
            k, own = variance.shape[0], cast(matrix.DeviceMatrix, block.X).back(variance)
            size = -(-min(POOLED_ROWS_PER_COLUMN * p, 4 * n) // k) if pooled else GRAM_ROWS_PER_COLUMN * p
            sums = sums + own
            candidates.append(block.start + draw_rows(device, device.cast(variance), size))
            shares.append(xp.broadcast_to(device.cast(own[:, :1]), (k, size)))
        self._keep_means(sums, free)

        # Each block has offered as many rows as any other, so they are drawn again by their blocks' weights.
        chosen = xp.concat(candidates, axis=1)
        if candidates[1:]:
            places = draw_rows(device, xp.concat(shares, axis=1), size)
            places += chosen.shape[1] * xp.arange(k, device=device.place)[:, None]
            chosen = xp.reshape(xp.take(xp.reshape(chosen, (-1,)), xp.reshape(places, (-1,))), (k, size))
        self._scales = xp.mean(self._totals) / self._totals if pooled else 1.0
        self._inflations: list[Any] = []
        runs = [slice(0, k)] if pooled else _runs(k, p**2)
        self._whiteners = [(run, self._whitener(self._covariances(run, chosen[run, :], pooled))) for run in runs]

    def solve(self, vector: Any) -> Any:
        xp, first, p = self._X.device.xp, vector[:, :1], self._X.shape[1]
        centred, parts = vector[:, 1:] - first * self._means, []
        for classes, W in self._whiteners:
            own = xp.reshape(centred[classes, :], (W.shape[0], -1, p))
            parts.append(xp.reshape(own @ xp.matrix_transpose(W) @ W, (-1, p)))
        slopes = xp.concat(parts) * self._scales
        return xp.concat([first / self._totals - xp.sum(self._means * slopes, axis=1, keepdims=True), slopes], axis=1)

    def largest_inflation(self) -> float:
        """The variance inflation factor of the column that the others come nearest to explaining, under the ridge."""
        return float(self._X.device.fetch(self._X.device.xp.stack(self._inflations))[0].max())

    def _keep_means(self, sums: Any, free: Any) -> None:
        device = self._X.device
        self._totals = device.xp.where(sums[:, :1] > 0, sums[:, :1], device.put(1.0, sums.dtype))
        self._means = sums[:, 1:] / self._totals * (free[0] * free[1:])

    def _covariances(self, classes: slice, chosen: Any, pooled: bool) -> Any:
        """From the `chosen` rows of each of these classes, times its total weight. If `pooled`, their one mean."""
        device, xp, (k, size), p = self._X.device, self._X.device.xp, chosen.shape, self._X.shape[1]
        means, totals = (device.cast(own[classes, None, :]) for own in (self._means, self._totals))
        scale, total = xp.sqrt(totals / (k * size if pooled else size)) * self._free, 0.0
        for run in _runs(size, k * p):
            rows = xp.reshape(self._X.rows(xp.reshape(chosen[:, run], (-1,))).floats(), (k, -1, p))
            rows -= means
            rows *= scale
            rows = xp.reshape(rows, (1, -1, p)) if pooled else rows
            total += xp.matrix_transpose(rows) @ rows
        return total

    def _whitener(self, covariances: Any) -> Any:
        device, xp = self._X.device, self._X.device.xp
        diagonal = xp.linalg.diagonal(covariances) + self._ridge
        added = xp.where(diagonal > 0, self._ridge + FLOAT32_SHIFT * diagonal, device.put(1.0))
        covariances += xp.eye(diagonal.shape[1], dtype=xp.float64, device=device.place) * added[:, None, :]
        W = device.inverse_root(covariances)
        self._inflations.append(xp.max(xp.sum(W * W, axis=1) * diagonal))
        return device.cast(W, xp.float32)


def _runs(count: int, values: int) -> list[slice]:
    """Of things that each need so many values: as many at a time as a quarter of a tile holds."""
    return [slice(*run.indices(count)) for run in tiles(count, values, matrix.TILE // 4, 1)]
