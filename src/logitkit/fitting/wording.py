"""Counts and lists as they stand in a sentence."""

from __future__ import annotations

from collections.abc import Sequence

MOST_LISTED = 6


def counted(count: float, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    figure = f"{count:,.0f}" if count >= 100 or count == round(count) else f"{count:.3g}"
    return f"{figure} {noun}{'' if figure == '1' else 's'}"


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c" or, for a long list, its start and a count of the rest."""
    if len(items) > MOST_LISTED:
        items = [*items[: MOST_LISTED - 1], f"{len(items) - MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
