"""The groups that a source's rows belong to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Membership(NamedTuple):
    """One grouping factor. Some of its levels may have no rows."""

    name: str
    codes: np.ndarray  # Each row's level, as int32.
    n_levels: int
    # Of random effects alone:
    terms: tuple[str, ...] = ()
    values: np.ndarray = np.empty((0, 0))  # Terms by rows.
    blocks: tuple[slice, ...] = ()  # The terms whose effects may be correlated.

    def lies_within(self, outer: Membership) -> bool:
        """Whether the rows of each level share a level of that factor."""
        parents = np.empty(self.n_levels, np.int32)
        parents[self.codes] = outer.codes
        return np.array_equal(parents[self.codes], outer.codes)
