"""Odds ratios in words, the same in the table and in the forest plot."""

from __future__ import annotations

import math

from logitkit.fitting.record import FitRecord
from logitkit.results.labels import DisplayNames
from logitkit.results.ratios import Ratio
from logitkit.wording import FIXED_RANGE, significant

NEAR_ONE = 0.1
MOST_DECIMALS = 8
INFINITE = {"+": "∞", "-": "0", "±": "0 or ∞"}


def title(record: FitRecord, labels: DisplayNames) -> str:
    if record.options.trials:
        return f"Odds of {labels.of(record.target)} out of {labels.of(record.options.trials)}"
    return record.family.odds(labels.of(record.target))


def ratio_figure(value: float, beside: float | None = None, digits: int | None = None) -> str:
    """One near 1 gets the decimals that tell it from 1: a gram's 1.0067 is not 1.01. So do limits `beside` it."""
    if digits is not None and 0 < value < FIXED_RANGE[1]:
        return f"{value:,.{digits}f}" if round(value, digits) else f"<{10**-digits:.{digits}f}"
    gap = abs((value if beside is None else beside) - 1)
    if 0 < gap < NEAR_ONE and abs(value - 1) < NEAR_ONE:
        return f"{value:.{min(1 - math.floor(math.log10(gap)), MOST_DECIMALS)}f}"
    return significant(value, 3).lstrip("+")


def ratio_text(ratio: Ratio, digits: int | None = None) -> str:
    return INFINITE.get(ratio.mark, ratio.mark) or ratio_figure(ratio.value, None, digits)


def interval_text(ratio: Ratio, digits: int | None = None) -> str:
    if math.isnan(ratio.lower) or math.isnan(ratio.upper) or ratio.mark not in ("", "+", "-"):
        return ""
    if ratio.mark:  # A profile has one finite limit.
        finite = ratio_figure(ratio.lower if ratio.mark == "+" else ratio.upper, None, digits)
        return f"{finite} to ∞" if ratio.mark == "+" else f"0 to {finite}"
    return " to ".join(ratio_figure(limit, ratio.value, digits) for limit in (ratio.lower, ratio.upper))
