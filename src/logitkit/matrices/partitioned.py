"""Rows that are never in this process's memory together: streamed from files, or kept on a cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import count, starmap
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Cost
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.blocks import add, progress
from logitkit.runtime.threads import in_order, thread_pool

P = TypeVar("P", covariant=True)
Q = TypeVar("Q")
T = TypeVar("T")

READING = 5  # Nanoseconds to read and decode one value.
SAMPLE_ROWS = 2**16  # A fit to this many is about three Newton steps from the optimum of all rows.
SAMPLE_VALUES = 2**21  # 16 MB: wide rows make a smaller sample.
FEWEST_OF_A_CLASS = 8  # From each part, so that a sample has every class,
MOST_FOR_CLASSES = 256  # but no more than this for all its classes together: there may be thousands.
SAMPLE_MULTIPLE = 4  # A pass is expensive here, so samples are this many times larger than in memory.
THINNING = 17  # A prime, so that the rows taken follow no usual period of the data.


class Parts(Protocol[P]):
    """Pieces of the data, in a fixed order. There is at least one."""

    @property
    def are_kept(self) -> bool:
        """In some process's memory. Otherwise each pass reads them again."""

    def sum(self, function: Callable[[P], T]) -> T:
        """One pass. The results are added by `runtime.blocks.add`."""

    def map(self, function: Callable[[int, P], Q]) -> Parts[Q]:
        """The parts `function(position, part)`. The function may be a generator."""

    def fetching(self, n_values: int) -> float:
        """What a pass over this many values costs before any work, in the nanoseconds of `Cost`."""


class Drawn(NamedTuple):
    """What the first pass keeps, with an entry for each part. They are joined by `runtime.blocks.add`."""

    lengths: list[int]  # All of the part's rows.
    samples: list[Any]  # The rows drawn. A part without rows has no entry here, or in `chances`.
    chances: list[np.ndarray]  # The probability with which each was drawn.


