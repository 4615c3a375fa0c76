"""The codes that the user says mean missing, as they apply to one column."""

from __future__ import annotations

import numpy as np

from logitkit.tables import spellings
from logitkit.tables.options import ReadOptions
from logitkit.tables.table import Numbers


class MissingCodes:
    """A number matches however it is written, and a word in any case. Neither matches the other: "N" is not 0."""

    def __init__(self, options: ReadOptions, name: str) -> None:
        self.texts = options.missing_codes(name)
        self._keep_case = options.exact_labels
        self._keys = set(map(self._key, self.texts))
        given = [float(key) for key in self._keys if not isinstance(key, str)]
        self.numbers = sorted({*given, *map(spellings.in_single, given)})

    def __contains__(self, text: str) -> bool:
        return bool(self._keys) and self._key(text) in self._keys

    def removed_from(self, column: Numbers) -> Numbers:
        if not self.numbers:
            return column
        return Numbers(np.where(np.isin(column.values, self.numbers), np.nan, column.values))

    def _key(self, text: str) -> str | float:
        text = spellings.fold(text, self._keep_case)
        return text if (number := spellings.plain_number(text)) is None else number
