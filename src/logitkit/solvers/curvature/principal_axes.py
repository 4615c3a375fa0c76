"""The principal axes of the dense columns among sparse ones, such as timestamps and distances beside dummies.

Such columns are often nearly dependent, and in units so large that no penalty hides it. Neither a diagonal
preconditioner nor float32 can then tell them apart, but both work well on their principal axes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.matrices.mixed import Mixed
from logitkit.solvers.objective import NotFiniteError, Objective

DISTINCT = 1e-9  # Directions are told apart down to this share of the columns' lengths.


class Axes(NamedTuple):
    """Combinations of the intercept and the dense columns that are orthogonal under both XᵀX and the ridge."""

    places: np.ndarray  # Of those columns in theta, the intercept's first.
    basis: np.ndarray  # Those columns by axes. The first axis is the intercept, and a fixed column is an axis.
    values: np.ndarray  # Rows by the other axes.


def principal_axes(objective: Objective, X: Mixed) -> Axes:
    """By a generalised singular value decomposition (Golub and Van Loan 2013, section 8.7), without forming XᵀX."""
    places, values = np.append(0, 1 + np.flatnonzero(X.is_dense)), X.dense.to_array()
    if not np.isfinite(np.einsum("ij,ij", values, values)):
        raise NotFiniteError
    mean, free = values.mean(axis=0) * objective.free[0], objective.free[places[1:]]
    values -= mean
    turn = np.eye(len(free))
    if free.any():
        triangle = np.linalg.qr(values, "r")[:, free]
        floor, ridge = DISTINCT * np.linalg.norm(triangle, axis=0), np.sqrt(objective.penalty.l2[places[1:]][free])
        orthogonal, whole = np.linalg.qr(np.vstack([triangle, np.diag(np.where(floor > 0, floor, 1)), np.diag(ridge)]))
        rotation = np.linalg.svd(orthogonal[-len(ridge) :]).Vh.T
        turn[np.ix_(free, free)] = solve_triangular(whole, rotation, check_finite=False)
    basis = np.block([[np.ones((1, 1)), -mean @ turn], [np.zeros((len(turn), 1)), turn]])
    return Axes(places, basis, values @ turn)
