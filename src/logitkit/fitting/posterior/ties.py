"""Counting equal rows once. Ages, weeks and categories often repeat, and choosing smoothness takes many passes."""

from __future__ import annotations

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Source
from logitkit.runtime.compiling import kernel

FEWEST_ROWS = 10_000  # With fewer, a pass costs little beside the interpreter's work.
MOST_DISTINCT = 0.7  # As a share of the rows. With more, the copy saves too little.
PROBE_ROWS = 1000  # They give each column's size.
SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, for Fibonacci hashing.


def tallied(source: Source) -> Source | None:
    """The distinct rows, each with the weight of all its copies. None if they are not in memory, or seldom repeat.

    Rows are told apart by a random blend of their values. Two may differ in only their last digits and be merged, so
    the answer must still be held against all the rows.
    """
    n, width = source.shape
    if not isinstance(source, MemorySource) or n < FEWEST_ROWS:
        return None
    probe = source.subset(PROBE_ROWS).whole.X.to_array()
    sizes, blend = np.abs(probe).mean(axis=0), np.random.default_rng(0).uniform(1, 2, width + 2)
    coef = blend[None, 2:] / np.where(sizes > 0, sizes, 1)

    def on_block(block: Block) -> list[np.ndarray]:
        y, _, offset, *_ = block.outcome
        return [block.X.times(coef)[0] + blend[0] * y + (blend[1] * offset if offset.size else 0)]

    with np.errstate(all="ignore"):  # The fit's first pass reports what is not finite.
        keys = np.concatenate(source.sum(on_block))
    firsts, totals = np.empty(int(MOST_DISTINCT * n), np.intp), np.zeros(int(MOST_DISTINCT * n))
    slots = np.zeros(2 ** n.bit_length(), np.uint32)
    count = _tally(keys.view(np.uint64), source.whole.outcome.weights(), 64 - n.bit_length(), slots, firsts, totals)
    if not count or not np.isfinite(keys).all():
        return None
    rows = source.whole.take(firsts[:count])
    return MemorySource(rows._replace(outcome=rows.outcome._replace(weight=totals[:count])), source.centre)


@kernel
def _tally(
    keys: np.ndarray, weights: np.ndarray, shift: int, slots: np.ndarray, firsts: np.ndarray, totals: np.ndarray
) -> int:
    """Fill in each distinct key's first row and total weight, and return their count, or 0 if there is no room.

    keys and weights are (n,). slots (2⁶⁴ >> shift,) is a hash table of each key's number from 1, and starts as 0.
    """
    count = 0
    for i in range(keys.size):
        slot = np.intp((keys[i] * SCATTER) >> np.uint64(shift))
        while slots[slot] and keys[firsts[slots[slot] - 1]] != keys[i]:
            slot = (slot + 1) & (slots.size - 1)
        if not slots[slot]:
            if count == firsts.size:
                return 0
            firsts[count], slots[slot] = i, count + 1
            count += 1
        totals[slots[slot] - 1] += weights[i]
    return count
