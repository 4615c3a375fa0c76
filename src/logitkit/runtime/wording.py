"""Numbers and lists as they stand in a sentence."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

MOST_LISTED = 6
MOST_IN_SUMMARY = 12
INFINITIES = {"+": "+∞", "-": "−∞", "±": "±∞"}  # By the sign of a separated term.
FIXED_RANGE = 1e-4, 1e6  # Outside it, an exponent is easier to read than a row of zeros.
CURVE_CALL = "odds_ratio_curve (logitkit table curve)"
_BOTH_SPELLINGS = re.compile(r'\b\w+=(?:"[^"]*"|\w+) \((--[^)]+)\)')
_KEYWORD = re.compile(
    r'(?<![\w"`-])(alpha|l1_ratio|method|cov|missing|weight_kind|unseen|memory_limit|family|group|quadrature)='
    r'("?)(\w+(?:\.\w+)?)\2(?: in logitkit\.fit)?'
)


def significant(value: float, digits: int) -> str:
    """With so many significant digits, or all those before the point. NaN is blank."""
    if not math.isfinite(value) or not value:
        return {math.inf: "+∞", -math.inf: "−∞", 0: "0"}.get(value, "")
    scientific = f"{value:.{digits - 1}e}"
    if not FIXED_RANGE[0] <= abs(float(scientific)) < FIXED_RANGE[1]:
        return scientific
    return f"{value:,.{max(digits - 1 - int(scientific.partition('e')[2]), 0)}f}"


def counted(count: float, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    figure = f"{count:,.0f}" if count >= 100 or count == round(count) else f"{count:.3g}"
    return f"{figure} {noun}{'' if figure == '1' else 's'}"


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c" or, for a long list, its start and a count of the rest."""
    if len(items) > MOST_LISTED:
        items = [*items[: MOST_LISTED - 1], f"{len(items) - MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def abridged(items: Sequence[str]) -> str:
    """A list in a summary, which has room for more than a message has."""
    rest = f" and {len(items) - MOST_IN_SUMMARY:,} more" if len(items) > MOST_IN_SUMMARY else ""
    return ", ".join(items[:MOST_IN_SUMMARY]) + rest


def in_flags(message: str) -> str:
    """Advice such as method="firth", as it is typed in a shell."""
    message = _BOTH_SPELLINGS.sub(r"\1", message).replace(CURVE_CALL, "logitkit table curve")
    return _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} {found[3]}", message)
