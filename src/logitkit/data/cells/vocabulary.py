"""The levels that a model knows, and which of them a cell of new rows stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from logitkit.data.cells import spellings
from logitkit.data.cells.twins import ColumnCase, Twins
from logitkit.data.table import Label, Spellings

_TRUTHS = {"true": "1", "false": "0"}


def level_key(label: Label, exact: bool = False) -> str:
    """A label's normal form: "Yes ", "Y", True, 1 and "1.0" all give "1".

    With `exact`, words keep their case. Two levels of one column can share a key, so match by it only where
    exactly one level does.
    """
    text = spellings.tidy(str(label)) if exact else spellings.fold(str(label))
    if (number := spellings.plain_number(text)) is not None:
        return str(number)
    if moment := spellings.moment_spellings(text):
        return moment[0]
    return _TRUTHS.get(text.lower(), text) if exact else spellings.YES_NO.get(text, text)


class LevelFinder:
    """Finds a label among levels: as it is, or else by what it means, so "2.0" finds 2.

    `exact` is as the option `exact_labels`. By default "MALE" finds "Male", but "MW" does not find "mW".
    """

    def __init__(self, levels: Sequence[Label], exact: bool | None = None) -> None:
        self._levels, self._exact = levels, exact
        self._has_words = any(isinstance(level, str) for level in levels)
        self._positions: dict[Label, int] = {str(level): at for at, level in enumerate(levels)}
        self._positions |= {level: at for at, level in enumerate(levels)}
        self._by_key: dict[bool, dict[str, int | None]] = {}  # Made when first needed, exact or not.

    def literally(self, label: Label) -> int | None:
        position = self._positions.get(label)
        return self._positions.get(str(label)) if position is None else position

    def find(self, label: Label) -> int | None:
        if (position := self.literally(label)) is not None:
            return position
        exact = bool(self._exact) and self._has_words and isinstance(label, str)  # True and 1 have no spelling.
        if exact not in self._by_key:
            by_key: dict[str, int | None] = {}
            for position, level in enumerate(self._levels):
                key = level_key(level, exact)
                by_key[key] = None if key in by_key else position  # "7" cannot choose between "07" and "007".
            self._by_key[exact] = by_key
        position = self._by_key[exact].get(level_key(label, exact))
        if position is None or self._exact is False or not isinstance(label, str):
            return position
        return position if self._is_spelling(label, self._levels[position]) else None

    def _is_spelling(self, text: str, level: Label) -> bool:
        """Whether a text that has a level's key is that level, and not another code."""
        cell, printed = (spellings.fold(str(label), keep_case=True) for label in (text, level))
        if spellings.is_plain(cell) and spellings.is_plain(printed):
            by_value = self._exact is None and not self._has_words
            return by_value or spellings.decimals(cell) == spellings.decimals(printed)
        if self._exact or not isinstance(level, str) or cell == printed:
            return True
        if self._is_yes_or_no and level_key(cell) in ("0", "1"):
            return True
        if cell.casefold() == printed.casefold():
            return self._case.compare({cell, printed}) is Twins.WORD
        return bool(spellings.moment_spellings(cell))

    @cached_property
    def _is_yes_or_no(self) -> bool:
        return bool(spellings.yes_no_synonyms({spellings.fold(str(level)) for level in self._levels}))

    @cached_property
    def _case(self) -> ColumnCase:
        return ColumnCase(map(str, self._levels))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One column as it was fitted. Prediction and every export ask it, so they agree."""

    levels: Sequence[Label]  # Empty for a column of numbers.
    spellings: Spellings
    exact: bool | None  # As the option `exact_labels`.

    @cached_property
    def finder(self) -> LevelFinder:
        return LevelFinder(self.levels, self.exact if self.has_words else not self.by_value)

    @property
    def by_value(self) -> bool:
        """Whether any text with a level's value is that level, as "0.50" is 0.5. Not so if the levels may be codes."""
        return self.exact is False or not (self.has_words or self.spellings.numerals)

    @cached_property
    def has_words(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    def was_fitted(self, label: Label) -> bool:
        return label in self.spellings.cells or self.finder.literally(label) is not None

    def meaning(self, label: Label, untyped: bool = False) -> Label | None:
        """The cell's level, None if it is missing, or else an unseen label. It depends on no other cell.

        In an `untyped` file, "NA" and the like are missing unless they were fitted as labels.
        """
        if isinstance(label, str) and label in self.spellings.cells:
            return self.spellings.cells[label]
        position = self.finder.literally(label)
        if position is None and isinstance(label, str):
            label = spellings.tidy(label)
            position = self.finder.literally(label)
            if position is None and self._is_missing(label, untyped):
                return None
        if position is None:
            position = self.finder.find(label)
        return label if position is None else self.levels[position]

    def texts(self) -> dict[str, Label | None]:
        """The text that an export should know, with its meaning: the fitted cells, and each level as it is printed."""
        printed = [str(level) for level in self.levels]
        moments = [spelling for text in printed for spelling in spellings.moment_spellings(text)]
        truths = [text for text in (*_TRUTHS, "1", "0", "1.0", "0.0") if self.finder.find(text) is not None]
        return {text: self.meaning(text) for text in (*printed, *self.spellings.cells, *moments, *truths, "")}

    def _is_missing(self, text: str, untyped: bool) -> bool:
        if not self.has_words:
            return spellings.is_missing_number(text)
        return not text or (untyped and spellings.is_missing_label(text, any_case=self.exact is False))
