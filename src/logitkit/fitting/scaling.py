"""The units in which a formula's penalty measures each coefficient, by default."""

from __future__ import annotations

import math

import numpy as np

from logitkit.formula.design import Design
from logitkit.formula.gaps import is_indicator
from logitkit.formula.terms import CategoricalFactor, Coded


def scales_of_numbers(design: Design, spreads: np.ndarray) -> np.ndarray:
    """From each column's standard deviation, which is 0 for a constant: that of a number, and 1 for an indicator.

    A rare level's indicator has a small deviation, so standardising it would all but lift its penalty. For the same
    reason a number that is split by levels, as in `x:g`, has one scale for all of them, from their summed variance.
    """
    scales, start = np.ones(len(spreads)), 0
    for block in (block for term in design.terms for block in term.blocks):
        widths = [coded.width for coded in block]
        columns = slice(start, start := start + math.prod(widths))
        by_level = tuple(axis for axis, coded in enumerate(block) if _indicates(coded))
        if len(by_level) < len(block):
            variances = np.square(spreads[columns]).reshape(widths, order="F").sum(axis=by_level, keepdims=True)
            scales[columns] = np.sqrt(np.broadcast_to(variances, widths)).ravel(order="F")
    return np.where(scales > 0, scales, 1.0)


def _indicates(coded: Coded) -> bool:
    return isinstance(coded.factor, CategoricalFactor) or is_indicator(coded.factor)
