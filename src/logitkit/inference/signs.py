"""Which way each coefficient of a separated fit diverges: up, down, or either way."""

from __future__ import annotations

import numpy as np

from logitkit.inference import cones
from logitkit.inference.cones import MOST_ROUNDS, ZERO, unit
from logitkit.inference.working_set import WorkingSet
from logitkit.objective.objective import Objective

SIGN_WORK = 1e10  # Operations allowed for finding which signs are certain: some seconds.
VALUES_ADDED = 2**20  # To the working set in one pass. The more it holds, the fewer witnesses fail on the rest.


def divergent_signs(working: WorkingSet, ray: np.ndarray, objective: Objective) -> tuple[np.ndarray, bool]:
    """Each coefficient diverges as it does along the ray, and also the other way if some direction lets it.

    The signs come with whether every coefficient was tried.
    """
    comparisons, (size, _) = working.comparisons, working.span.shape
    thetas = comparisons.to_theta(working.span)
    if comparisons.n_logits > 1:
        thetas = np.delete(thetas, comparisons.baseline, axis=1)
    centred = thetas.reshape(-1, objective.shape[1])
    given = objective.to_original(centred)
    given[np.abs(given[:, 0]) <= ZERO * (np.abs(centred) @ np.abs(np.append(1, objective.source.centre))), 0] = 0
    forms = given.reshape(size, -1).T
    infinite = forms.any(axis=1)
    forms, ray = unit(forms[infinite]), unit(ray)
    along = forms @ ray
    either, certain = _reversible(working, ray, forms * np.sign(along)[:, None])
    signs = np.full(len(infinite), "")
    signs[infinite] = np.where(either, "±", np.where(along > 0, "+", "-"))
    return signs.reshape(thetas.shape[1:]), certain


def _reversible(working: WorkingSet, ray: np.ndarray, forms: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which of these forms, none negative on the ray, is negative elsewhere in the cone; and if all were tried."""
    either, work, added = ~forms.any(axis=1), 0.0, VALUES_ADDED // len(ray)
    undecided = ~either & ~cones.held_by_single_rows(working.rows, forms)
    if undecided.any():
        working.holds(ray[None], strictly=True, added=added)
    for _ in range(MOST_ROUNDS):
        if not undecided.any() or (work := work + 4 * working.rows.size * len(ray)) > SIGN_WORK:
            break
        basis, middle = cones.centre(working.rows, ray)
        rows, turned = unit(working.rows @ basis), unit(forms @ basis)
        # Most forms turn negative on a straight line from the centre, before it leaves the cone.
        shots = middle - turned[undecided] * (1.05 * np.abs(turned[undecided] @ middle) + 0.01)[:, None]
        witnesses = unit(shots[(rows @ shots.T > 0).all(axis=0)])
        for term in np.flatnonzero(undecided):
            if work <= SIGN_WORK and not (witnesses @ turned[term] < -ZERO).any():
                way_out, spent = cones.escape(rows, turned[term])
                undecided[term], work = way_out is not None, work + spent
                witnesses = witnesses if way_out is None else np.vstack([witnesses, way_out])
        if not len(witnesses):
            break
        sound = witnesses[working.holds(witnesses @ basis.T, strictly=False, added=added)]
        either |= (turned @ sound.T < -ZERO).any(axis=1)
        undecided &= ~either
    return either, not undecided.any()
