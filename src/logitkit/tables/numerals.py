"""Read a column's cells as numbers, under one decimal mark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from logitkit.errors import InputError
from logitkit.tables import spellings
from logitkit.tables.cells import Cells, Place
from logitkit.tables.source import setting


def mark_of_file(sample: Iterable[str], separator: str) -> str | None:
    """The decimal mark for columns that prove none themselves, if the rest of the file settles it."""
    votes = Counter(spellings.proven_mark(spellings.tidy(cell)) for cell in set(sample))
    if votes["."] and (separator == "," or not votes[","]):
        return "."
    return "," if votes[","] and not votes["."] else None


@dataclass
class NumberParser:
    """The mark comes from the option, else from the column's own cells, else from the rest of the file."""

    name: str
    mark: str | None  # Once set it holds for every later batch.
    file_mark: str | None
    doubt_points: bool  # Semicolons come from places where 1.234 is over a thousand.

    def parse(self, cells: Cells, texts: Mapping[int, str], place: Place) -> dict[int, float | None]:
        """The number that each text stands for, or None if it is no number under the column's mark."""
        if self.mark is None:
            self.mark = self._find_mark(cells, texts, place)
        return {value: spellings.number(text, self.mark or ".") for value, text in texts.items()}

    def _find_mark(self, cells: Cells, texts: Mapping[int, str], place: Place) -> str | None:
        marked = {value: text for value, text in texts.items() if "." in text or "," in text}
        votes: Counter[str] = Counter()
        doubtful = []
        for value, text in marked.items():
            if mark := spellings.proven_mark(text):
                votes[mark] += cells.counts[value]
            elif spellings.number(text, ".") is not None:
                doubtful.append(value)
        if votes:
            return votes.most_common(1)[0][0]
        if not doubtful:
            return None
        if self.file_mark:
            return self.file_mark
        doubtful = [
            value
            for value in doubtful
            if (self.doubt_points or "," in texts[value]) and spellings.unit(texts[value]) not in ("$", "£")
        ]
        if not doubtful:
            return "."
        cell, where = cells.first(doubtful, place)
        point, comma = (spellings.number(spellings.tidy(cell), mark) for mark in ".,")
        raise InputError(
            f'Column "{self.name}" has "{cell}" in {where}, which could be {point:g} or {comma:g}. '
            f"Use {setting('decimal', '.')} for the first, or {setting('decimal', ',')} for the second."
        )
