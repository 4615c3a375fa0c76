"""The directions along which a fit's likelihood is flat, laid out as its parameters are reported."""

from __future__ import annotations

import numpy as np

from logitkit.fitting.problem import Problem
from logitkit.inference.estimability import FlatDirections, without_rounding
from logitkit.inference.maximum import Maximum


def flat_directions(problem: Problem, maximum: Maximum, covariance: np.ndarray) -> FlatDirections | None:
    """None for a fit with neither aliases nor separation. No entry of `covariance` is yet withheld for separation."""
    if not len(maximum.aliases.columns) and maximum.separation is None:
        return None
    aliased = _aliased(problem, maximum.aliases.null)
    if (separation := maximum.separation) is None:
        return FlatDirections(aliased, aliased[:0], covariance[:0])
    assert separation.flat is not None  # Without them there is no covariance.
    diverging = _with_exact_zeros(problem, separation.flat * (separation.signs != ""))
    return FlatDirections(aliased, diverging, covariance[np.any(diverging, axis=0)[: len(covariance)]])


def _aliased(problem: Problem, null: np.ndarray) -> np.ndarray:
    """From rows like theta's. Thresholds are set against the logit, so they move as minus an intercept would."""
    family, slopes = problem.family, null[:, 1:]
    intercepts = null[:, :1] - slopes @ problem.source.centre[:, None]
    by_coef = np.kron(np.eye(len(family.logits)), np.hstack([intercepts, slopes])[:, problem.first_term :])
    by_ancillary = np.tile(-intercepts, (len(family.logits), len(family.ancillary)))
    return _with_exact_zeros(problem, np.hstack([by_coef, by_ancillary]))


def _with_exact_zeros(problem: Problem, directions: np.ndarray) -> np.ndarray:
    """Undoing the columns' centres leaves rounding in the intercepts and thresholds that do not move."""
    for direction in directions:
        coef, ancillary, *_ = problem.split(direction)
        slopes = coef[:, 1 - problem.first_term :]
        sizes = np.abs(slopes) @ np.abs(problem.source.centre)
        ancillary[:] = without_rounding(ancillary, sizes[0])
        if not problem.first_term:
            coef[:, 0] = without_rounding(coef[:, 0], sizes)
    return directions
