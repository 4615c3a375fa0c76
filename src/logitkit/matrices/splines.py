"""Columns that are cubic splines, beside any others. They are never written out.

All the columns of one spline are cubics in the same offset, with coefficients that depend only on the row's piece. So
a row is stored as its piece and its offset, and a product needs only the sums of the offset's powers in each piece.
That is the method of Li and Wood (2020) with pieces in place of bins, so nothing is rounded. Its cost does not grow
with the number of knots.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from logitkit.matrices.mixed import CROSS_TILE, Mixed
from logitkit.matrices.source import Cost, Matrix, Sweep, sweep_in_steps
from logitkit.matrices.sparse import Sparse, Storage, value_at
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import helper, kernel

POWERS = 4
PRODUCT, PAIR = 2, 5  # Nanoseconds for a row: in a product with one spline, and in the Gram block of two.


class Spline(NamedTuple):
    pieces: np.ndarray  # Each row's, as uint8.
    offsets: np.ndarray  # From the start of that piece.
    table: np.ndarray  # Pieces and powers, by columns.
    columns: np.ndarray  # Their positions in the whole matrix.

    @classmethod
    def of(cls, x: np.ndarray, breaks: np.ndarray, origins: np.ndarray, cubics: np.ndarray, start: int) -> Spline:
        """`cubics` is columns by pieces by powers. A row's piece is the number of breaks up to its x."""
        pieces, offsets = np.empty(len(x), np.uint8), np.empty(len(x))
        _locate(np.require(x, float, ["C", "A", "W"]), breaks, origins, pieces, offsets)
        return cls(pieces, offsets, cubics.reshape(len(cubics), -1).T.copy(), start + np.arange(len(cubics)))

    def rows(self, index: slice | np.ndarray) -> Spline:
        pieces, offsets = (np.ascontiguousarray(each[index]) for each in (self.pieces, self.offsets))
        return self._replace(pieces=pieces, offsets=offsets)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """values·X, for its own columns."""
        moments = np.zeros((len(values), len(self.table)))
        _add_moments(self.pieces, self.offsets, np.ascontiguousarray(values), moments)
        return moments @ self.table

    def cross(self, other: Matrix | Spline, weight: np.ndarray) -> np.ndarray:
        """The Gram block with the other's columns as rows."""
        if isinstance(other, Spline):
            moments = np.zeros((len(other.table), len(self.table)))
            _add_pairs(other.pieces, other.offsets, self.pieces, self.offsets, weight, moments)
            return other.table.T @ moments @ self.table
        if isinstance(other, Sparse):
            moments = np.zeros((other.n_columns, len(self.table)))
            _add_entries(other.storage, other.values, self.pieces, self.offsets, weight, moments)
            return moments @ self.table
        found = np.zeros((other.shape[1], len(self.columns)))
        if isinstance(other, Mixed):
            found[other.is_dense] = self.cross(other.dense, weight)
            found[~other.is_dense] = self.cross(other.sparse, weight)
            return found
        for tile in tiles(*other.shape, CROSS_TILE) if len(found) else ():
            found += self.rows(tile).sums(other.rows(tile).to_array().T * weight[tile])
        return found

    def to_array(self) -> np.ndarray:
        found = np.zeros((len(self.columns), len(self.pieces)))
        _add_values(self.pieces, self.offsets, self.table.T.copy(), found)
        return found.T


