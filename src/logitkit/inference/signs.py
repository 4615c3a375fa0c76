"""Which way each coefficient of a separated fit diverges: up, down, or either way."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from logitkit.inference import cones
from logitkit.inference.cones import MOST_ROUNDS, ZERO, unit
from logitkit.inference.working_set import WorkingSet

SIGN_WORK = 1e10  # Operations allowed for finding which signs are certain: some seconds.
VALUES_ADDED = 2**20  # To the working set in one pass. The more it holds, the fewer witnesses fail on the rest.


def divergent_signs(working: WorkingSet, ray: np.ndarray, most_work: float) -> tuple[np.ndarray, bool]:
    """Each parameter diverges as it does along the ray, and also the other way if some direction lets it.

    The signs are for the columns as given, and come with whether every parameter was tried.
    """
    (logit, column), centred = working.comparisons.coordinates, working.span.T
    is_intercept, centre = column == 0, np.append(0, working.source.centre)[column]
    shifts = sparse.csr_array((centre, (logit, np.arange(len(logit)))))[logit[is_intercept]]
    intercepts = centred[is_intercept] - shifts @ centred
    intercepts[np.abs(intercepts) <= ZERO * (np.abs(centred[is_intercept]) + abs(shifts) @ np.abs(centred))] = 0
    forms = centred.copy()
    forms[is_intercept] = intercepts
    infinite = forms.any(axis=1)
    forms, ray = unit(forms[infinite]), unit(ray)
    along = forms @ ray
    either, certain = _reversible(working, ray, forms * np.sign(along)[:, None], most_work)
    signs = np.full(len(infinite), "")
    signs[infinite] = np.where(either, "±", np.where(along > 0, "+", "-"))
    return signs, certain


def _reversible(working: WorkingSet, ray: np.ndarray, forms: np.ndarray, most_work: float) -> tuple[np.ndarray, bool]:
    """Which of these forms, none negative on the ray, is negative elsewhere in the cone; and if all were tried."""
    either, work, added = ~forms.any(axis=1), 0.0, VALUES_ADDED // len(ray)
    undecided = ~either & ~cones.held_by_single_rows(working.rows, forms)
    if undecided.any():
        working.holds(ray[None], strictly=True, added=added)
    for _ in range(MOST_ROUNDS):
        if not undecided.any() or (work := work + 4 * working.rows.size * len(ray)) > most_work:
            break
        basis, middle = cones.centre(working.rows, ray)
        rows, turned = unit(working.rows @ basis), unit(forms @ basis)
        # Most forms turn negative on a straight line from the centre, before it leaves the cone.
        shots = middle - turned[undecided] * (1.05 * np.abs(turned[undecided] @ middle) + 0.01)[:, None]
        witnesses = unit(shots[(rows @ shots.T > 0).all(axis=0)])
        for term in np.flatnonzero(undecided):
            if work <= most_work and not (witnesses @ turned[term] < -ZERO).any():
                way_out, spent = cones.escape(rows, turned[term])
                undecided[term], work = way_out is not None, work + spent
                witnesses = witnesses if way_out is None else np.vstack([witnesses, way_out])
        if not len(witnesses):
            break
        sound = witnesses[working.holds(witnesses @ basis.T, strictly=False, added=added)]
        either |= (turned @ sound.T < -ZERO).any(axis=1)
        undecided &= ~either
    return either, not undecided.any()
