"""The random columns, whitened: within each block they are uncorrelated and have a mean square of 1.

The model is the same, since a block's covariance is free. But a slope on a year or an income needs no rescaling.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import comb

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from logitkit.errors import InputError
from logitkit.families.family import GroupEffects
from logitkit.families.mixed.charts import Correlated
from logitkit.families.mixed.marginal import Marginal
from logitkit.families.mixed.sparsity import Sparsity
from logitkit.inference.rank import NEGLIGIBLE
from logitkit.sources.groups import Membership


class RandomColumns:
    def __init__(self, groups: Sequence[Membership], weights: np.ndarray) -> None:
        ends, scale = np.cumsum([0, *(len(group.terms) for group in groups)]), np.sqrt(weights / weights.sum())
        self.of_group = [slice(*pair) for pair in pairwise(ends)]
        self.blocks, triangles = [], []
        for group, first in zip(groups, ends, strict=False):
            for own in group.blocks:
                self.blocks.append(Correlated(slice(first + own.start, first + own.stop), group.codes))
                triangles.append(_triangle(group, own, scale))
        self._triangle = block_diag(*triangles)
        # Takes whitened effects to those of the columns as given.
        self.axes = solve_triangular(self._triangle, np.eye(ends[-1]))
        self.Z = self.axes.T @ np.concatenate([group.values for group in groups])

    def whitened_root(self, effects: Sequence[GroupEffects]) -> np.ndarray:
        return self._triangle @ block_diag(*(each.root for each in effects))

    def described(self, point: Marginal, sparsity: Sparsity) -> tuple[GroupEffects, ...]:
        """Each group's modes, the root of their covariance, and each mode's deviation given the parameters."""
        inverse, given, found = point.modes.factor.selected_inverse(), self.axes @ point.root, []
        for g, columns in enumerate(self.of_group):
            root = given[columns, columns] + 0.0  # Adding 0 turns −0 into 0.
            modes = point.modes.u[sparsity.of_group[g]].reshape(-1, len(root)) @ root.T + 0.0
            spreads = np.sqrt(np.einsum("ta,lab,tb->lt", root, sparsity.level_blocks(g, inverse), root))
            found.append(GroupEffects(modes, root, spreads, point.points[columns]))
        return tuple(found)


def count_covariances(group: Membership) -> int:
    """The variances and correlations that are estimated."""
    return sum(comb(own.stop - own.start + 1, 2) for own in group.blocks)


def _triangle(group: Membership, own: slice, scale: np.ndarray) -> np.ndarray:
    triangle = np.zeros(2 * [own.stop - own.start])
    found = np.linalg.qr((group.values[own] * scale).T, mode="r")
    triangle[: len(found)] = found
    if (aliased := np.abs(triangle.diagonal()) <= NEGLIGIBLE * np.linalg.norm(triangle, axis=0)).any():
        raise InputError(
            f'The random term {group.terms[own][aliased.argmax()]} of "{group.name}" is 0 in every row, or repeats the '
            "terms before it, so it has no variance of its own. Leave it out."
        )
    return triangle
