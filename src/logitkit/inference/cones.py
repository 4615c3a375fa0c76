"""Questions about the cone {d : rows·d ≥ 0}, for rows of length 1 held in memory."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from logitkit.objective.cholesky import Cholesky

ZERO = 1e-9  # A product of unit vectors this small is the rounding of a zero.
CENTRING_STEPS = 60
TOWARDS_FACE = 0.8  # A centring step goes at most this share of the way.
MOST_ROUNDS = 100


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


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each at length 1, unless it is 0."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def centre(rows: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis, as columns, in which the cone is about as wide as it is long; and its centre in that basis.

    They come from the minimum of m·|d|²/2 − Σ log(row·d) over m rows, and the Hessian there: the analytic centre
    and Dikin's ellipsoid (Boyd and Vandenberghe 2004, section 8.5). Newton's method starts `inside`.
    """
    rows = rows[rows @ inside > 0]  # Rounding can put the start on a face.
    (m, size), point, basis = rows.shape, unit(inside), np.eye(len(inside))
    for _ in range(CENTRING_STEPS):
        # In the last step's basis the Hessian is near the identity, so its factor keeps its digits.
        scaled = rows @ basis / (rows @ point)[:, None]
        factor = Cholesky(scaled.T @ scaled + max(m, 1) * basis.T @ basis)
        turn = solve_triangular(factor.lower.T / factor.scale, np.eye(size))
        pull = (scaled.sum(axis=0) - m * point @ basis) @ turn
        basis = basis @ turn
        if pull @ pull < size:
            break
        point = point + basis @ pull / max(1, -(scaled @ (turn @ pull)).min() / TOWARDS_FACE)
    return basis, np.linalg.solve(basis, point)


def escape(rows: np.ndarray, form: np.ndarray) -> tuple[np.ndarray | None, int]:
    """A direction inside the cone on which the form is negative, if there is one; and the operations spent.

    It is the shortest d with rows·d ≥ 1 and form·d ≤ −1, by non-negative least squares (Lawson and Hanson 1974,
    chapter 23). That starts with the rows most like the form, and takes in those that its answer harms.
    """
    from scipy.optimize import nnls

    size, work = len(form), 0
    used, last_axis = np.argsort(-rows @ form)[:size], np.append(np.zeros(size), 1)
    for _ in range(MOST_ROUNDS):
        bounds = np.vstack([rows[used], -form])
        shares, distance = nnls(np.vstack([bounds.T, np.ones(len(bounds))]), last_axis, maxiter=30 * len(bounds))
        work += bounds.size * int(np.count_nonzero(shares)) + rows.size
        if distance < ZERO:
            return None, work
        way_out = shares @ bounds
        margins = rows @ way_out
        tightest = np.argsort(margins)[: size // 2 + 1]
        if margins.min(initial=1) > 0 or np.isin(tightest, used).all():
            break
        used = np.union1d(used[shares[:-1] > 0], tightest)
    return unit(way_out), work
