"""The rows as effects see them: logistic terms, each with its columns and groups, whatever the response.

A threshold's intercept, which is minus that threshold, is the coefficient of one more column: the indicator of its
terms. So a model with thresholds is a binary one, plus `Gaps`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitkit.matrices.building import with_category
from logitkit.matrices.parts import Codes
from logitkit.matrices.source import Block, Membership
from logitkit.responses.response import Gaps, Response


class TermRows(NamedTuple):
    block: Block  # Its `clusters` are those of the terms' rows.
    groups: Sequence[Membership]
    rows: np.ndarray | slice  # The row that each term comes from.
    gaps: Gaps
    thresholds: np.ndarray  # As `LogisticTerms.thresholds`.

    @property
    def n_thresholds(self) -> int:
        return len(self.gaps.totals) + 1 if self.thresholds.size else 0


def terms_of(response: Response, block: Block, groups: Sequence[Membership]) -> TermRows:
    rows, y, thresholds, gaps = response.logistic_terms(block.outcome)
    if not thresholds.size:
        return TermRows(block, groups, rows, gaps, thresholds)
    taken = block.take(rows)
    X = with_category(taken.X, Codes(thresholds, len(response.ancillary)))
    members = [group.take(rows) for group in groups]
    return TermRows(taken._replace(X=X, outcome=taken.outcome._replace(y=y)), members, rows, gaps, thresholds)
