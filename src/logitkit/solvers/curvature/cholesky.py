"""Solving with a positive semi-definite matrix, whatever its units and even when it is singular.

The tiles follow from the size alone, so the bits do not depend on threads, as those of a threaded LAPACK would.
SciPy's Python wrappers hold the GIL, so the routines are called by address. Matrices are float64, in Fortran order.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dtrtri

from logitkit.runtime.threads import in_order, in_runs
from logitkit.solvers.objective import NotFiniteError

SMALLEST_SHIFT = 1e-14  # Just above the rounding in a Gram matrix of unit diagonal.
FEWEST_TILED = 500  # Rows. A smaller matrix takes one call.
TILE_SIDE = 128  # Of a square tile. Triangular solves are slow beside products, and their share grows with the width.


class Cholesky:
    """The factor of D·A·D + shift·I, with D making the diagonal 1 and the least shift that works."""

    def __init__(self, matrix: np.ndarray, diagonal: np.ndarray | None = None) -> None:
        """`diagonal` stands for the matrix's own if that has been through a cancellation."""
        diagonal = matrix.diagonal() if diagonal is None else diagonal
        if not diagonal.max(initial=0) < np.inf:
            raise NotFiniteError
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        scaled = np.empty(matrix.shape)

        def scale(rows: slice) -> None:
            np.multiply(matrix[rows], self.scale, out=scaled[rows])
            scaled[rows] *= self.scale[rows, None]

        for shift in (SMALLEST_SHIFT * 100**attempt for attempt in range(9)):
            in_runs(scale, *matrix.shape)
            scaled.reshape(-1)[:: len(scaled) + 1] += shift
            self.lower = scaled.T
            if factor_in_place(self.lower):
                return
        raise NotFiniteError

    @property
    def pivots(self) -> np.ndarray:
        """For each column, the share of its squared length that earlier columns do not explain."""
        return self.lower.diagonal() ** 2

    @property
    def root(self) -> np.ndarray:
        """The lower triangle L of A = L·Lᵀ, in A's own units."""
        return np.tril(self.lower) / self.scale[:, None]

    def solve(self, right: np.ndarray) -> np.ndarray:
        """A⁻¹·right, for a vector or a matrix."""
        scale = self.scale if right.ndim == 1 else self.scale[:, None]
        return solve_factored(self.lower, right * scale) * scale if len(right) else right


def factor_in_place(matrix: np.ndarray) -> bool:
    """Replace it by L, where L·Lᵀ has its lower triangle. False if that is not positive definite."""
    if len(matrix) < FEWEST_TILED:
        return not dpotrf(matrix, lower=True, overwrite_a=True)[1]

    def update(own: slice, rows: slice) -> None:
        left, top, tile = matrix[rows, : own.start], matrix[own, : own.start], matrix[rows, own]
        _blas("dgemm", b"N", b"T", *tile.shape, own.start, -1.0, left, top, 1.0, tile)

    def divide(own: slice, rows: slice) -> None:
        tile, matrix[own, rows] = matrix[rows, own], 0
        _blas("dtrsm", b"R", b"L", b"T", b"N", *tile.shape, 1.0, matrix[own, own], tile)

    for own in _cut(0, len(matrix)):
        list(in_order(partial(update, own), _cut(own.start, len(matrix))))
        matrix[own, own], failed = dpotrf(matrix[own, own], lower=True)
        if failed:
            return False
        list(in_order(partial(divide, own), _cut(own.stop, len(matrix))))
    return True


def solve_factored(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(L·Lᵀ)⁻¹·right, for a vector or a matrix."""
    if right.ndim == 1:
        return dtrsv(lower, dtrsv(lower, right, lower=True), lower=True, trans=True, overwrite_x=True)
    if len(lower) < FEWEST_TILED:
        return dpotrs(lower, right, lower=True)[0]
    solved = np.array(right, float, order="F")

    def solve(own: slice) -> None:
        for transposed in b"N", b"T":
            _blas("dtrsm", b"L", b"L", transposed, b"N", *solved[:, own].shape, 1.0, lower, solved[:, own])

    list(in_order(solve, _cut(0, right.shape[1])))
    return solved


def invert_factored(lower: np.ndarray, out: np.ndarray) -> None:
    """Write the lower triangle of (L·Lᵀ)⁻¹ into that of `out`. L must not be nearly singular."""
    if len(lower) < FEWEST_TILED:
        out[...] = dpotri(lower, lower=True)[0]
        return

    panels = _cut(0, len(lower))
    inverses = [dtrtri(lower[own, own], lower=True)[0] for own in panels]

    def fill(at: int) -> None:
        """Substitution, forward and back. From the diagonal down, columns need only the corner that begins there."""
        own, corner = panels[at], list(zip(panels[at:], inverses[at:], strict=True))
        out[own.start :, own] = 0
        np.fill_diagonal(out[own, own], 1)
        for transposed, order in (b"N", corner), (b"T", corner[::-1]):
            for rows, inverse in order:
                known = slice(own.start, rows.start) if transposed == b"N" else slice(rows.stop, None)
                tile, solved = out[rows, own], out[known, own]
                if len(solved):
                    left = lower[rows, known] if transposed == b"N" else lower[known, rows]
                    _blas("dgemm", transposed, b"N", *tile.shape, len(solved), -1.0, left, solved, 1.0, tile)
                _blas("dtrmm", b"L", b"L", transposed, b"N", *tile.shape, 1.0, inverse, tile)

    list(in_order(fill, range(len(panels))))


def _cut(start: int, stop: int) -> list[slice]:
    return [slice(first, first + TILE_SIDE) for first in range(start, stop, TILE_SIDE)]


def _blas(name: str, *arguments: bytes | int | float | np.ndarray) -> None:
    """Fortran takes everything by reference, and after each matrix the distance between its columns."""
    references: list[object] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            assert value.dtype == float
            assert len(value) == 1 or value.strides[0] == value.itemsize
            distance = max(value.strides[1] // value.itemsize, len(value))
            references += [value.ctypes.data, ctypes.byref(ctypes.c_int(distance))]
        elif isinstance(value, bytes):
            references.append(value)
        else:
            references.append(ctypes.byref(ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int(value)))
    _routine(name, len(references))(*references)


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
