"""The options for reading a table, and what is known about an input as a whole."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    from logitkit.data.cells.vocabulary import Vocabulary

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


class MissingRange(NamedTuple):
    """The numbers of a column that an SPSS file declares missing, with both ends."""

    name: str
    low: float
    high: float


MissingCode = str | tuple[str, str] | MissingRange  # For every column, or a column's name and codes of its own.


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that could be read in more than one way."""

    encoding: str | None = None  # UTF-8 for text by default, and a statistical file's own.
    separator: str | None = None  # One character, or "tab". Found from the file by default.
    decimal: str | None = None  # "." or ",". Found from the numbers by default.
    header_row: int | None = None  # The line or sheet row that holds the names, from 1.
    footer_rows: int | None = None  # The rows at the end that are not data. With 0, no row is taken for a total.
    fill: bool = False  # A row with too few cells lacks its last ones.
    multiline: bool | None = None  # Whether a quoted cell can go on over lines that look like rows.
    sheet: str | int | None = None  # A workbook's sheet or a SAS library's data set, by name or position from 1.
    amounts: tuple[str, ...] = ()  # Columns whose labelled codes, or digits as text, are all amounts.
    na_values: tuple[MissingCode, ...] = ()  # More spellings of missing. Users give a list, or a dict of lists.
    exact_labels: bool | None = None  # True keeps all spellings apart, and False merges codes as well as words.

    def __post_init__(self) -> None:
        object.__setattr__(self, "na_values", _missing_codes(self.na_values))
        object.__setattr__(self, "amounts", tuple(map(str, _listed(self.amounts))))
        if self.exact_labels not in (None, False, True):
            raise InputError(f"exact_labels must be True, False or None, not {self.exact_labels!r}.")
        object.__setattr__(self, "exact_labels", None if self.exact_labels is None else bool(self.exact_labels))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(f'separator must be one ASCII character or "tab", not {self.separator!r}.')
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.header_row is not None and (not isinstance(self.header_row, int) or self.header_row < 1):
            raise InputError(f"header_row counts lines from 1, so it cannot be {self.header_row!r}.")
        if self.footer_rows is not None and (not isinstance(self.footer_rows, int) or self.footer_rows < 0):
            raise InputError(f"footer_rows is a count of rows, so it cannot be {self.footer_rows!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f'encoding {self.encoding!r} is not known. Common ones are "utf-8", "cp1252" and "utf-16".'
            ) from None

    def missing_codes(self, name: str) -> list[str]:
        """The codes for missing that apply to one column. The command gives a column's own as "name=code"."""
        general = [code.removeprefix(f"{name}=") for code in self.na_values if isinstance(code, str)]
        own = (code for code in self.na_values if not isinstance(code, str | MissingRange))
        return general + [code for column, code in own if column == name]

    def lasting(self) -> ReadOptions:
        """The options that a model keeps. They say what cells mean; the rest say only how one file was saved."""
        return ReadOptions(amounts=self.amounts, na_values=self.na_values, exact_labels=self.exact_labels)

    def with_lasting(self, kept: ReadOptions) -> ReadOptions:
        """These options for new rows, with those that a model has kept."""
        spellings = tuple(dict.fromkeys(kept.na_values + self.na_values))
        amounts = tuple(dict.fromkeys(kept.amounts + self.amounts))
        exact = kept.exact_labels if self.exact_labels is None else self.exact_labels
        return replace(self, amounts=amounts, na_values=spellings, exact_labels=exact)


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
    if value is False:
        return f"{option}=False (--no-{flag[2:]})"
    if isinstance(value, int):
        return f"{option}={value} ({flag} {value})"
    word = value if value.replace("-", "").isalnum() or value in ".," else f'"{value}"'
    return f'{option}="{value}" ({flag} {word})'


@dataclass(frozen=True)
class Conventions:
    """What is known about an input as a whole, and bears on what its cells mean."""

    options: ReadOptions = field(default_factory=ReadOptions)
    untyped: bool = False  # Every cell is text, as in a CSV file. A frame's types are trusted.
    file_mark: str | None = None  # The decimal mark that the file's cells prove.
    doubt_points: bool = False  # The separator is a semicolon, usual where 1.234 means over a thousand.
    quotes: Callable[[str], bool] | None = None  # Whether a file of text has a cell in quotes. It reads the file.
    fitted: Mapping[str, Vocabulary] = field(default_factory=dict)  # For new rows, the model's columns.
    # The estimators' policy, which is scikit-learn's: text is taken as it stands, and a number is what `float` takes.
    literal: bool = False
    computed: Set[str] = frozenset()  # The columns that a formula only computes with, which are no codes.

    def __getstate__(self) -> dict[str, Any]:
        """Labels are found before any work goes to a cluster, so a worker has no use for the files."""
        return vars(self) | {"quotes": None}


LITERAL = Conventions(ReadOptions(exact_labels=True), literal=True)
