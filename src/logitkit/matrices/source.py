"""What the rest of the package asks of a source of rows."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from logitkit.matrices.matrix import Cost, Matrix
from logitkit.responses.likelihood import Outcome

T = TypeVar("T")


class Block(NamedTuple):
    """Some consecutive rows."""

    X: Matrix
    outcome: Outcome
    start: int = 0  # The position of the first among all the source's rows.
    clusters: np.ndarray | None = None  # Each row's cluster, numbered from 0 over the whole source.

    def take(self, rows: slice | np.ndarray) -> Block:
        start = self.start + (rows.start or 0) if isinstance(rows, slice) else 0
        clusters = None if self.clusters is None else self.clusters[rows]
        return Block(self.X.rows(rows), self.outcome.take(rows), start, clusters)

    def for_host(self) -> Block:
        """For code that needs all of NumPy: the outcome, and X's results for each row, as NumPy arrays.

        Here they are so already. On a device this is the one way to have them copied, and X stays where it is.
        """
        return self


class Source(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def centre(self) -> np.ndarray:
        """What has been subtracted from the columns of every block."""

    @property
    def cost(self) -> Cost:
        """Over all blocks. `product` includes what it takes to fetch them."""

    @property
    def exclusive(self) -> np.ndarray:
        """As `Matrix.exclusive`."""

    @property
    def weighted(self) -> bool:
        """If not, every row's weight is 1."""

    def sum(self, function: Callable[[Block], T]) -> T:
        """One pass: the results for every block, added by `runtime.blocks.add` in a fixed order.

        The function may run on another thread or machine, and must leave the block as it is.
        """

    def map(self, function: Callable[[Block], Block]) -> Source:
        """The same rows, changed block by block: other weights, labels or offsets."""

    def columns(self, index: np.ndarray) -> Source:
        """The same rows, with the columns at these increasing positions."""

    def sample(self, size: int) -> Source:
        """About `size` rows in memory, weighted to stand for all of them. Only speed may depend on it."""

    def subset(self, size: int) -> Source:
        """About `size` of the rows, at hand and with their own weights. Their Hessian lies below that of all."""


def for_host(source: Source) -> Source:
    """With `Block.for_host` of every block. It serves a diagnosis, and is not for a solver."""
    return source.map(methodcaller("for_host"))


class Membership(NamedTuple):
    """One grouping factor. Some of its levels may have no rows."""

    name: str
    codes: np.ndarray  # Each row's level, as int32.
    n_levels: int
    # Of random effects alone:
    terms: tuple[str, ...] = ()
    values: np.ndarray = np.empty((0, 0))  # Terms by rows.
    blocks: tuple[slice, ...] = ()  # The terms whose effects may be correlated.

    def take(self, rows: slice | np.ndarray) -> Membership:
        return self._replace(codes=self.codes[rows], values=self.values[:, rows] if self.terms else self.values)

    def lies_within(self, outer: Membership) -> bool:
        """Whether the rows of each level share a level of that factor."""
        parents = np.empty(self.n_levels, np.int32)
        parents[self.codes] = outer.codes
        return np.array_equal(parents[self.codes], outer.codes)
