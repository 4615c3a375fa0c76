"""Rows held in memory, summed on threads."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from logitkit.matrices.dense import MOST_VALUES, Dense, SmallDense
from logitkit.matrices.source import Block, Cost, Source
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import kernel
from logitkit.runtime.threads import in_runs, shared_sum, thread_pool

T = TypeVar("T")

# Blocks are sized by the cost of one product with them, in nanoseconds.
SMALLEST_BLOCK = 2.5e5  # Below this, handing a block to a thread costs more than it saves.
LARGEST_BLOCK = 4e6  # Above this, a block's temporaries leave the cache and Ctrl-C waits.
SHARED_GRAM = 2e6  # A Gram matrix that costs more is worth two threads, however cheap a product is.
USUAL_BLOCKS = 32
FEWEST_ROWS = 480  # Shorter columns do not stream from memory.
COST_PER_COLUMN = 16  # A block's result has an entry for each column, and must be cheap beside the block.
COST_PER_ROW = 5  # The likelihood's share.

GOLDEN = (5**0.5 - 1) / 2


class MemorySource:
    def __init__(self, whole: Block, centre: np.ndarray, block_cost: float | None = None) -> None:
        """`whole` is already centred. `MemorySource.of` is the usual way in."""
        self.whole = whole._replace(start=0)
        self.centre = centre
        self.shape = whole.X.shape
        self.known_sums: np.ndarray | None = None  # Σ w·x of the centred columns, once a pass has come by them.
        self._block_cost = block_cost

    @classmethod
    def of(cls, whole: Block, centred: bool) -> MemorySource:
        """Only a model with an intercept can work with centred columns."""
        if not centred:
            return cls(whole, np.zeros(whole.X.shape[1]))
        centre = whole.X.typical_values()
        X = whole.X.centred(centre)
        if isinstance(X, Dense) and X.shape[0] * X.shape[1] <= MOST_VALUES:
            X = SmallDense(X.to_array())
        return cls(whole._replace(X=X), centre)

    @cached_property
    def cost(self) -> Cost:
        return self.whole.X.cost

    @property
    def exclusive(self) -> np.ndarray:
        return self.whole.X.exclusive

    @property
    def weighted(self) -> bool:
        return self.whole.outcome.weight.size > 0

    @cached_property
    def blocks(self) -> list[Block]:
        """They depend only on the data's shape. Their number is a power of two, so that threads finish together."""
        n, p = self.shape
        total = self.cost.product + COST_PER_ROW * n
        each = self._block_cost or min(max(total / USUAL_BLOCKS, SMALLEST_BLOCK), LARGEST_BLOCK)
        most = total / max(each, COST_PER_COLUMN * p)
        most = min(max(most, 2 * (self.cost.gram > SHARED_GRAM)), n / FEWEST_ROWS)
        if most < 2:
            return [self.whole]
        count = 2 ** int(np.log2(most) + 1e-9)
        return [self.whole.take(slice(*ends)) for ends in pairwise(n * k // count for k in range(count + 1))]

    def sum(self, function: Callable[[Block], T]) -> T:
        with thread_pool():
            return shared_sum(function, self.blocks)

    def map(self, function: Callable[[Block], Block]) -> MemorySource:
        whole = function(self.whole)
        return self if whole is self.whole else MemorySource(whole, self.centre)

    def columns(self, index: np.ndarray) -> MemorySource:
        return MemorySource(self.whole._replace(X=self.whole.X.columns(index)), self.centre[index])

    def in_blocks_costing(self, cost: float) -> MemorySource:
        return MemorySource(self.whole, self.centre, cost)

    def sample(self, size: int) -> MemorySource:
        """Each class gets an equal share of the sample, as far as its rows go."""
        return self.draw(self._balanced_shares, size)

    def subset(self, size: int) -> MemorySource:
        n = self.shape[0]
        if size >= n:
            return self
        with thread_pool():  # Uneven steps, so that the rows follow no period of the data.
            rows = ((np.arange(size) + np.arange(size) * GOLDEN % 1) * (n / size)).astype(np.intp)
            return MemorySource(self.whole.take(rows), self.centre)

    @cached_property
    def _balanced_shares(self) -> np.ndarray:
        outcome, n = self.whole.outcome, self.shape[0]
        shares = np.empty(n)

        def class_totals(rows: slice) -> np.ndarray:
            totals = np.zeros(n_classes)
            _add_by_class(*outcome.take(rows)[:2], totals)
            return totals

        with thread_pool():
            n_classes = int(np.ceil(max(in_runs(lambda rows: outcome.y[rows].max(), n)))) + 1
            totals = np.sum(in_runs(class_totals, n), axis=0)
            in_runs(lambda rows: _share_within_class(*outcome.take(rows)[:2], totals, shares[rows]), n)
        return shares

    def draw(self, shares: np.ndarray, size: int) -> MemorySource:
        """About `size` rows, with probability proportional to `shares` and inverse probability weights. No seed."""
        X, outcome, _, clusters = self.whole

        def picked(run: slice) -> tuple[np.ndarray, ...]:
            rows = np.empty(len(shares[run]), np.intp)
            rows = rows[: _pick(shares[run], rate, run.start, rows)]
            own = outcome.take(rows)
            return rows, *own._replace(weight=own.weights() / np.minimum(rate * shares[rows], 1))

        with thread_pool():
            rate = size / sum(in_runs(lambda run: shares[run].sum(), len(shares)))
            rows, *own = map(np.concatenate, zip(*in_runs(picked, len(shares)), strict=True))
            drawn = Block(X.rows(rows), Outcome(*own), 0, None if clusters is None else clusters[rows])
        return MemorySource(drawn, self.centre)


def shared_out(source: Source, cost: float) -> Source:
    """Few rows in memory, in as many blocks as suit passes that cost so much."""
    if not isinstance(source, MemorySource) or len(source.blocks) >= USUAL_BLOCKS:
        return source
    count = min(max(cost / SMALLEST_BLOCK, 1), USUAL_BLOCKS)
    return source.in_blocks_costing((source.cost.product + COST_PER_ROW * source.shape[0]) / count)


def whole_block(source: Source) -> Block:
    """For a family that refuses rows that are not all in memory."""
    assert isinstance(source, MemorySource)
    return source.whole


@kernel
def _add_by_class(y: np.ndarray, weight: np.ndarray, totals: np.ndarray) -> None:
    """totals (classes,) += weight (n,), or 1 if that is empty. y (n,); any events among the trials make an event."""
    for i in range(y.size):
        totals[int(np.ceil(y[i]))] += weight[i] if weight.size else 1.0


@kernel
def _share_within_class(y: np.ndarray, weight: np.ndarray, totals: np.ndarray, shares: np.ndarray) -> None:
    """shares (n,) = each row's part of its class's total. The others are as for `_add_by_class`."""
    for i in range(y.size):
        shares[i] = (weight[i] if weight.size else 1.0) / max(totals[int(np.ceil(y[i]))], 1e-300)


@kernel
def _pick(shares: np.ndarray, rate: float, first: int, rows: np.ndarray) -> int:
    """Put the rows drawn, each with probability rate·shares (n,), at the front of rows (n,), and return their count.

    Multiples of the golden ratio, modulo 1, replace random numbers: they spread evenly and match no period in the data.
    """
    count = 0
    for i in range(shares.size):
        turns = (first + i + 1) * GOLDEN
        rows[count] = first + i
        count += turns - np.floor(turns) < rate * shares[i]
    return count
