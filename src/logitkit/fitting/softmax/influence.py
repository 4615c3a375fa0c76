"""How much each row weighs in a fit (Pregibon 1981; for many classes, Lesaffre and Albert 1989)."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import entr, log_expit, log_softmax

from logitkit.matrices.forms import row_covariances
from logitkit.matrices.source import Block, logits
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.hessian import Hessian, evaluate_with_hessian
from logitkit.solvers.objective import Objective

DECIDED = 1e-6  # In a separated fit, a probability this near 0 or 1 stands for one that has reached it.
DECIDES_ALONE = 1e-8  # A row with leverage this near 1 has a coefficient to itself, and cannot be left out.
FLAT = 1e-10  # In a separated fit, a smaller pivot of the Hessian belongs to a separating direction.


class Influence(NamedTuple):
    """One value for each row. With many classes, leverage is a trace and residuals have no sign."""

    leverage: np.ndarray
    cooks_distance: np.ndarray
    pearson_residual: np.ndarray
    deviance_residual: np.ndarray


def row_influence(objective: Objective, theta: np.ndarray, rank: int, separated: bool) -> Influence:
    """`rank` counts the coefficients. A row that separation has decided has no leverage or distance."""
    likelihood, k = objective.likelihood, objective.shape[0]
    inverse = _inverse(objective, Hessian(objective, evaluate_with_hessian(objective, theta).extra).factor, separated)
    blocks = inverse.reshape(k, len(inverse) // k, k, -1)

    def on_rows(rows: Block) -> np.ndarray:
        z = logits(rows.X, theta, rows.outcome)
        curvature, (_, residual) = (likelihood.curvature(z, rows.outcome), likelihood.residuals(z, rows.outcome))
        spread = row_covariances(rows.X, blocks, objective.basis)
        hat = np.stack([curvature.entry(a, b) for a, b in product(range(k), repeat=2)], -1).reshape(-1, k, k) @ spread
        remainder = np.eye(k) - hat
        alone = np.linalg.det(remainder) < DECIDES_ALONE
        remainder[alone] = np.eye(k)
        # Leaving the row out moves theta, in one Newton step, by H⁻¹·x times this.
        pull = np.linalg.solve(remainder, residual.T[..., None])[..., 0]
        cook = np.where(alone, np.nan, np.einsum("ia,iab,ib->i", pull, spread, pull) / rank)
        found = np.array([np.einsum("iaa->i", hat), cook, *_residuals(likelihood, z, rows.outcome)])
        if separated:
            found[:2, (np.abs(z[0]) if k == 1 else np.ptp(z, axis=0)) > -np.log(DECIDED)] = np.nan
        return found

    def on_block(block: Block) -> list[np.ndarray]:
        return [on_rows(block.take(tile)) for tile in tiles(block.X.shape[0], k * k)]

    return Influence(*np.hstack(objective.source.sum(on_block)))


def _inverse(objective: Objective, factor: Cholesky, separated: bool) -> np.ndarray:
    """The Hessian's, over each logit's columns or its basis.

    Along a separating direction the inverse is vast, and would cancel in every row that overlaps. Holding one
    coordinate still for each such direction leaves those rows' results as they are.
    """
    k, size = objective.shape[0], len(factor.scale)
    if separated:
        scaled = factor.lower @ factor.lower.T
        _, order, rank, _ = dpstrf(scaled, FLAT, lower=True)
        moving, inverse = np.ix_(order[:rank] - 1, order[:rank] - 1), np.zeros((size, size))
        inverse[moving] = Cholesky(scaled[moving]).solve(np.eye(rank))
        inverse *= np.outer(factor.scale, factor.scale)
    else:
        inverse = factor.solve(np.eye(size))
    if objective.basis is not None:
        return inverse
    free = np.tile(objective.free, k)
    full = np.zeros((len(free), len(free)))
    full[np.ix_(free, free)] = inverse
    return full


def _residuals(likelihood: Likelihood, z: np.ndarray, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's and the deviance's: their squares add up to his statistic and to the deviance."""
    y, weight = outcome.y, outcome.weights()
    with np.errstate(over="ignore", divide="ignore"):
        if likelihood.n_logits > 1:
            loss = -np.take_along_axis(log_softmax(z, axis=0), y.astype(np.intp)[None], 0)[0]
            return np.sqrt(weight * np.expm1(loss)), np.sqrt(2 * weight * loss)
        # (y − p)/√(p·(1 − p)), in a form that does not cancel.
        pearson = np.exp(np.log(y) - z[0] / 2) - np.exp(np.log1p(-y) + z[0] / 2)
    excess = -y * log_expit(z[0]) - (1 - y) * log_expit(-z[0]) - entr(y) - entr(1 - y)
    return np.sqrt(weight) * pearson, np.copysign(np.sqrt(2 * weight * np.maximum(excess, 0)), pearson)
