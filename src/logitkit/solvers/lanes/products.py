"""Products with each lane's Hessian, in float32, with the intercept eliminated. They only steer the solver.

Most rows of a rare label hardly curve. So of sparse rows only a sample takes part, in which a row's chance follows its
curvature beside the ridge's. That bounds the share of the Hessian that any one of them stands for.
"""

from __future__ import annotations

import numpy as np

from logitkit.runtime.compiling import kernel
from logitkit.runtime.threads import in_order, shared_sum
from logitkit.solvers.lanes.registers import LANES, get, like, put
from logitkit.solvers.lanes.rows import LaneRows, RowBlock, Shifted
from logitkit.solvers.lanes.workspace import Workspace


class Products:
    """At the point that was last evaluated."""

    def __init__(self, rows: LaneRows, space: Workspace, full_curvature: np.ndarray) -> None:
        """A row is sure to be drawn if, in any lane, its curvature times its squared length is `full_curvature`."""
        self._rows, self._space = rows, space
        per_curvature = (1 / full_curvature)[None].astype(np.float32)

        def thinned(block: RowBlock) -> tuple[RowBlock, Shifted]:
            own = block.rows
            block, curvature = block.thinned(space.curvature[own], per_curvature, space.thinned[own])
            return block, Shifted(space.by_row[np.float32][own][: len(curvature)], curvature, self._shift)

        self._shift = np.zeros((1, LANES), np.float32)
        self._pieces = list(in_order(thinned, rows.blocks))

    def diagonal(self) -> np.ndarray:
        """Without the intercept's elimination."""

        def fill(at: int, out: np.ndarray) -> None:
            block, (_, curvature, shift) = self._pieces[at]
            block.squares_times(Shifted(curvature, curvature, np.zeros_like(shift)), out)

        return self._space.column_sums(fill, np.float32)

    def times(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """H·d, dᵀ·H·d, and the move of the intercept that goes with d."""

        def weighed(piece: tuple[RowBlock, Shifted]) -> np.ndarray:
            block, (moves, curvature, _) = piece
            block.times(direction, moves)
            _weigh(moves, curvature, sums := np.empty((3, LANES)))
            return sums

        def fill(at: int, out: np.ndarray) -> None:
            block, factors = self._pieces[at]
            block.transposed_times(factors, out)

        curvature, total, squares = shared_sum(weighed, self._pieces)
        mean = np.divide(total, curvature, out=np.zeros(LANES), where=(curvature > 0) & self._rows.has_intercept)
        self._shift[0] = mean
        return self._space.column_sums(fill, np.float32), squares - mean * total, -mean


@kernel
def _weigh(moves: np.ndarray, curvature: np.ndarray, sums: np.ndarray) -> None:
    """moves (n, lanes) *= curvature (n, lanes). sums (3, lanes) = Σ curvature·moveᵏ for k = 0, 1 and 2."""
    weight = total = squares = like(sums, 0)
    for i in range(len(moves)):
        weighed = get(moves, i) * get(curvature, i)
        weight += get(curvature, i)
        total += weighed
        squares += weighed * get(moves, i)
        put(moves, i, weighed)
    put(sums, 0, weight)
    put(sums, 1, total)
    put(sums, 2, squares)
