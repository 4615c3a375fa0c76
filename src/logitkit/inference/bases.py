"""Combinations of nearly dependent columns that are clear of each other. Each uses only earlier columns."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.inference.rank import inverse_factor
from logitkit.matrices.building import from_array
from logitkit.objective.cholesky import Cholesky
from logitkit.objective.columns import AnyColumns
from logitkit.objective.hessian import evaluate_with_hessian
from logitkit.objective.objective import Objective
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block


def whitened(objective: Objective, theta: np.ndarray) -> Objective:
    """With a basis for the rows as the fit weighs them, which may be far more uneven than the design."""
    k, basis = objective.shape[0], objective.basis
    hessian = evaluate_with_hessian(objective, theta).extra
    pooled = np.einsum("aiaj->ij", hessian.reshape(k, len(hessian) // k, k, -1))
    if basis is None:
        basis, pooled = np.eye(len(pooled))[:, objective.free], pooled[np.ix_(objective.free, objective.free)]
    return replace(objective, basis=basis @ inverse_factor(Cholesky(pooled)).T)


def in_basis(columns: AnyColumns) -> tuple[AnyColumns, np.ndarray]:
    """With its basis written out as its columns, and the triangular matrix that takes the new theta to the old.

    The old columns need huge coefficients, whose rounding would swamp the small steps of a search.
    """
    axes = np.eye(len(columns.free))
    if columns.basis is None:
        return columns, axes
    axes[:, columns.free] = columns.basis
    axes[0, 0] = 1.0
    return replace(columns, source=columns.source.map(partial(_combined, axes)), basis=None), axes


def _combined(axes: np.ndarray, block: Block) -> Block:
    values = np.empty(block.X.shape, order="F")
    for rows in tiles(*values.shape):
        values[rows] = axes[0, 1:] + block.X.rows(rows).to_array() @ axes[1:, 1:]
    return block._replace(X=from_array(values))
