"""How well the groups determine the effects' variances, and what that leaves of the coefficients' covariance V.

Within one factor, let the covariance of u move from I to I + E. With K and B each group's blocks of AᵀΣ⁻¹A and AᵀΣ⁻¹X,
and in coordinates where V = I, V moves by D(E) = Σ BᵀEB. The restricted likelihood's information on E and F is
½·Σ tr(KEKF) − Σ tr(KEBBᵀF) + ½·tr(D(E)·D(F)). The little that joins two groups or two factors is left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from logitkit.fitting.effects.random.linearisation import Correlated, WorkingModel
from logitkit.inference.variance.small_sample import FewGroups
from logitkit.matrices.source import Membership
from logitkit.runtime.errors import InputError

NO_INFORMATION = 1e-8  # As a share of the information on each entry alone, were the coefficients known.


def few_groups(working: WorkingModel, blocks: Sequence[Correlated], to_reported: np.ndarray) -> FewGroups:
    """It refuses variances that the data cannot determine."""
    factor, axes, effects = working.at(_off_boundary(working, blocks))
    likelihood, inverse, moves = working.likelihood, factor.selected_inverse(), []
    for g, (group, B) in enumerate(zip(likelihood.groups, working.split(effects @ axes), strict=True)):
        K = np.eye(len(group.terms)) - likelihood.sparsity.level_blocks(g, inverse)
        moves.append(_moves(group, K, B))
    return FewGroups(to_reported @ axes, np.concatenate(moves))


def _off_boundary(working: WorkingModel, blocks: Sequence[Correlated]) -> np.ndarray:
    """The root, with no variance below what a typical group can tell from 0.

    At 0 the largest group alone would decide V, which is far from linear there. With like groups nothing changes.
    """
    root = working.point.root.copy()
    for own, g in blocks:
        left, deviations, _ = np.linalg.svd(root[own, own])
        seen = np.bincount(working.likelihood.groups[g].codes, working.w)
        root[own, own] = left * np.maximum(deviations, 1 / np.sqrt(1 + np.median(seen[seen > 0])))
    return root


def _moves(group: Membership, K: np.ndarray, B: np.ndarray) -> np.ndarray:
    """D, along directions that are independent and one standard error long."""
    entries = [pair for own in group.blocks for pair in combinations_with_replacement(range(own.start, own.stop), 2)]
    E = np.zeros((len(entries), *K.shape[1:]))
    for at, (a, b) in enumerate(entries):
        E[at, a, b] = E[at, b, a] = 1

    def traces(right: np.ndarray) -> np.ndarray:
        """Σ tr(K·E·right·F) for each pair of entries."""
        return E.reshape(len(E), -1) @ np.tensordot(np.tensordot(K, right, (0, 0)), E, ((3, 0), (1, 2))).reshape(
            -1, len(E)
        )

    D = np.tensordot(E, np.tensordot(B, B, (0, 0)), ((1, 2), (0, 2)))
    unrestricted = traces(K) / 2
    restricted = unrestricted - traces(B @ B.transpose(0, 2, 1)) + np.tensordot(D, D, ((1, 2), (1, 2))) / 2
    units = 1 / np.sqrt(unrestricted.diagonal().clip(np.finfo(float).tiny))
    information, directions = np.linalg.eigh(units[:, None] * restricted * units)
    if information[0] < NO_INFORMATION:
        confounded = np.linalg.eigvalsh(units[:, None] * unrestricted * units)[0] < NO_INFORMATION
        raise InputError(_confounded(group) if confounded else _used_up(group))
    return np.tensordot((units[:, None] * directions / np.sqrt(information)).T, D, 1)


def _confounded(group: Membership) -> str:
    return (
        f'The data cannot tell the variances and correlations of "{group.name}" apart: other values fit exactly as '
        "well. Leave out the slope on a column that is constant within its groups. To give each level of such a column "
        "a variance of its own, write (0 + C(column) || group)."
    )


def _used_up(group: Membership) -> str:
    return (
        f'The other terms account for every difference between the groups of "{group.name}", so none is left to '
        "estimate its variance from. Leave out its random effect, or some of the terms that are constant within it."
    )
