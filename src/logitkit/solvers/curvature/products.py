"""What the products with an approximate Hessian share, wherever their rows are."""

from __future__ import annotations

import numpy as np
from scipy.linalg.blas import get_blas_funcs

from logitkit.responses.likelihood import Likelihood, Outcome

DAMPING = 4  # The damping is this times the objective's relative decrease in the last step,
MOST_DAMPING = 0.15  # up to this.


class HostVectors:
    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(np.vdot(a, b))

    def plus_multiple(self, vector: np.ndarray, factor: float, other: np.ndarray) -> np.ndarray:
        get_blas_funcs("axpy", dtype=vector.dtype)(other.ravel(), vector.ravel(), a=factor)
        return vector


# Damped probabilities, for the approximate Hessian far from the optimum. Only speed depends on them.


def damping(drift: float) -> float:
    return float(min(DAMPING * drift, MOST_DAMPING))


def damped_masses(likelihood: Likelihood, z: np.ndarray, outcome: Outcome, drift: float) -> np.ndarray:
    """Classes by rows: w·p, with each row's own class raised while the objective still falls fast.

    A row of a rare class has a steep loss and little curvature, so Newton's step would overshoot for it.
    """
    masses, own = likelihood.masses(z, outcome), (np.rint(outcome.y).astype(np.intp), np.arange(len(outcome.y)))
    masses[own] += damping(drift) * (outcome.weights() - masses[own])
    return masses
