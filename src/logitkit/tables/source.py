"""What every source of rows offers, and the options for reading one."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from logitkit.errors import InputError, suggestion
from logitkit.tables.table import Kind, Table

Kinds = Mapping[str, Kind]

BATCH_ROWS = 2**17  # 1 MB a column: enough to hide the cost of a batch, and little to hold.
BYTES_PER_CELL = 8
_NAMES_SHOWN = 12
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that could be read in more than one way."""

    encoding: str = "utf-8"
    separator: str | None = None  # One character, or "tab". Found from the file by default.
    decimal: str | None = None  # "." or ",". Found from the numbers by default.
    header_row: int | None = None  # The line or sheet row that holds the names, from 1.
    sheet: str | int | None = None  # A workbook's sheet, by name or position from 1.
    na_values: tuple[str, ...] = ()  # More spellings of missing, such as "-999".
    exact_labels: bool = False  # Keep "Aa" apart from "AA", and "NA" as a label.

    def __post_init__(self) -> None:
        spellings = self.na_values
        if isinstance(spellings, str) or not isinstance(spellings, Iterable):
            spellings = () if spellings is None else (spellings,)
        object.__setattr__(self, "na_values", tuple(map(str, spellings)))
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

    def lasting(self) -> ReadOptions:
        """Those that a model keeps: they say what cells mean, where the rest say how one file was saved."""
        return ReadOptions(na_values=self.na_values, exact_labels=bool(self.exact_labels))

    def with_lasting(self, kept: ReadOptions) -> ReadOptions:
        """These options for new rows, with those that a model has kept."""
        spellings = tuple(dict.fromkeys(kept.na_values + self.na_values))
        return replace(self, na_values=spellings, exact_labels=self.exact_labels or kept.exact_labels)


class TableSource(Protocol):
    """Named columns that are converted only when they are asked for."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def index(self) -> Any:
        """The index of a pandas input, otherwise None."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The paths that the rows come from."""

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        """Every row of the named columns. `kinds` forces the type of some of them."""

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        """The same in one or more tables of at most `rows` rows.

        A column has one type throughout and a cell always gives the same label, but each table has its
        own levels. A note comes once, with the first table it concerns.
        """

    def size_hint(self, names: Sequence[str]) -> int | None:
        """About how many bytes `read` would hold, or None for data already in memory."""


def setting(option: str, value: str | int) -> str:
    """An option in both spellings, for a message: `decimal="," (--decimal ,)`."""
    flag = "--" + option.replace("_", "-")
    if value is True:
        return f"{option}=True ({flag})"
    if isinstance(value, int):
        return f"{option}={value} ({flag} {value})"
    word = value if value.replace("-", "").isalnum() or value in ".," else f'"{value}"'
    return f'{option}="{value}" ({flag} {word})'


def positions(wanted: Sequence[str], header: Sequence[str | None]) -> dict[str, int]:
    """Where each wanted name stands in the header, which holds None for a column that cannot be used."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        if name is not None:
            found.setdefault(name, []).append(position)
    for name in wanted:
        if name not in found:
            shown = ", ".join(list(found)[:_NAMES_SHOWN]) + (", …" if len(found) > _NAMES_SHOWN else "")
            hint = suggestion(str(name), found) or f" The columns are: {shown or 'none'}."
            raise InputError(f'There is no column "{name}".{hint}')
        if len(found[name]) > 1:
            where = " and ".join(str(position + 1) for position in found[name])
            raise InputError(f'Columns {where} are each called "{name}". Give them different names.')
    return {name: found[name][0] for name in wanted}


def in_other_case(wanted: Iterable[str], header: Sequence[str | None]) -> dict[str, str]:
    """The header's spelling of each wanted name that it has once, and only in other letter case."""
    wanted, spelt = set(wanted), {}
    for name in wanted.difference(header):
        alike = [other for other in header if other and other.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            spelt[name] = alike[0]
    return spelt


def names_as_written(source: TableSource, wanted: Iterable[str]) -> list[str]:
    """The source's names, in the user's letter case if it is a file that forgives another."""
    spelt = in_other_case(wanted, source.names) if getattr(source, "forgives_case", False) else {}
    written = {found: name for name, found in sorted(spelt.items())}
    return [written.get(name, name) for name in source.names]


def distinct_names(header: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in header if name is not None))


def slices(table: Table, rows: int) -> Iterator[Table]:
    """The table in parts of at most `rows` rows. The first has the notes, and comes even if it is empty."""
    yield table.take(slice(0, rows))
    rest = Table(table.columns, table.row_numbers, table.row_word)
    for start in range(rows, table.n_rows, rows):
        yield rest.take(slice(start, start + rows))