@dataclass(frozen=True, eq=False)
class WithSplines:
    """The splines are never centred."""

    rest: Matrix
    splines: tuple[Spline, ...]
    others: np.ndarray  # The positions of the columns of the rest.

    @property
    def shape(self) -> tuple[int, int]:
        return self.rest.shape[0], len(self.others) + sum(len(spline.columns) for spline in self.splines)

    @property
    def cost(self) -> Cost:
        (product, gram, values), (n, width), count = self.rest.cost, self.shape, len(self.splines)
        pairs = PAIR * n * count * (count + 1) / 2 + PRODUCT * count * values
        return Cost(product + PRODUCT * n * count, gram + pairs, values + n * (width - len(self.others)))

    @property
    def exclusive(self) -> np.ndarray:
        return self.others[self.rest.exclusive]

    def rows(self, index: slice | np.ndarray) -> WithSplines:
        return WithSplines(self.rest.rows(index), tuple(spline.rows(index) for spline in self.splines), self.others)

    def columns(self, index: np.ndarray) -> Matrix:
        splines, kept = [], np.isin(self.others, index)
        for spline in self.splines:
            if (own := np.isin(spline.columns, index)).any():
                places = np.searchsorted(index, spline.columns[own])
                splines.append(spline._replace(table=spline.table[:, own], columns=places))
        rest = self.rest.columns(np.flatnonzero(kept))
        return WithSplines(rest, tuple(splines), np.searchsorted(index, self.others[kept])) if splines else rest

    def typical_values(self) -> np.ndarray:
        centre = np.zeros(self.shape[1])
        centre[self.others] = self.rest.typical_values()
        return centre

    def centred(self, centre: np.ndarray) -> WithSplines:
        return replace(self, rest=self.rest.centred(centre[self.others]))

    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        out = np.ascontiguousarray(self.rest.times(np.ascontiguousarray(coef[:, self.others]), squared))
        for spline in self.splines:
            own = coef[:, spline.columns]
            if squared:
                for tile in tiles(len(spline.pieces), len(spline.columns)):
                    out[:, tile] += own @ spline.rows(tile).to_array().T ** 2
            else:
                _add_values(spline.pieces, spline.offsets, own @ spline.table.T, out)
        return out

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        out = np.empty((len(values), self.shape[1]))
        out[:, self.others] = self.rest.transposed_times(values, squared)
        for spline in self.splines:
            if squared:
                out[:, spline.columns] = [spline.cross(spline, np.ascontiguousarray(row)).diagonal() for row in values]
            else:
                out[:, spline.columns] = spline.sums(values)
        return out

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        gram, weight = np.empty(2 * [self.shape[1]]), np.ascontiguousarray(weight)

        def put(rows: np.ndarray, columns: np.ndarray, block: np.ndarray) -> None:
            gram[rows[:, None], columns], gram[columns[:, None], rows] = block, block.T

        put(self.others, self.others, self.rest.gram(weight))
        for spline in self.splines:
            put(self.others, spline.columns, spline.cross(self.rest, weight))
        for one, other in combinations_with_replacement(self.splines, 2):
            put(one.columns, other.columns, other.cross(one, weight))
        return gram if head is None else gram[head]

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        return sweep_in_steps(self, likelihood, theta, outcome)

    def to_array(self) -> np.ndarray:
        array = np.empty(self.shape)
        array[:, self.others] = self.rest.to_array()
        for spline in self.splines:
            array[:, spline.columns] = spline.to_array()
        return array


@helper
def _add_powers(out: np.ndarray, piece: int, factor: float, offset: float) -> None:
    """Add factor·[1, offset, offset², offset³] to that piece's part of out (4·pieces,)."""
    at, square = POWERS * np.intp(piece), offset * offset
    out[at] += factor
    out[at + 1] += factor * offset
    out[at + 2] += factor * square
    out[at + 3] += factor * offset * square


@kernel
def _locate(x: np.ndarray, breaks: np.ndarray, origins: np.ndarray, pieces: np.ndarray, offsets: np.ndarray) -> None:
    """Fill pieces and offsets (n,) for x (n,). Counting the breaks needs no branch, and so beats a search."""
    for i in range(x.size):
        piece = 0
        for at in range(breaks.size):
            piece += breaks[at] <= x[i]
        pieces[i], offsets[i] = piece, x[i] - origins[piece]


@kernel
def _add_values(pieces: np.ndarray, offsets: np.ndarray, cubics: np.ndarray, out: np.ndarray) -> None:
    """out (k, n) += each row's value under each of the cubics (k, 4·pieces)."""
    for k in range(len(out)):
        own, values = cubics[k], out[k]
        for i in range(pieces.size):
            at, t = POWERS * np.intp(pieces[i]), offsets[i]
            values[i] += own[at] + t * (own[at + 1] + t * (own[at + 2] + t * own[at + 3]))


@kernel
def _add_moments(pieces: np.ndarray, offsets: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """out (k, 4·pieces) += values (k, n) times each row's powers."""
    for k in range(len(out)):
        own, factors = out[k], values[k]
        for i in range(pieces.size):
            _add_powers(own, pieces[i], factors[i], offsets[i])


@kernel
def _add_pairs(
    first: np.ndarray, s: np.ndarray, second: np.ndarray, t: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """out (4·pieces, 4·pieces) += weight (n,) times the products of two splines' powers, of the offsets s and t."""
    for i in range(weight.size):
        at, factor = POWERS * np.intp(first[i]), weight[i]
        for power in range(POWERS):
            _add_powers(out[at + power], second[i], factor, t[i])
            factor *= s[i]


@kernel
def _add_entries(
    storage: Storage,
    values: np.ndarray | None,
    pieces: np.ndarray,
    offsets: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (p, 4·pieces) += weight (n,) times each sparse entry times its row's powers."""
    starts, indices = storage
    for i in range(weight.size):
        for entry in range(starts[i], starts[i + 1]):
            _add_powers(out[indices[entry]], pieces[i], weight[i] * value_at(values, entry, False), offsets[i])
