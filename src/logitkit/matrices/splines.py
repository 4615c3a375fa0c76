"""Columns that are cubic splines, beside any others. They are never written out.

All the columns of one spline are cubics in the same offset, with coefficients that depend only on the row's piece. So
a row is stored as its piece and its offset, and a product needs only the sums of the offset's powers in each piece.
That is the method of Li and Wood (2020) with pieces in place of bins, so nothing is rounded. Its cost does not grow
with the number of knots.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from logitkit.matrices.mixed import CROSS_TILE, Mixed
from logitkit.matrices.source import Cost, Matrix, Sweep, sweep_in_steps
from logitkit.matrices.sparse import Sparse, Storage, value_at
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.numba_internals import array_data

POWERS = 4
PRODUCT, PAIR = 1, 3  # Nanoseconds for a row: in a product with one spline, and in the Gram block of two.

# Rows by splines: each row's cell, which is the first of the four moments of its piece; and its offset in that piece.
Places = tuple[np.ndarray, np.ndarray]


class Cubics(NamedTuple):
    """One spline's columns, as functions of x. A row's piece is the number of breaks up to its x."""

    x: np.ndarray
    breaks: np.ndarray
    origins: np.ndarray  # Of each piece.
    coefficients: np.ndarray  # Columns by pieces by powers.
    start: int  # The position of the first column in the whole matrix.


class _Spline(NamedTuple):
    moments: slice  # Its part of the moments of all the splines.
    table: np.ndarray  # From those to its columns.
    columns: np.ndarray  # Their positions in the whole matrix.


@dataclass(frozen=True, eq=False)
class WithSplines:
    """The splines are never centred."""

    rest: Matrix
    others: np.ndarray  # The positions of the columns of the rest.
    splines: tuple[_Spline, ...]
    places: Places

    @classmethod
    def of(cls, rest: Matrix, others: np.ndarray, given: Sequence[Cubics]) -> WithSplines:
        shape, splines, first = (rest.shape[0], len(given)), [], 0
        places = np.empty(shape, np.uint16), np.empty(shape)
        for at, (x, breaks, origins, coefficients, start) in enumerate(given):
            _locate(np.require(x, float, ["C", "A", "W"]), breaks, origins, first, at, places)
            table = coefficients.reshape(len(coefficients), -1).T.copy()
            splines.append(_Spline(slice(first, first := first + len(table)), table, start + np.arange(table.shape[1])))
        return cls(rest, others, tuple(splines), places)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.places[0]), len(self.others) + sum(len(spline.columns) for spline in self.splines)

    @property
    def cost(self) -> Cost:
        rest, (n, width), count = self.rest.cost, self.shape, len(self.splines)
        pairs = PAIR * n * count * (count + 1) / 2 + PRODUCT * count * rest.values
        return Cost(rest.product + PRODUCT * n * count, rest.gram + pairs, rest.values + n * (width - len(self.others)))

    @property
    def exclusive(self) -> np.ndarray:
        return self.others[self.rest.exclusive]

    def rows(self, index: slice | np.ndarray) -> WithSplines:
        cells, offsets = (np.ascontiguousarray(each[index]) for each in self.places)
        return WithSplines(self.rest.rows(index), self.others, self.splines, (cells, offsets))

    def columns(self, index: np.ndarray) -> Matrix:
        kept, splines = np.isin(self.others, index), []
        for moments, table, columns in self.splines:
            own = np.isin(columns, index)
            splines.append(_Spline(moments, table[:, own], np.searchsorted(index, columns[own])))
        rest = self.rest.columns(np.flatnonzero(kept))
        if kept.sum() == len(index):
            return rest
        return WithSplines(rest, np.searchsorted(index, self.others[kept]), tuple(splines), self.places)

    def typical_values(self) -> np.ndarray:
        centre = np.zeros(self.shape[1])
        centre[self.others] = self.rest.typical_values()
        return centre

    def centred(self, centre: np.ndarray) -> WithSplines:
        return replace(self, rest=self.rest.centred(centre[self.others]))

    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        if squared:
            return np.hstack([coef @ self.rows(tile).to_array().T ** 2 for tile in tiles(*self.shape)])
        out = np.ascontiguousarray(self.rest.times(np.ascontiguousarray(coef[:, self.others])))
        cubics = np.hstack([coef[:, columns] @ table.T for _, table, columns in self.splines])
        _add_values(self.places, np.ascontiguousarray(cubics), out)
        return out

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        if squared:
            out = np.array([self._among(np.ascontiguousarray(row)).diagonal() for row in values])
        else:
            out = self._from_moments(self._moments(values))
        out[:, self.others] = self.rest.transposed_times(values, squared)
        return out

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        weight = np.ascontiguousarray(weight)
        gram, across = self._among(weight), self._from_moments(self._moments_of(self.rest, weight))
        across[:, self.others] = self.rest.gram(weight)
        gram[self.others], gram[:, self.others] = across, across.T
        return gram if head is None else gram[head]

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        return sweep_in_steps(self, likelihood, theta, outcome)

    def to_array(self) -> np.ndarray:
        (cells, offsets), array = self.places, np.empty(self.shape, order="F")
        array[:, self.others] = self.rest.to_array()
        for at, (moments, table, columns) in enumerate(self.splines):
            own = (cells[:, at, None] - moments.start).astype(np.uint16), offsets[:, at, None].copy()
            _add_values(own, table.T.copy(), values := np.zeros((len(columns), len(array))))
            array[:, columns] = values.T
        return array

    def _zeros(self, count: int) -> np.ndarray:
        return np.zeros((count, self.splines[-1].moments.stop))

    def _from_moments(self, moments: np.ndarray) -> np.ndarray:
        """Products with all the columns, which are 0 for those of the rest."""
        out = np.zeros((len(moments), self.shape[1]))
        for own, table, columns in self.splines:
            out[:, columns] = moments[:, own] @ table
        return out

    def _moments(self, values: np.ndarray) -> np.ndarray:
        _add_moments(self.places, np.ascontiguousarray(values), moments := self._zeros(len(values)))
        return moments

    def _moments_of(self, X: Matrix, weight: np.ndarray) -> np.ndarray:
        """Of each column of another matrix, times the weight."""
        moments = self._zeros(X.shape[1])
        if isinstance(X, Mixed):
            moments[X.is_dense] = self._moments_of(X.dense, weight)
            moments[~X.is_dense] = self._moments_of(X.sparse, weight)
        elif isinstance(X, Sparse):
            _add_entries(self.places, X.storage, X.values, weight, moments)
        elif X.shape[1]:
            for tile in tiles(*X.shape, CROSS_TILE):
                values = np.ascontiguousarray(X.rows(tile).to_array().T * weight[tile])
                _add_moments((self.places[0][tile], self.places[1][tile]), values, moments)
        return moments

    def _among(self, weight: np.ndarray) -> np.ndarray:
        """The Gram matrix, with 0 for the rest. Each spline is taken against itself and those after it."""
        upper = self._zeros(self.shape[1])
        for at, (own, table, columns) in enumerate(self.splines):
            _add_pairs(self.places, at, own.start, weight, moments := self._zeros(len(table)))
            moments[:, own] /= 2
            upper[columns, own.start :] = table.T @ moments[:, own.start :]
        half = self._from_moments(upper)
        return half + half.T


@intrinsic
def _add_powers(_: Any, out: Any, at: Any, factor: Any, t: Any) -> Any:
    """`_add_powers(out, at, factor, t)`: add factor·[1, t, t², t³] to `out` from the flat position `at` on."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        line, index = ir.VectorType(ir.DoubleType(), POWERS), ir.IntType(32)
        ones = line([1.0] * POWERS)

        def spread(number: Any, lanes: list[int]) -> Any:
            """The number in the lanes that are marked 0, and 1 in the others."""
            first = builder.insert_element(ones, number, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, POWERS)(lanes))

        offset = arguments[3]
        powers = builder.fmul(spread(offset, [1, 0, 1, 0]), spread(builder.fmul(offset, offset), [1, 1, 0, 0]))
        product = builder.fmul(spread(arguments[2], [0] * POWERS), powers, flags=("contract",))
        start = builder.gep(array_data(context, builder, out, arguments[0]), [arguments[1]])
        target = builder.bitcast(start, line.as_pointer())
        builder.store(builder.fadd(builder.load(target, align=1), product, flags=("contract",)), target, align=1)

    return numba.void(out, numba.intp, numba.float64, numba.float64), generate


