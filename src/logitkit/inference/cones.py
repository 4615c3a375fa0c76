"""Questions about the cone {d : rows·d ≥ 0}, for rows of length 1 held in memory."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

ZERO = 1e-9  # A product of unit vectors this small is the rounding of a zero.


def interior(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A direction that is positive on every row that any is, and a mask of the other rows. None on failure.

    One linear program: maximise Σ t subject to rows·d ≥ t and 0 ≤ t ≤ 1. A cone holds every multiple of its
    directions, so each t is 0 or 1 at the optimum.
    """
    from scipy.optimize import linprog

    n, size = rows.shape
    result = linprog(
        np.append(np.zeros(size), -np.ones(n)),
        sparse.hstack([sparse.csr_array(-rows), sparse.identity(n)]),
        np.zeros(n),
        bounds=[(None, None)] * size + [(0, 1)] * n,
    )
    return (result.x[:size], result.x[size:] < 0.5) if result.success else None


def null_space(rows: np.ndarray) -> np.ndarray:
    """A basis, as rows, of the directions on which all these vanish. It is as sparse as elimination leaves it."""
    upper, order = qr(rows, mode="r", pivoting=True)
    rank, size = np.count_nonzero(np.abs(upper.diagonal()) > ZERO), rows.shape[1]
    basis = np.empty((size - rank, size))
    basis[:, order[:rank]] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
    basis[:, order[rank:]] = np.eye(size - rank)
    return basis


def held_by_single_rows(rows: np.ndarray, forms: np.ndarray) -> np.ndarray:
    """Which forms are never negative on the cone because each coordinate that they use has a known sign."""
    single = rows[np.count_nonzero(rows, axis=1) == 1]
    rising, falling = (single > 0).any(axis=0), (single < 0).any(axis=0)
    return (((forms <= 0) | rising) & ((forms >= 0) | falling)).all(axis=1)


def escape(rows: np.ndarray, form: np.ndarray) -> tuple[np.ndarray | None, int]:
    """A direction of the cone on which the form is negative, if there is one, and the rows that decided it.

    By Farkas' lemma there is none exactly if the form is a non-negative combination of the rows. If it is not,
    what the nearest such combination leaves over is the direction.
    """
    from scipy.optimize import nnls

    shares, distance = nnls(rows.T, form, maxiter=10 * sum(rows.shape))
    return (shares @ rows - form if distance > ZERO else None), int(np.count_nonzero(shares))
