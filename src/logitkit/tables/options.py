"""The options for reading a table."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from logitkit.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}

MissingCode = str | tuple[str, str]  # For every column, or a column's name and a code of its own.


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that could be read in more than one way."""

    encoding: str = "utf-8"
    separator: str | None = None  # One character, or "tab". Found from the file by default.
    decimal: str | None = None  # "." or ",". Found from the numbers by default.
    header_row: int | None = None  # The line or sheet row that holds the names, from 1.
    sheet: str | int | None = None  # A workbook's sheet, by name or position from 1.
    na_values: tuple[MissingCode, ...] = ()  # More spellings of missing. Users give a list, or a dict of lists.
    exact_labels: bool = False  # Keep "Aa" apart from "AA", and "NA" as a label.

    def __post_init__(self) -> None:
        object.__setattr__(self, "na_values", _missing_codes(self.na_values))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(f'separator must be one ASCII character or "tab", not {self.separator!r}.')
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.header_row is not None and (not isinstance(self.header_row, int) or self.header_row < 1):
            raise InputError(f"header_row counts lines from 1, so it cannot be {self.header_row!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f'encoding {self.encoding!r} is not known. Common ones are "utf-8", "cp1252" and "utf-16".'
            ) from None

    def missing_codes(self, name: str) -> list[str]:
        """The codes for missing that apply to one column. The command gives a column's own as "name=code"."""
        general = [code.removeprefix(f"{name}=") for code in self.na_values if isinstance(code, str)]
        return general + [code[1] for code in self.na_values if isinstance(code, tuple) and code[0] == name]

    def lasting(self) -> ReadOptions:
        """The options that a model keeps. They say what cells mean; the rest say only how one file was saved."""
        return ReadOptions(na_values=self.na_values, exact_labels=bool(self.exact_labels))

    def with_lasting(self, kept: ReadOptions) -> ReadOptions:
        """These options for new rows, with those that a model has kept."""
        spellings = tuple(dict.fromkeys(kept.na_values + self.na_values))
        return replace(self, na_values=spellings, exact_labels=self.exact_labels or kept.exact_labels)


def _missing_codes(given: Any) -> tuple[MissingCode, ...]:
    if isinstance(given, Mapping):
        return tuple((str(name), str(code)) for name, codes in given.items() for code in _listed(codes))
    return tuple(code if isinstance(code, tuple) else str(code) for code in _listed(given))


def _listed(given: Any) -> Iterable[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return () if given is None else (given,)
    return given


def setting(option: str, value: str | int) -> str:
    """An option in both spellings, for a message: `decimal="," (--decimal ,)`."""
    flag = "--" + option.replace("_", "-")
    if value is True:
        return f"{option}=True ({flag})"
    if isinstance(value, int):
        return f"{option}={value} ({flag} {value})"
    word = value if value.replace("-", "").isalnum() or value in ".," else f'"{value}"'
    return f'{option}="{value}" ({flag} {word})'