@kernel
def _locate(x: np.ndarray, breaks: np.ndarray, origins: np.ndarray, first: int, spline: int, places: Places) -> None:
    """Fill one spline's places for x (n,). Counting the breaks needs no branch, and so beats a search."""
    cells, offsets = places
    for i in range(x.size):
        piece = 0
        for at in range(breaks.size):
            piece += breaks[at] <= x[i]
        cells[i, spline], offsets[i, spline] = first + POWERS * piece, x[i] - origins[piece]


@kernel
def _add_values(places: Places, cubics: np.ndarray, out: np.ndarray) -> None:
    """out (k, n) += the sum of the splines whose coefficients are the cubics (k, moments)."""
    cells, offsets = places
    for k in range(len(out)):
        constant, linear, square, cube = cubics[k], cubics[k, 1:], cubics[k, 2:], cubics[k, 3:]
        for spline in range(cells.shape[1]):
            for i in range(len(cells)):
                at, t = cells[i, spline], offsets[i, spline]
                out[k, i] += constant[at] + t * (linear[at] + t * (square[at] + t * cube[at]))


@kernel
def _add_moments(places: Places, values: np.ndarray, out: np.ndarray) -> None:
    """out (k, moments) += values (k, n) times each row's powers."""
    cells, offsets = places
    for k in range(len(out)):
        for i in range(len(cells)):
            value = values[k, i]
            for spline in range(cells.shape[1]):
                _add_powers(out, k * out.shape[1] + cells[i, spline], value, offsets[i, spline])


@kernel
def _add_pairs(places: Places, spline: int, first: int, weight: np.ndarray, out: np.ndarray) -> None:
    """out (its moments, moments) += weight (n,) times one spline's powers times its own and all later ones'."""
    (cells, offsets), width, own = places, out.shape[1], np.uintp(spline)
    for i in range(weight.size):
        row, w, s = (np.intp(cells[i, own]) - first) * width, weight[i], offsets[i, own]
        linear, square, cube = w * s, w * s * s, w * s * s * s
        for other in range(own, np.uintp(cells.shape[1])):
            at, t = row + cells[i, other], offsets[i, other]
            _add_powers(out, at, w, t)
            _add_powers(out, at + width, linear, t)
            _add_powers(out, at + 2 * width, square, t)
            _add_powers(out, at + 3 * width, cube, t)


@kernel
def _add_entries(
    places: Places, storage: Storage, values: np.ndarray | None, weight: np.ndarray, out: np.ndarray
) -> None:
    """out (p, moments) += weight (n,) times each sparse entry times its row's powers."""
    (cells, offsets), (starts, indices) = places, storage
    for i in range(weight.size):
        for entry in range(starts[i], starts[i + 1]):
            row, value = np.intp(indices[entry]) * out.shape[1], weight[i] * value_at(values, entry, False)
            for spline in range(cells.shape[1]):
                _add_powers(out, row + cells[i, spline], value, offsets[i, spline])
