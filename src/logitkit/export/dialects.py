"""How each database spells names, text and numbers."""

from __future__ import annotations

from dataclasses import dataclass

from logitkit.errors import InputError


@dataclass(frozen=True)
class Dialect:
    name: str
    double: str
    greatest: str

    def number(self, value: float) -> str:
        text = repr(float(value)).replace("inf", "9e999")
        if self.name == "postgresql":
            return f"{text}::float8"
        return text if "e" in text or self.name == "sqlite" else f"{text}e0"  # Or DuckDB takes it for a decimal.

    def text(self, value: str) -> str:
        quoted = _quoted(value, "'")
        if self.name == "postgresql" and "\\" in value:  # Safe whatever standard_conforming_strings is.
            return "E" + quoted.replace("\\", "\\\\")
        return quoted

    def as_number(self, column: str) -> str:
        """The column in double precision, with NaN as NULL, which is how SQLite stores it anyway."""
        cast = f"CAST({column} AS {self.double})"
        return cast if self.name == "sqlite" else f"NULLIF({cast}, CAST('NaN' AS {self.double}))"


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect("sqlite", "REAL", "max"),
        Dialect("duckdb", "DOUBLE", "greatest"),
        Dialect("postgresql", "float8", "greatest"),
    )
}


def identifier(name: str) -> str:
    return _quoted(name, '"')


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return mark + text.replace(mark, mark * 2) + mark
