"""The Cholesky factor of a matrix over a support that changes a few members at a time.

Adding or removing one takes quadratic time (Gill, Golub, Murray and Saunders 1974), where a new factor is cubic.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from logitkit.objective.cholesky import Cholesky
from logitkit.runtime.compiling import kernel

FEWEST_UPDATED = 100  # A smaller factor is made anew as quickly.
ROOM = 0.3  # Spare capacity for members that join, as a share of the initial size.
MOST_LEAVING = 40  # At once. Each costs about a fiftieth of a new factor.
SMALLEST_PIVOT = 1e-8  # As a share of its diagonal entry. Below it, `Cholesky` must choose a shift.


class SupportFactor:
    """Members hold slots in the order in which they joined. A slot left empty is a row of the identity."""

    def __init__(self) -> None:
        self._members = np.empty(0, np.intp)  # −1 in an empty slot.
        self._upper = np.empty((0, 0))

    def solve(self, matrix: np.ndarray, support: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Over the rows and columns that `support` marks; 0 elsewhere. Entries seen before must not change."""
        if not self._update(matrix, support):
            self._renew(matrix, np.flatnonzero(support))
        members, solution = self._members, np.zeros(len(right) + 1)  # The last entry is the empty slots'.
        if len(members):
            solution[members] = self._divide(self._divide(np.append(right, 0)[members]), transposed=True)
        return solution[:-1]

    def _divide(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        """A triangular solve with the lower factor, or with its transpose."""
        return dtrtrs(self._upper[: len(self._members)].T, right, lower=True, trans=transposed)[0]

    def _renew(self, matrix: np.ndarray, members: np.ndarray) -> None:
        factor, size = Cholesky(matrix.take(members, 0).take(members, 1)), len(members)
        self._members, self._upper = members, np.empty(2 * [int((1 + ROOM) * size)])
        np.divide(factor.lower.T, factor.scale, out=self._upper[:size, :size])

    def _update(self, matrix: np.ndarray, support: np.ndarray) -> bool:
        """False if a new factor is quicker or safer."""
        size, joins = len(self._members), np.append(support, False)
        leaving = np.flatnonzero(~joins[self._members] & (self._members >= 0))
        joins[self._members] = False
        joining = np.flatnonzero(joins)
        if not len(leaving) and not len(joining):
            return True
        if size < FEWEST_UPDATED or len(leaving) > MOST_LEAVING or size + len(joining) > len(self._upper):
            return False
        _empty_slots(self._upper, size, leaving)
        self._members[leaving] = -1
        return not len(joining) or self._append(matrix[joining], joining)

    def _append(self, rows: np.ndarray, joining: np.ndarray) -> bool:
        old, new = slice(len(self._members)), slice(len(self._members), len(self._members) + len(joining))
        side, among = self._divide((rows[:, self._members] * (self._members >= 0)).T), rows[:, joining]
        corner, failed = dpotrf(among - side.T @ side)
        if failed or (corner.diagonal() ** 2 < SMALLEST_PIVOT * among.diagonal()).any():
            return False
        self._upper[old, new], self._upper[new, new] = side, corner
        self._members = np.append(self._members, joining)
        return True


@kernel
def _empty_slots(upper: np.ndarray, size: int, slots: np.ndarray) -> None:
    """Remove slots (m,) from the factor upper[:size, :size]. Givens rotations fold each one's row into those below."""
    for slot in slots:
        for k in range(slot + 1, size):
            length = np.hypot(upper[k, k], upper[slot, k])
            cos, sin = upper[k, k] / length, upper[slot, k] / length
            below, folded = upper[k][k:size], upper[slot][k:size]
            for j in range(below.size):
                below[j], folded[j] = cos * below[j] + sin * folded[j], cos * folded[j] - sin * below[j]
            folded[0] = 0.0
        for k in range(slot):
            upper[k, slot] = 0.0
        upper[slot, slot] = 1.0
