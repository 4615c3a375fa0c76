"""Measuring text and breaking it into lines, so that names are shown whole and never touch."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Iterator
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

TICK_POINTS, LABEL_POINTS, POINTS_IN_INCH = 9, 10, 72
LONGEST_NAME = 1000  # Characters. So many fill a page of a forest plot.
# After a space or a mark, but not inside a number, a date or a range such as 20-29.
_BREAK = re.compile(r"(?<=\s)|(?<=[_/.:|-])(?![\d\s])")


def literal(text: object) -> str:
    """A user's name or label, kept from being read as mathematics or, in a legend, as hidden."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def width(text: str, points: float = TICK_POINTS, bold: bool = False) -> float:
    """In inches, in matplotlib's own font, which is wider than most."""
    return sum(_advance(character, bold) for character in text) * points / POINTS_IN_INCH


@lru_cache(4096)
def _advance(character: str, bold: bool) -> float:
    """As a share of the font's size. A wide character, which the font may lack, takes all of it."""
    if unicodedata.east_asian_width(character) in "WF":
        return 1.0
    font = FontProperties(size=100, weight="bold" if bold else "normal")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        beside, alone = (text_to_path.get_text_width_height_descent(f"|{c}|", font, False)[0] for c in (character, ""))
    return (beside - alone) / 100


def wrapped(name: object, inches: float, points: float = TICK_POINTS, bold: bool = False, ending: str = "") -> str:
    """As `literal`, in lines that fit. An `ending`, such as "AUC 0.627", follows it and is kept on one line.

    It takes as many lines as it needs, because two long names may differ in any one word.
    """

    def pieces() -> Iterator[str]:
        for word in [*_BREAK.split(shortened(str(name), LONGEST_NAME) + " " * bool(ending)), ending]:
            yield from [word] if width(word.rstrip(), points, bold) <= inches else word

    lines = [""]
    for piece in pieces():
        if lines[-1] and piece.strip() and width(lines[-1] + piece.rstrip(), points, bold) > inches:
            lines.append("")
        lines[-1] += piece
    return literal("\n".join(line.rstrip() for line in lines))


def shortened(name: str, most: int) -> str:
    """If it has more characters, its two ends, cut at spaces where it has any."""
    if len(name) <= most:
        return name
    start, end = name[: most // 2], name[-(most // 2) :]
    return f"{start.rsplit(' ', 1)[0]} … {end.split(' ', 1)[-1]}"
