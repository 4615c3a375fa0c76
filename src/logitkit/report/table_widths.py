"""The room that a table needs on the page. The page has no script, so its layouts are chosen from measured text."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from logitkit.report.formats import TextTable, typeset, visible
from logitkit.report.plots.text import POINTS_IN_INCH, width, wrapped

# All lengths are in ems.
PADDING, INDENT = 0.9, 1.05  # Of a cell, and of a level under its column's name.
ROOMY_NAMES, TIGHT_NAMES = 14, 8  # Names wrap to the first before any figure does, and never to less than the second.
PHONE = 25  # The width of a table on one. A longer word is broken.
TURNED_HEIGHT, TURNED_LINE = 10, 1.2  # Of a column's name that is set on its side, and of each of its lines.


class TableWidths(NamedTuple):
    """The least width for each of a table's layouts. With less room still, each figure stands under its own label."""

    unbroken: int  # Each figure is on one line.
    beside: int  # Figures wrap at their spaces, beside their row's name.
    below: int  # A row's name has a line to itself, and its figures keep their columns below it.
    names: float  # The least for the first column.
    columns: list[float]  # The least for each of the others, in the layout `below`.
    turned: bool  # Whether that layout sets the columns' names on their side.

    @classmethod
    def of(cls, table: TextTable, may_turn: bool = False) -> TableWidths:
        rows = [row for row in table.rows if len(row) == len(table.header)]
        names, *columns = ([visible(typeset(row[at])) for row in rows] for at in range(len(table.header)))
        header = [visible(name) for name in table.header]

        name_word = min(max(_longest_word(names) + INDENT, _longest_word(header[:1], bold=True)), PHONE)
        roomy, tight = (
            PADDING + max(name_word, min(_longest(names) + INDENT, most)) for most in (ROOMY_NAMES, TIGHT_NAMES)
        )
        heads = [_longest_word([name], bold=True) for name in header[1:]]
        unbroken, words = _padded(heads, map(_longest, columns)), list(map(_longest_word, columns))
        upright, on_side = _padded(heads, words), _padded(map(_turned_width, header[1:]), words)
        turned = may_turn and sum(upright) > max(PHONE, sum(on_side))
        below = on_side if turned else upright
        totals = roomy + sum(unbroken), tight + sum(upright), sum(below)
        return cls._make([*map(math.ceil, totals), tight, below, turned])


def _padded(heads: Iterable[float], figures: Iterable[float]) -> list[float]:
    return [PADDING + max(pair) for pair in zip(heads, figures, strict=True)]


def _longest(texts: Iterable[str], bold: bool = False) -> float:
    return max((width(text, POINTS_IN_INCH, bold) for text in texts), default=0)


def _longest_word(texts: Iterable[str], bold: bool = False) -> float:
    return _longest((word for text in texts for word in text.split()), bold)


def _turned_width(name: str) -> float:
    return TURNED_LINE * len(wrapped(name, TURNED_HEIGHT, POINTS_IN_INCH, bold=True).splitlines())
