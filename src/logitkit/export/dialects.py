"""How each database spells names, text and numbers."""

from __future__ import annotations

from dataclasses import dataclass

from logitkit.errors import InputError

POSTGRESQL_NAME_BYTES = 63  # It cuts a longer name, in a table as in a query.


@dataclass(frozen=True)
class Dialect:
    name: str
    double: str
    greatest: str
    # A column {0} of any type in double precision. It is NULL for NaN, infinity, and text that is no number.
    as_number: str
    range_errors: bool = False  # A result too small or too large for a double stops the query.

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

    def fitting(self, name: str, suffix: str = "") -> str:
        """The name and the suffix, with the name cut as far as the database would cut the two."""
        if self.name != "postgresql":
            return name + suffix
        return name.encode(errors="replace")[: POSTGRESQL_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix

    def same_name(self, name: str) -> bytes:
        """What the database tells names apart by."""
        stored = self.fitting(name).encode(errors="replace")
        return stored if self.name == "postgresql" else stored.lower()


DIALECTS = {
    dialect.name: dialect
    for dialect in (
        # A cast turns any word into 0. A comparison converts text only if all of it is a number.
        Dialect(
            "sqlite",
            "REAL",
            "max",
            "CASE WHEN CAST({0} AS NUMERIC) = {0} AND abs(CAST({0} AS REAL)) < 9e999 THEN CAST({0} AS REAL) END",
        ),
        Dialect(
            "duckdb",
            "DOUBLE",
            "greatest",
            "CASE WHEN isfinite(TRY_CAST({0} AS DOUBLE)) THEN TRY_CAST({0} AS DOUBLE) END",
        ),
        # Only text can be cast from every type: a boolean has no cast to a float.
        Dialect(
            "postgresql",
            "float8",
            "greatest",
            "CASE WHEN {0}::text !~ '[0-9][.]? *$' THEN CASE {0}::text WHEN 'true' THEN 1 WHEN 'false' THEN 0 END "
            "WHEN pg_typeof({0}) = 'real'::regtype THEN {0}::text::real ELSE {0}::text::float8 END",
            range_errors=True,
        ),
    )
}


def identifier(name: str) -> str:
    return _quoted(name, '"')


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return mark + text.replace(mark, mark * 2) + mark
