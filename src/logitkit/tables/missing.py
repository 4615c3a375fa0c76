"""The codes that the user says mean missing, as they apply to one column."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from logitkit.errors import InputError, suggestion
from logitkit.tables import spellings
from logitkit.tables.options import MissingRange, ReadOptions
from logitkit.tables.table import Numbers
from logitkit.tables.twins import Twins, compare


class MissingCodes:
    """A number matches however it is written, and a word in any case. Neither matches the other: "N" is not 0.

    Case still tells codes apart, so "MW" does not match "mW", nor "NA" the "Na" of sodium.
    """

    def __init__(self, options: ReadOptions, name: str) -> None:
        self.texts = options.missing_codes(name)
        self._exact = options.exact_labels
        self._keys = dict[str | float, set[str]]()  # Each with the ways in which it is listed.
        for text in self.texts:
            self._keys.setdefault(self._key(text), set()).add(spellings.fold(text, keep_case=True))
        given = [float(key) for key in self._keys if not isinstance(key, str)]
        self.numbers = sorted({*given, *map(spellings.in_single, given)})
        self.ranges = [code for code in options.na_values if isinstance(code, MissingRange) and code.name == name]

    def __contains__(self, text: str) -> bool:
        if self.ranges and (number := spellings.plain_number(text)) is not None and self.among(np.array(number)):
            return True
        if not self._keys or (key := self._key(text)) not in self._keys:
            return False
        cell = spellings.fold(text, keep_case=True)
        if self._exact is not None or not isinstance(key, str) or cell in self._keys[key]:
            return True
        is_name = key in spellings.MISSING and not spellings.is_missing_label(cell, any_case=False)
        return not is_name and any(compare({cell, code}) is not Twins.CODES for code in self._keys[key])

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
        text = spellings.fold(text, keep_case=bool(self._exact))
        return text if (number := spellings.plain_number(text)) is None else number


def check_named_columns(options: ReadOptions, names: Collection[str]) -> None:
    if (name := next((name for name in options.amounts if name not in names), None)) is not None:
        raise InputError(f'amounts names "{name}", but there is no such column.{suggestion(name, names)}')
    for code in options.na_values:
        if isinstance(code, tuple) and code[0] not in names:
            raise InputError(f'na_values names "{code[0]}", but there is no such column.{suggestion(code[0], names)}')
        if isinstance(code, str) and (named := re.match(r"(\w[^=<>]*)=", code)) and named[1] not in names:
            raise InputError(
                f'na_values has "{code}", but there is no column "{named[1]}".{suggestion(named[1], names)} '
                f'If all of that is a code, put its column in front, as in "column={code}".'
            )
