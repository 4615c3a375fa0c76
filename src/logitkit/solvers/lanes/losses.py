"""The lanes' losses and gradients, and the duality gap that proves each one's optimum.

The intercept is eliminated throughout: it follows any move of the coefficients to where it is best, to first order.
So the gradient is that after a Newton step in the intercept alone, which is also the dual point that
`solvers/duality.py` takes for a ridge. The proof therefore costs no pass of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import formula, helper, kernel
from logitkit.runtime.elementary import exp_negative, exp_single, log1p_single, log1p_unit
from logitkit.runtime.threads import shared_sum
from logitkit.solvers.duality import SHORT_MOVE, divergence_bound
from logitkit.solvers.lanes.registers import LANES, get, like, put
from logitkit.solvers.lanes.rows import LaneRows, RowBlock, Shifted
from logitkit.solvers.lanes.workspace import Workspace

TILE_ROWS = 32  # Their logits stay in the first-level cache between one loop and the next.
NEGLIGIBLE_VARIANCE = np.float32(1e-17)  # Less counts as none, so that float32 stays clear of slow subnormal numbers.
# A row whose logit is far on the wrong side curves so slightly that Newton's step would throw it far past its place.
# Beyond this logit, a cautious step gives it about the mean curvature of its way back, which is so much over the logit.
SURPRISING_LOGIT, CURVATURE_ON_THE_WAY = 2.0, 0.75
LOWEST_EXPONENT = np.float32(-40)  # In float32, where eˣ is then below `NEGLIGIBLE_VARIANCE`.


class Sums(NamedTuple):
    """Over the rows, for each lane."""

    loss: np.ndarray
    residual: np.ndarray
    curvature: np.ndarray


class Losses:
    """It holds the residuals and curvature of the point that was last evaluated."""

    def __init__(self, rows: LaneRows, space: Workspace, outcomes: Sequence[Outcome]) -> None:
        """One outcome for each lane. Their y is 0 or 1, and they have the same offset."""
        offset = outcomes[0].offset
        self._rows, self._space = rows, space
        self._offset = offset[rows.order] if offset.size else np.zeros(len(rows.order))
        ys, weights = zip(*((own.y, own.weight) for own in outcomes), strict=True)
        _sign_weights(ys, weights, rows.order, space.signed)

    def evaluate(self, intercept: np.ndarray, coef: np.ndarray, cautious: bool = False) -> Sums:
        """In the precision of `coef`. A `cautious` curvature is not the loss's own, and gives no proof."""
        space = self._space
        self._residuals = by_row = space.by_row[coef.dtype.type]

        def on_block(block: RowBlock) -> np.ndarray:
            own, sums, scratch = block.rows, np.zeros((3, LANES)), np.empty((2, TILE_ROWS * LANES), coef.dtype)
            block.times(coef, by_row[own])
            signed, values, curvature = (each[own].ravel() for each in (space.signed, by_row, space.curvature))
            _residuals(signed, self._offset[own], intercept, cautious, values, curvature, scratch, sums)
            return sums

        self.sums = Sums(*shared_sum(on_block, self._rows.blocks))
        return self.sums

    @property
    def intercept_step(self) -> np.ndarray:
        """Newton's, with the coefficients held still."""
        return -self.sums.residual / self.sums.curvature if self._rows.has_intercept else np.zeros(LANES)

    def gradient(self) -> np.ndarray:
        """Of the loss after that step, to first order. A product overwrites it, and the residuals too."""
        residuals, blocks = self._residuals, self._rows.blocks
        factors = Shifted(residuals, self._space.curvature, -self.intercept_step[None].astype(residuals.dtype))

        def fill(at: int, out: np.ndarray) -> None:
            blocks[at].transposed_times(factors.take(blocks[at].rows), out)

        return self._space.column_sums(fill, residuals.dtype.type)

    def gap(self, squared_gradient: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """From the squared length of the objective's gradient. At an exact point it is a proof."""
        step = self.intercept_step
        gap = divergence_bound(step**2 * self.sums.curvature) + squared_gradient / (2 * alpha)
        return np.where(np.abs(step) <= SHORT_MOVE, gap, np.inf)


@kernel
def _sign_weights(
    ys: tuple[np.ndarray, ...], weights: tuple[np.ndarray, ...], order: np.ndarray, signed: np.ndarray
) -> None:
    """signed (n, lanes) = the weight of row order[i], negative for an event. Each lane's weight is (n,) or empty."""
    for start in range(0, order.size, TILE_ROWS):
        for lane in range(LANES):
            y, weight = ys[lane], weights[lane]
            for i in range(start, min(start + TILE_ROWS, order.size)):
                signed[i, lane] = (1 - 2 * y[order[i]]) * (weight[order[i]] if weight.size else 1.0)


@kernel
def _residuals(
    signed: np.ndarray,
    offset: np.ndarray,
    intercept: np.ndarray,
    cautious: bool,
    values: np.ndarray,
    curvature: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """values (n, lanes) turn from x·coef into w·(p − y), and curvature (n, lanes) = w·p·(1 − p).

    signed (n, lanes); offset (n,); intercept (1, lanes); scratch (2, TILE_ROWS, lanes); sums (3, lanes), as `Sums`.
    """
    logits, losses = scratch[0], scratch[1]
    of_losses = of_residuals = of_curvature = like(sums, 0)
    for start in range(0, offset.size, TILE_ROWS):
        count = min(TILE_ROWS, offset.size - start)
        for i in range(count):
            put(logits, i, get(intercept, 0) + offset[start + i] + get(values, start + i))
        tile = slice(start * LANES, (start + count) * LANES)
        _of_logits(logits, signed[tile], losses, values[tile], curvature[tile])
        if cautious:
            _stiffen(logits, signed[tile], curvature[tile])
        for i in range(count):
            of_losses += get(losses, i)
            of_residuals += get(values, start + i)
            of_curvature += get(curvature, start + i)
    put(sums, 0, of_losses)
    put(sums, 1, of_residuals)
    put(sums, 2, of_curvature)


@helper
def _of_logits(z: np.ndarray, signed: np.ndarray, loss: np.ndarray, residual: np.ndarray, bend: np.ndarray) -> None:
    """Over the length of signed, and in the precision of z. In one loop, each step would wait for the last."""
    one, zero = z.dtype.type(1), z.dtype.type(0)
    for k in range(signed.size):
        residual[k] = _exp_negative(-abs(z[k]))
    for k in range(signed.size):
        loss[k] = _log1p_unit(residual[k])
    for k in range(signed.size):
        sign, odds = z.dtype.type(signed[k]), residual[k]
        against = z[k] if sign > zero else -z[k]  # The log odds of the class that the row does not have.
        likelier = one / (one + odds)
        loss[k] = abs(sign) * (loss[k] + max(against, zero))
        residual[k] = sign * (likelier if against > zero else odds * likelier)
        bend[k] = abs(sign) * odds * likelier * likelier if odds > NEGLIGIBLE_VARIANCE else zero


@formula
def _exp_negative(x: Any) -> Any:
    if isinstance(x, np.float32):
        return exp_single(max(x, LOWEST_EXPONENT))
    return exp_negative(x)


@formula
def _log1p_unit(x: Any) -> Any:
    if isinstance(x, np.float32):
        return log1p_single(x)
    return log1p_unit(x)


@helper
def _stiffen(z: np.ndarray, signed: np.ndarray, bend: np.ndarray) -> None:
    for k in range(signed.size):
        if signed[k] * z[k] > SURPRISING_LOGIT * abs(signed[k]):
            bend[k] = abs(signed[k]) * min(CURVATURE_ON_THE_WAY / abs(z[k]), 0.25)
