"""The codes that the user says mean missing, as they apply to one column."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from logitkit.errors import DataWarning, InputError, suggestion, warn
from logitkit.tables import spellings
from logitkit.tables.options import MissingRange, ReadOptions
from logitkit.tables.table import Numbers


class MissingCodes:
    """A number matches however it is written, and a word in any case. Neither matches the other: "N" is not 0."""

    def __init__(self, options: ReadOptions, name: str) -> None:
        self.texts = options.missing_codes(name)
        self._keep_case = options.exact_labels
        self._keys = set(map(self._key, self.texts))
        given = [float(key) for key in self._keys if not isinstance(key, str)]
        self.numbers = sorted({*given, *map(spellings.in_single, given)})
        self.ranges = [code for code in options.na_values if isinstance(code, MissingRange) and code.name == name]

    def __contains__(self, text: str) -> bool:
        if self.ranges and (number := spellings.plain_number(text)) is not None and self.among(np.array(number)):
            return True
        return bool(self._keys) and self._key(text) in self._keys

    def among(self, values: np.ndarray) -> np.ndarray:
        """Which of these numbers are missing."""
        found = np.isin(values, self.numbers)
        for _, low, high in self.ranges:
            found |= (low <= values) & (values <= high)
        return found

    def removed_from(self, column: Numbers) -> Numbers:
        if not self.numbers and not self.ranges:
            return column
        return Numbers(np.where(self.among(column.values), np.nan, column.values))

    def _key(self, text: str) -> str | float:
        text = spellings.fold(text, self._keep_case)
        return text if (number := spellings.plain_number(text)) is None else number


def check_named_columns(options: ReadOptions, names: Collection[str]) -> None:
    if (name := next((name for name in options.amounts if name not in names), None)) is not None:
        raise InputError(f'amounts names "{name}", but there is no such column.{suggestion(name, names)}')
    for code in options.na_values:
        if isinstance(code, tuple) and code[0] not in names:
            raise InputError(f'na_values names "{code[0]}", but there is no such column.{suggestion(code[0], names)}')
        if isinstance(code, str) and (named := re.match(r"(\w[^=<>]*)=", code)) and named[1] not in names:
            warn(
                f'There is no column "{named[1]}", so "{code}" was taken for a missing code of every column.'
                + suggestion(named[1], names),
                DataWarning,
            )
