"""A small model of Firth's penalised loss near a local minimum, cheap enough to descend from many starts at once.

The rows that have or could gain high leverage enter exactly. The others enter by a quadratic approximation of
their loss, and a constant information. With few rows there are no others, and the model is the loss itself.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.inference.cones import null_space
from logitkit.matrices.matrix import bordered_gram
from logitkit.matrices.source import Block
from logitkit.solvers.smooth.flat import LocalModel

RIDGE = 1e-12  # Relative to its diagonal. It keeps the information invertible when rows are left out.
SETTLED = 1e-4  # A promised decrease at which it is clear which minimum a descent will reach.
MOST_PROMISE = 50.0  # A step that promises more comes from a flat tail, and is shortened.


class Batch(NamedTuple):
    """The model at several positions. Each array has a row for each."""

    position: np.ndarray
    value: np.ndarray
    step: np.ndarray
    promise: np.ndarray  # The decrease that the step's quadratic model expects.


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A position is a move from the minimum, along the directions that a restriction leaves open."""

    axes: np.ndarray  # Takes a position to a change in theta.
    rows: np.ndarray  # The exact rows' free columns.
    moving: np.ndarray  # The same rows along the axes.
    logits: np.ndarray  # At the minimum.
    y: np.ndarray
    weight: np.ndarray
    # Of the other rows: their information over the free columns, and their loss's derivatives by position.
    information: np.ndarray
    hessian: np.ndarray
    gradient: np.ndarray

    @classmethod
    def around(
        cls, point: LocalModel, held: np.ndarray, block: Block, z: np.ndarray, exact: np.ndarray, free: np.ndarray
    ) -> Surrogate:
        """For a minimum with theta·held fixed, at which the block's logits are z. `exact` lists rows."""
        weight, errors = block.outcome.weights(), np.sqrt(point.inverse.diagonal()[free])
        curvature = weight * variances(z)
        curvature[exact] = 0
        information = bordered_gram(block.X, curvature)[np.ix_(free, free)]
        # Elimination mixes few columns, so one that holds an outlier does not swamp the others.
        directions = np.diag(errors)
        if held.size:
            directions = directions @ null_space(np.linalg.qr(directions @ held[free]).Q.T).T
        axes, hessian = np.eye(len(free))[:, free] @ directions, directions.T @ information @ directions
        rows = np.column_stack([np.ones(len(exact)), block.X.rows(exact).to_array()])[:, free]
        y, weight, centre = block.outcome.y[exact], weight[exact], np.zeros(len(hessian))
        model = cls(axes, rows, rows @ directions, z[exact], y, weight, information, hessian, centre)
        # The other rows supply whatever the exact rows lack of the true gradient.
        return replace(model, gradient=point.gradient @ axes - model._derivatives(centre[None], weight, 0.0)[1][0])

    def approximated(self, positions: np.ndarray) -> np.ndarray:
        """The other rows' quadratic term at each position."""
        return (positions @ self.hessian * positions).sum(axis=1) / 2

    def squared_lengths(self, moves: np.ndarray) -> np.ndarray:
        """In standard errors at the minimum."""
        return (moves @ self.moving.T) ** 2 @ (self.weight * variances(self.logits)) + 2 * self.approximated(moves)

    def descend(self, positions: np.ndarray, weight: np.ndarray, pinned: np.ndarray, most_steps: int) -> Batch:
        """From each position, with its own weights and its own rows pinned by half an event in one more trial."""
        batch = self._at(positions.copy(), weight, pinned)
        active, length = np.arange(len(positions)), np.ones(len(positions))
        for _ in range(most_steps):
            active = active[batch.promise[active] > SETTLED]
            if not len(active):
                break
            moved = batch.position[active] + length[active, None] * batch.step[active]
            trial = self._at(moved, weight[active], pinned[active])
            lower = trial.value < batch.value[active]
            for old, new in zip(batch, trial, strict=True):
                old[active[lower]] = new[lower]
            length[active] = np.where(lower, np.minimum(2 * length[active], 1), length[active] / 4)
        return batch

    def _at(self, positions: np.ndarray, weight: np.ndarray, pinned: np.ndarray) -> Batch:
        value, gradient, curvature = self._derivatives(positions, weight, pinned)
        step = -np.linalg.solve(_grams(self.moving, curvature, self.hessian), gradient[..., None])[..., 0]
        promise = -(gradient * step).sum(axis=1) / 2
        return Batch(positions, value, step * (MOST_PROMISE / np.maximum(promise, MOST_PROMISE))[:, None], promise)

    def _derivatives(
        self, positions: np.ndarray, weight: np.ndarray, pinned: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values, gradients and each row's curvature, when its leverage h counts as h/2 events in h more trials."""
        z = self.logits + positions @ self.moving.T
        variance, excess = variances(z), weight * (0.5 - self.y)
        information = _grams(self.rows, weight * variance, self.information)
        leverage = weight * variance * np.einsum("kij,ij->ki", self.rows @ np.linalg.inv(information), self.rows)
        trials = weight + pinned + np.clip(leverage, 0, 1)
        # A row's loss is log(2·cosh(z/2)) + (½ − y)·z, and p − ½ is tanh(z/2)/2.
        loss = (weight + pinned) * (np.log1p(np.exp(-np.abs(z))) + np.abs(z) / 2) + excess * z
        value = loss.sum(axis=1) - np.linalg.slogdet(information).logabsdet / 2
        value += positions @ self.gradient + self.approximated(positions)
        gradient = (trials * np.tanh(z / 2) / 2 + excess) @ self.moving + self.gradient + positions @ self.hessian
        return value, gradient, trials * variance


def variances(z: np.ndarray) -> np.ndarray:
    """p·(1 − p). The floor keeps the information of rows far out from vanishing altogether."""
    tail = np.exp(-np.minimum(np.abs(z), 200))
    return tail / (1 + tail) ** 2


def _grams(rows: np.ndarray, weights: np.ndarray, added: np.ndarray) -> np.ndarray:
    """A Gram matrix for each row of weights."""
    grams = (rows.T * weights[:, None]) @ rows + added
    diagonals = np.einsum("kii->ki", grams)
    diagonals += np.where(diagonals > 0, RIDGE * diagonals, 1)
    return grams
