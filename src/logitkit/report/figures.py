"""Numbers as people read them. Each keeps its exact value for CSV."""

from __future__ import annotations

import math

from logitkit.report.formats import Figure

SMALLEST_P = 0.001  # Journals ask for "<0.001" below this.
_FIXED_RANGE = 1e-4, 1e6  # Outside it, an exponent is easier to read than a row of zeros.


def number(value: float, digits: int = 4) -> Figure:
    """With `digits` significant digits, or all those before the point. NaN is blank."""
    value = float(value)
    if not math.isfinite(value):
        return Figure({math.inf: "+∞", -math.inf: "−∞"}.get(value, ""), value)
    if value == 0:
        return Figure("0", value)
    scientific = f"{value:.{digits - 1}e}"
    if not _FIXED_RANGE[0] <= abs(float(scientific)) < _FIXED_RANGE[1]:
        return Figure(scientific, value)
    return fixed(value, max(digits - 1 - int(scientific.partition("e")[2]), 0))


def fixed(value: float, decimals: int = 2) -> Figure:
    value = float(value)
    if not math.isfinite(value):
        return number(value)
    return Figure(f"{value:z,.{decimals}f}", value)


def count(value: float) -> Figure:
    """Rows, or their total weight, which need not be whole."""
    return Figure(f"{int(value):,}", int(value)) if float(value).is_integer() else fixed(value, 1)


def percent(share: float) -> Figure:
    if math.isnan(share):
        return number(share)
    return Figure(
        f"{share:.1%}" if share == 0 or share >= 0.001 else f"{number(100 * share, 2)}%", float(share)
    )


def p_value(p: float) -> Figure:
    return Figure(f"<{SMALLEST_P}", float(p)) if p < SMALLEST_P else fixed(p, 3)


def ratio(value: float) -> Figure:
    """An odds ratio. One near 1 gets the decimals that tell it from 1: a gram's 1.0067 is not 1.01."""
    if value == math.inf:
        return Figure("∞", math.inf)
    if 0 < abs(value - 1) < 0.1:
        return fixed(value, min(1 - math.floor(math.log10(abs(value - 1))), 8))
    return number(value, 3)


def plural(amount: float, noun: str) -> str:
    return f"{count(amount)} {noun}{'' if amount == 1 else 's'}"
