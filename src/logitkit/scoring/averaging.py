"""The risk in a new group: the mean of σ(η + s·Z) over a standard normal Z, where s is the sd that its effects add.

The integrand is a bell of width 1, cut by a step of width 1/s. Gauss-Hermite points miss that step once s is large.
So the integral is taken by the trapezoid rule after the substitution z = peak + scale·sinh(x), which crowds the nodes
at the step and still spans the bell (Trefethen and Weideman 2014). The same 61 nodes serve every row. The error
of the risk is below 1e-11 up to an sd of 50, and about 2e-6 at 1,000.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.runtime.tiling import tiles

STEP, NODES_ON_EACH_SIDE = 0.18, 30
_GRID = STEP * np.arange(-NODES_ON_EACH_SIDE, NODES_ON_EACH_SIDE + 1)
NODES, WEIGHTS = np.sinh(_GRID), STEP * np.cosh(_GRID) / np.sqrt(2 * np.pi)
LEAST_SCALE = 7 / float(NODES[-1])  # The nodes always reach 7 standard deviations from the peak.
NEGLIGIBLE = 100.0  # Exponents are cut off here, because some databases stop at an underflow or an overflow.


def averaged_logits(logits: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The logit of each row's mean risk. A row with no variance keeps its own."""
    found, rows = logits.copy(), np.flatnonzero(variances > 0)
    for tile in tiles(len(rows), len(NODES)):
        own = rows[tile]
        found[own] = logit_of_mean_risk(logits[own, None], variances[own, None])[:, 0]
    return found


def logit_of_mean_risk(logit: Any, variance: Any) -> Any:
    """For two columns, with variances above 0. SQL and ONNX are written by tracing this function.

    It integrates the rarer outcome's risk, with its size at the peak factored out, so small risks keep their digits.
    """
    sd, size = np.sqrt(variance), np.abs(logit)
    rise = np.minimum(size, variance)  # Of the rarer outcome's logit, from Z = 0 to the peak.
    peak, logit_at_peak = rise / sd, rise - size
    scale = LEAST_SCALE + 1 / (1 + 2 * sd)
    distance = scale * NODES
    fall = distance * (peak + distance / 2)  # Of the normal's log density.
    terms = WEIGHTS / (_exp(fall - sd * distance) + _exp(fall + logit_at_peak))
    log_risk = logit_at_peak - peak * peak / 2 + np.log(scale * terms.sum(axis=1, keepdims=True))
    return np.sign(logit) * np.abs(np.log(1 - _exp(log_risk)) - log_risk)


def _exp(exponent: Any) -> Any:
    return np.exp(np.minimum(np.maximum(exponent, -NEGLIGIBLE), NEGLIGIBLE))
