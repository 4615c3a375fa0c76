"""What stands for a missing value in one column: the user's codes, and the usual words."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import TextColumn
from logitkit.data.cells.vocabulary import Twins, compare_case
from logitkit.data.options import MissingRange, ReadOptions, setting
from logitkit.data.table import Numbers
from logitkit.runtime.errors import InputError, suggestion

PLACE_SHARE = 0.75  # Half of the codes for the states of the USA are also those of a country.

# The codes among which NA is Namibia or North America: ISO 3166-1 by first letter, then some others and the regions.
_COUNTRIES = {
    "A": "DEFGILMOQRSTUWXZ", "B": "ABDEFGHIJLMNOQRSTVWYZ", "C": "ACDFGHIKLMNORUVWXYZ", "D": "EJKMOZ", "E": "CEGHRST",
    "F": "IJKMOR", "G": "ABDEFGHILMNPQRSTUWY", "H": "KMNRTU", "I": "DELMNOQRST", "J": "EMOP", "K": "EGHIMNPRWYZ",
    "L": "ABCIKRSTUVY", "M": "ACDEFGHKLMNOPQRSTUVWXYZ", "N": "CEFGILOPRUZ", "O": "M", "P": "AEFGHKLMNRSTWY", "Q": "A",
    "R": "EOSUW", "S": "ABCDEGHIJKLMNORSTVXYZ", "T": "CDFGHJKLMNORTVWZ", "U": "AGMSYZ", "V": "ACEGINU", "W": "FS",
    "Y": "ET", "Z": "AMW",
}  # fmt: skip
_PLACES = frozenset(first + second for first, seconds in _COUNTRIES.items() for second in seconds) | {
    "UK", "EL", "XK", "EU", "OC", "AN", "AP", "EMEA", "APAC", "APJ", "LATAM",
}  # fmt: skip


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
        return not is_name and any(compare_case({cell, code}) is not Twins.CODES for code in self._keys[key])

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


def present_in_file(column: TextColumn) -> dict[int, str]:
    """The texts that are labels. A word that could as well be one of them as a gap is refused."""
    texts, any_case = column.texts, column.conventions.options.exact_labels is False
    gaps = {at: text for at, text in texts.items() if spellings.is_missing_label(text, any_case)}
    if any(not text.strip("+") for text in texts.values()):  # A test's result: "+" and "-".
        gaps = {at: text for at, text in gaps.items() if text.strip("-")}
    present = {at: text for at, text in texts.items() if at not in gaps}
    for at, word in gaps.items():
        if _could_be_label(word, present.values()) and not _is_bare(column, word, min(present.values())):
            column.refuse(
                [at],
                "which could be a missing value or a code like the others. "
                f"If it is missing, use {setting('na_values', word)}; if a code, {setting('exact_labels', True)}.",
            )
    return present


def _is_bare(column: TextColumn, word: str, label: str) -> bool:
    """Whether the file puts quotes around labels and never around this word, as R's write.csv does."""
    quotes = column.conventions.quotes
    return quotes is not None and quotes(label) and not quotes(word)


def _could_be_label(word: str, labels: Collection[str]) -> bool:
    if word == "NA":  # R writes it for every gap, so only a column of places is in doubt.
        codes = {label for label in labels if label in _PLACES or (len(label) == 2 and label.isupper())}
        genotypes = set("".join(codes)) <= set("ACGT")
        return not genotypes and 2 * len(codes) > len(labels) and len(codes & _PLACES) >= PLACE_SHARE * len(codes)
    if word not in ("na", "NAN") or spellings.yes_no_synonyms({label.casefold() for label in labels}):
        return False
    same_case = all(label.islower() == word.islower() for label in labels)
    return same_case and max(map(len, labels), default=0) == len(word)
