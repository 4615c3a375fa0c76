"""The events and totals behind each level, for the table of odds ratios."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logitkit.errors import RowsGoneError
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import Design
from logitkit.formula.gaps import indicators_of
from logitkit.formula.terms import NumericFactor, Term

if TYPE_CHECKING:
    from logitkit.fitting.problem import Training


def column_counts(record: FitRecord, training: Training | None) -> np.ndarray:
    """For each logit's class and then for all, the sum of each design column and then of ones.

    Weights that repeat rows are counted. Sampling weights are not, as readers judge a ratio by the size of the sample.
    """
    family, count = record.family, len(record.family.logits)
    unknown = np.full((count + 1, len(record.design.names) + 1), np.nan)
    if training is None or "counts" not in family.supports:
        return unknown
    from logitkit.results.rows import observations, require_unchanged
    from logitkit.sources.source import Block

    try:
        require_unchanged(record, training.problem, "odds_ratios")
    except RowsGoneError:  # As for a loaded model, the table then has no counts.
        return unknown
    source = training.problem.source
    centre, sampled = source.centre, record.options.weight_kind == "sampling"

    def on_block(block: Block) -> np.ndarray:
        y = block.outcome.y
        weights = np.array([*family.outcome_indicators(y)[:count], np.ones(len(y))])
        weights *= observations(block.outcome, sampled)
        totals = weights.sum(axis=1, keepdims=True)
        return np.hstack([block.X.transposed_times(weights) + totals * centre, totals])

    return source.sum(on_block)


def level_counts(term: Term, counts: np.ndarray, design: Design) -> np.ndarray:
    """The counts in each of the term's columns, and then in none of them. NaN unless they are indicators."""
    own = counts[:, term.columns]
    gaps = [counts[:, flag.start] for flag in indicators_of(term, design.indicators) if len(flag.factors) == 1]
    left_out = np.nan if gaps[1:] else sum(gaps)  # The reference's rows are those that have a value.
    tallies = np.column_stack([own, counts[:, -1] - own.sum(axis=1) - left_out])
    if any(isinstance(factor, NumericFactor) for factor in term.factors):
        return tallies * np.nan
    whole = np.rint(tallies) + 0.0
    return np.where(np.abs(tallies - whole) <= 1e-12 * counts[-1, -1], whole, tallies)  # Rounding, from shares.
