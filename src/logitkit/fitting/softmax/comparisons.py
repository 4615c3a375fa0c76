"""The softmax's test of separation: each row's own class against each rival."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from logitkit.inference.comparisons import TwoSides, linear_forms
from logitkit.inference.separation import DOUBTFUL, Separation
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Block, Matrix, bordered_sums, for_host
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.blocks import tiles
from logitkit.solvers.curvature.hessian import between_classes
from logitkit.solvers.objective import Objective

TILE = 2**18  # Dense values written out at a time.


@dataclass(frozen=True, eq=False)
class Rivals:
    """For three or more classes. Slot k has class k as the rival, and the baseline's coefficients stay at 0.

    With soft labels a row's own class is that of its largest share. A rival that has a share too must not lose to it
    either, so a second slot for each class holds the comparison the other way round.
    """

    free: np.ndarray  # As `Columns.free`.
    n_classes: int
    baseline: int
    soft: bool = False

    @property
    def n_slots(self) -> int:
        return self.n_classes * (1 + self.soft)

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        logit, column = np.nonzero(np.delete(self._moving, self.baseline, axis=0))
        return logit, column

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        thetas = np.zeros((*directions.shape[:-1], *self._moving.shape))
        thetas[..., self._moving] = directions
        return thetas

    def from_theta(self, theta: np.ndarray) -> np.ndarray:
        return (theta - theta[self.baseline])[self._moving]

    def present(self, block: Block) -> np.ndarray:
        rivals = ~self._is_own(block) & (block.outcome.weights() > 0)
        return np.vstack([rivals, rivals & (block.outcome.shares.T > 0)]) if self.soft else rivals

    def of_logits(self, block: Block, z: np.ndarray) -> np.ndarray:
        """The margins of these logits, given as directions by logits by rows."""
        return self._in_slots(_own(block, z) - z, -1)

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return self.of_logits(block, linear_forms(block, self.to_theta(directions)))

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        return self.margins(block, parameters[None])[0]

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        squares = linear_forms(block, self.to_theta(directions**2), squared=True)
        return self._in_slots(np.sqrt(_own(block, squares) + squares), 1)

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        values = self._by_rival(values, -1)
        by_logit = self._is_own(block) * values.sum(axis=1, keepdims=True) - values
        sums = bordered_sums(block.X, by_logit.reshape(-1, by_logit.shape[-1]))
        return sums.reshape(len(values), *self._moving.shape)[:, self._moving]

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        whole = between_classes(block.X, self._by_rival(weight, 1), self._is_own(block).astype(float))
        return whole[np.ix_(*2 * [self._moving.ravel()])]

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        chances = softmax(-margins[: self.n_classes], axis=0)
        if not self.soft:
            return chances
        # At the fit to a row's `pattern`, in which its classes share evenly, these weights sum the forms to 0.
        reversed_slots = present[self.n_classes :]
        return np.vstack([chances, reversed_slots / (1 + reversed_slots.sum(axis=0))])

    def _in_slots(self, by_rival: np.ndarray, sign: int) -> np.ndarray:
        return np.concatenate([by_rival, sign * by_rival], axis=-2) if self.soft else by_rival

    def _by_rival(self, in_slots: np.ndarray, sign: int) -> np.ndarray:
        """The transpose of `_in_slots`."""
        k = self.n_classes
        return in_slots[..., :k, :] + sign * in_slots[..., k:, :] if self.soft else in_slots

    @cached_property
    def _moving(self) -> np.ndarray:
        return self.free & (np.arange(self.n_classes) != self.baseline)[:, None]

    def _is_own(self, block: Block) -> np.ndarray:
        return np.arange(self.n_classes)[:, None] == block.outcome.y


def comparisons_of(objective: Objective, baseline: int = 0) -> TwoSides | Rivals:
    if objective.likelihood.symmetric:
        source = objective.source  # Soft labels are only ever in memory.
        soft = isinstance(source, MemorySource) and source.whole.outcome.shares.size > 0
        return Rivals(objective.free, objective.shape[0], baseline, soft)
    return TwoSides(objective.free)


def _own(block: Block, by_class: np.ndarray) -> np.ndarray:
    return np.take_along_axis(by_class, block.outcome.y.astype(np.intp)[None, None], axis=1)


# The separation that one pass can prove, for a model too wide for its Hessian to be held.


class Screening(NamedTuple):
    separation: Separation | None
    n_extreme: int  # Rows in which the fit all but rules out a class, as it would if they were separated.


def screen(objective: Objective, theta: np.ndarray, baseline: int) -> Screening:
    """Either the fit itself puts every row in its own class, or one column alone only speaks for or against a class.

    Separation of some rows by a combination of columns is not found here.
    """
    many, centre = objective.likelihood.symmetric, objective.source.centre
    comparisons = comparisons_of(objective, baseline)
    fitted = comparisons.from_theta(theta)[None]

    def on_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
        present, margins = comparisons.present(block), comparisons.margins(block, fitted)[0]
        counted = present.any(axis=0)
        members = _members(block.outcome, len(theta)) & counted
        ruled_out = ~members & counted & (margins[: len(members)] > -np.log(DOUBTFUL))
        rows = counted, (present & (margins <= 0)).any(axis=0), ruled_out.any(axis=0)
        return np.count_nonzero(rows, axis=1), _count_signs(block.X, centre, members.astype(float))

    (n_rows, n_wrong, n_extreme), (above, below) = for_host(objective.source).sum(on_block)
    # Raising a class's coefficient harms no row if the column is above 0 only in that class, and below only outside.
    above_outside, below_outside = above.sum(axis=0) - above, below.sum(axis=0) - below
    used = (above + below).any(axis=0) & objective.free[1:]
    rises, falls = used & (above_outside + below == 0), used & (below_outside + above == 0)
    reference = baseline if many else 0
    up, down = (np.delete(a | b[reference], reference, axis=0) for a, b in ((rises, falls), (falls, rises)))
    up, down = np.pad(up, ((0, 0), (1, 0))), np.pad(down, ((0, 0), (1, 0)))
    if not n_wrong:
        given = objective.to_original(comparisons.to_theta(fitted[0]))
        given = np.delete(given, baseline, axis=0) if many else given
        up, down = up | (given > 0), down | (given < 0)
    elif not (up | down).any():
        return Screening(None, int(n_extreme))
    signs = np.array(["", "+", "-", "±"])[up + 2 * down]
    n_separated = int(n_extreme if n_wrong else n_rows)
    return Screening(Separation(signs, int(n_rows), n_separated, not n_wrong, False, theta), int(n_extreme))


def _members(outcome: Outcome, n_logits: int) -> np.ndarray:
    """Classes by rows: whether the row has a share of the class."""
    if n_logits == 1:
        return np.array([outcome.y < 1, outcome.y > 0])
    return outcome.shares.T > 0 if outcome.shares.size else np.arange(n_logits)[:, None] == outcome.y


def _count_signs(X: Matrix, centre: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each class and column as given, the rows above 0 and the rows below."""
    counts = np.zeros((2, len(members), X.shape[1]))
    if isinstance(X, Mixed):
        for part, columns in ((X.dense, X.is_dense), (X.sparse, ~X.is_dense)):
            counts[..., columns] = _count_signs(part, centre[columns], members)
    elif isinstance(X, Sparse):
        own = X.to_scipy()
        for side, chosen in enumerate((own.data > 0, own.data < 0)):
            marked = replace(X, starts=own.indptr, indices=own.indices, values=chosen.astype(float))
            counts[side] = marked.transposed_times(members)
    else:
        for rows in tiles(*X.shape, TILE, fewest_rows=1):
            values = X.rows(rows).to_array()
            counts += [members[:, rows] @ (values > -centre), members[:, rows] @ (values < -centre)]
    return counts
