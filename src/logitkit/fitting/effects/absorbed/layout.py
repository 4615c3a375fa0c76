"""The levels as an absorbed fit numbers them, and the way back to the user's groups.

The factor with most levels comes first, as it is eliminated exactly. Where groups are short, most may have been dropped
for having one outcome. Their levels are then left out, since each would cost as much as a row in every pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.within.factors import level_ends
from logitkit.matrices.source import Membership

LONG = 16  # Rows for each level. With more, levels cost too little to repay a search for the empty ones.


class Layout(NamedTuple):
    positions: np.ndarray  # Of the fit's levels, among those of all the user's groups.
    ends: np.ndarray  # As `level_ends` of the user's groups.

    def to_fit(self, values: np.ndarray) -> np.ndarray:
        """From a row for each level of the user's groups, in their order."""
        return values[self.positions]

    def by_group(self, values: np.ndarray) -> list[np.ndarray]:
        """From a value for each of the fit's levels. The others get NaN."""
        found = np.full(self.ends[-1], np.nan)
        found[self.positions] = values
        return np.split(found, self.ends[1:-1])


def laid_out(given: Sequence[Membership]) -> tuple[list[Membership], Layout]:
    """The fit's groups, and where their levels came from."""
    groups, positions, ends = [], [], level_ends(given)
    for at in sorted(range(len(given)), key=lambda at: -given[at].n_levels):
        group, levels = _without_empty_levels(given[at])
        groups.append(group)
        positions.append(ends[at] + levels)
    return groups, Layout(np.concatenate(positions), ends)


def _without_empty_levels(group: Membership) -> tuple[Membership, np.ndarray]:
    """With the levels that it keeps."""
    if len(group.codes) > LONG * group.n_levels:
        return group, np.arange(group.n_levels)
    has_rows = np.bincount(group.codes, minlength=group.n_levels) > 0
    levels, codes = np.flatnonzero(has_rows), has_rows.cumsum(dtype=np.int32) - 1
    return group._replace(codes=codes.take(group.codes), n_levels=len(levels)), levels