@dataclass(frozen=True, eq=False)
class PartitionedSource:
    parts: Parts[Iterable[Block]]  # Centred, and with their `start`.
    n_rows: int
    drawn: MemorySource  # A sample, with the blocks' centre. It was drawn during the first pass.
    chances: np.ndarray  # The probability with which each of its rows was drawn. They keep their own weights.
    fetching: float
    changes: tuple[Callable[[Block], Block], ...] = ()  # Applied in each pass, so that nothing is copied.

    @staticmethod
    def of(
        parts: Parts[P],
        encode: Callable[[int, P], Iterable[Block]],
        drawn: Drawn,
        sample: MemorySource,
        n_columns: int,
    ) -> PartitionedSource:
        """`sample` is `drawn` as a design, and its centre becomes that of all rows. `n_columns` are read in a pass.

        `encode(position, part)` gives a part's blocks: not centred, and with `start` counted within the part.
        """
        starts = np.cumsum([0, *drawn.lengths]).tolist()
        blocks = parts.map(partial(_placed_blocks, encode, starts, sample.centre))
        chances = np.concatenate(drawn.chances)
        return PartitionedSource(blocks, starts[-1], sample, chances, parts.fetching(starts[-1] * n_columns))

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.drawn.shape[1]

    @property
    def centre(self) -> np.ndarray:
        return self.drawn.centre

    @property
    def cost(self) -> Cost:
        drawn, scale = self.drawn.cost, self.n_rows / self.drawn.shape[0]
        return Cost(drawn.product * scale + self.fetching, drawn.gram * scale, drawn.values * scale)

    @property
    def exclusive(self) -> np.ndarray:
        return self.drawn.exclusive

    @property
    def weighted(self) -> bool:
        return self.drawn.weighted

    def sum(self, function: Callable[[Block], T]) -> T:
        return self.parts.sum(partial(_sum_blocks, function, self.changes))

    def map(self, function: Callable[[Block], Block]) -> PartitionedSource:
        return replace(self, drawn=self.drawn.map(function), changes=(*self.changes, function))

    def columns(self, index: np.ndarray) -> PartitionedSource:
        change = partial(_with_columns, index)
        return replace(self, drawn=self.drawn.columns(index), changes=(*self.changes, change))

    def sample(self, size: int) -> MemorySource:
        """A uniform subsample of the rows drawn, which keeps their balance of classes."""
        size, available, outcome = SAMPLE_MULTIPLE * size, self.drawn.shape[0], self.drawn.whole.outcome
        weighted = outcome._replace(weight=outcome.weights() / self.chances)
        sample = MemorySource(self.drawn.whole._replace(outcome=weighted), self.centre)
        return sample if size >= available else sample.draw(np.ones(available), size)

    def thinned(self) -> PartitionedSource | None:
        """One row in `THINNING`, weighted to stand for all: a large sample that stays in place. It serves only sums.

        It is None if that would read all rows again, or if some rows may count for far more than others.
        """
        if self.weighted or not self.parts.are_kept:
            return None
        return replace(self, n_rows=-(-self.n_rows // THINNING), changes=(*self.changes, _thinned))

    def subset(self, size: int) -> MemorySource:
        return self.drawn.subset(size)


def sampling_rate(n_rows: float, n_columns: int) -> float:
    """The fraction of each part's rows to draw."""
    return min(SAMPLE_ROWS, SAMPLE_VALUES // n_columns) / max(n_rows, 1)


def draw_by_class(
    take: Callable[[np.ndarray], Any], classes: np.ndarray, weights: np.ndarray, rate: float, seed: int
) -> Drawn:
    """A stratified sample of one part: about `rate` of its rows, which `take` copies from their positions.

    The part's classes get equal shares, so rare events are all kept. Within a class, probability follows weight.
    """
    codes = classes.astype(np.intp)
    totals = np.bincount(codes, weights)
    n_classes = max(int(np.count_nonzero(totals)), 1)
    quota = max(rate * len(codes), min(FEWEST_OF_A_CLASS * n_classes, MOST_FOR_CLASSES)) / n_classes
    chance = weights * (quota / np.where(totals > 0, totals, np.inf)).take(codes)
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(chance), np.float32) < chance)
    if not rows.size and chance.any():
        rows = chance.argmax(keepdims=True)
    return Drawn([len(codes)], [take(rows)], [np.minimum(chance[rows], 1)])


def _placed_blocks(
    encode: Callable[[int, Any], Iterable[Block]], starts: list[int], centre: np.ndarray, position: int, part: Any
) -> Iterator[Block]:
    for block in encode(position, part):
        yield block._replace(X=block.X.centred(centre), start=starts[position] + block.start)


def _sum_blocks(
    function: Callable[[Block], Any], changes: Iterable[Callable[[Block], Block]], blocks: Iterable[Block]
) -> Any:
    total = None
    for whole in blocks:
        changed = reduce(lambda block, change: change(block), changes, whole)
        for block in MemorySource(changed, np.empty(0)).blocks:  # Small enough to stay in cache.
            total = add(total, function(block._replace(start=whole.start + block.start)))
    return total


def _with_columns(index: np.ndarray, block: Block) -> Block:
    return block._replace(X=block.X.columns(index))


def _thinned(block: Block) -> Block:
    block = block.take(slice(None, None, THINNING))
    outcome = block.outcome._replace(weight=np.full(block.X.shape[0], float(THINNING)))
    return block._replace(outcome=Outcome(*map(np.ascontiguousarray, outcome)))


@dataclass(frozen=True, eq=False)
class Stream:
    """Parts that are read again for every pass, a few at a time."""

    read: Callable[[], Generator[Any, None, None]]
    expected: int  # About how many parts there are, for the progress bar.
    at_once: int = 4  # However many threads there are: this is what bounds memory.
    make: Callable[[int, Any], Any] = lambda _, part: part
    passes: Iterator[int] = field(default_factory=lambda: count(1))
    are_kept = False

    def sum(self, function: Callable[[Any], T]) -> T:
        slots = threading.Semaphore(self.at_once)

        def admitted(parts: Iterable[Any]) -> Iterator[list[Any]]:
            for position, part in enumerate(parts):
                slots.acquire()
                yield [position, part]

        def work(numbered: list[Any]) -> T:
            try:
                return function(self.make(*numbered))
            finally:
                numbered.clear()  # The pool keeps its arguments for a while.
                slots.release()

        with thread_pool(), closing(self.read()) as parts:
            shown = progress(parts, f"Pass {next(self.passes)} over the data", self.expected)
            return reduce(add, in_order(work, admitted(shown)))

    def each(self) -> Generator[Any, None, None]:
        with closing(self.read()) as parts:
            yield from starmap(self.make, enumerate(parts))

    def map(self, function: Callable[[int, Any], Any]) -> Stream:
        return replace(self, make=lambda position, part: function(position, self.make(position, part)))

    def fetching(self, n_values: int) -> float:
        return READING * n_values
