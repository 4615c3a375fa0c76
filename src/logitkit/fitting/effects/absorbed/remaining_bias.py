"""How much of the incidental-parameter bias a correction leaves, and the refusal if that would spoil an interval."""

from __future__ import annotations

import numpy as np

from logitkit.data.options import setting
from logitkit.fitting.effects.within.transformation import Within
from logitkit.runtime.errors import InputError, listed

# In simulated panels of 2 to 20 rows, a step of relative size s left a bias of up to about s²/2 or, past s = 1/6, 3·s³.
SECOND_ORDER, THIRD_ORDER = 0.5, 3.0
MOST_ERRORS = 0.5  # With a bias of half a standard error, a 95% interval still covers 92% of the time.
NEGLIGIBLE = 0.005  # A share of a coefficient, below what its second digit shows.


class BiasRemainsError(InputError):
    """A correction was not enough."""


def shortness(sizes: np.ndarray, n_observations: float, n_effects: int) -> float:
    """The mean square of a row's leverage on the effects, about: 1/T² for one factor whose levels have T rows.

    `sizes` has the observations of every level of every factor. Among unequal levels the short ones count for more.
    """
    return max(float(np.sum(1 / sizes[sizes > 0].clip(1))) / n_observations, (n_effects / n_observations) ** 2)


def shrinkage(coef: np.ndarray, step: np.ndarray, covariance: np.ndarray) -> float:
    """The step's length as a share of the coefficients'. Both are in standard errors, and the latter at least 1."""
    of_coef, of_step = (vector @ np.linalg.solve(covariance, vector) for vector in (coef, step))
    return float(np.sqrt(of_step / max(of_coef, 1.0)))


def after_step(shortness: float, shrinkage: float = 0.0) -> float:
    """As a share of the coefficients. The step's own `shrinkage` shows where strong effects leave few rows in doubt."""
    return max(SECOND_ORDER * max(shortness, shrinkage**2), THIRD_ORDER * shrinkage**3)


def require_small(share: float, within: Within, coef: np.ndarray, covariance: np.ndarray, sampling: bool) -> None:
    """For a bias of this share of the working coefficients, whose covariance is the model's own."""
    if share <= NEGLIGIBLE:
        return
    axes = within.axes[within.columns.free[1:]]
    variances = np.einsum("ij,ij->i", axes @ covariance, axes)
    if sampling:  # The model takes the weights for counts.
        variances *= within.usual_weight
    errors = share * np.max(np.abs(axes @ coef) / np.sqrt(variances), initial=0)
    if errors > MOST_ERRORS:
        names = listed([f'"{group.name}"' for group in within.groups])
        raise BiasRemainsError(
            f"The groups of {names} have too few observations for their effects to be absorbed: even when corrected, "
            f"the coefficients could be off by {errors:.1f} standard errors. The conditional model has no such bias: "
            f"use {setting('family', 'conditional')} with {setting('group', within.groups[0].name)}. "
            "bias_correction=False (--no-bias-correction) gives the plain fit, with all of its bias."
        )
