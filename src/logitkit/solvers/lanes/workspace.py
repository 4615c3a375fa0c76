"""The arrays of one batch of lanes. The next batch takes them over, because new pages cost as much as ten products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from logitkit.runtime.simd import aligned_zeros
from logitkit.runtime.threads import in_order
from logitkit.solvers.lanes.registers import LANES
from logitkit.solvers.lanes.rows import LaneRows


class Vectors(NamedTuple):
    """Those of conjugate gradients. Each is columns by lanes, in float32."""

    step: np.ndarray
    residual: np.ndarray
    direction: np.ndarray
    preconditioner: np.ndarray  # A diagonal, inverted.


class Workspace:
    """Each array's last axis is along lanes. It holds whatever the last batch left in it."""

    def __init__(self, rows: LaneRows) -> None:
        (n, p), precisions = rows.shape, (np.float32, np.float64)
        self.signed = aligned_zeros(n, LANES, dtype=np.float64)  # Each row's weight, negative for an event.
        self.curvature, self.thinned = aligned_zeros(2, n, LANES)
        self.by_row = {kind: aligned_zeros(n, LANES, dtype=kind) for kind in precisions}
        self.coef = aligned_zeros(p, LANES, dtype=np.float64)
        self.vectors = Vectors(*aligned_zeros(len(Vectors._fields), p, LANES))
        self._by_block = {kind: aligned_zeros(len(rows.blocks), p, LANES, dtype=kind) for kind in precisions}

    def column_sums(self, fill: Callable[[int, np.ndarray], None], precision: Any) -> np.ndarray:
        """Of what `fill` writes for the block at each position. The next call overwrites the result."""
        parts = self._by_block[precision]
        list(in_order(lambda at: fill(at, parts[at]), range(len(parts))))
        for part in parts[1:]:
            parts[0] += part
        return parts[0]


@contextmanager
def borrowed(rows: LaneRows) -> Iterator[Workspace]:
    try:
        space = rows.spare.pop()
    except IndexError:  # Asking first would be a race between threads.
        space = Workspace(rows)
    yield space
    rows.spare.append(space)
