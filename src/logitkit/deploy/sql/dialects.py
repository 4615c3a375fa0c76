"""How each database spells names, text and numbers, and reads a column of any type."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from logitkit.runtime.errors import InputError

_FINITE = "< 1.7976931348623157e308"  # Where this is used, NaN counts as larger than any number, or fails the test.
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}

# A cast that fails stops PostgreSQL's query, so these patterns say what it can cast.
_EXPONENT = "[eE][+-]?0*([12]?[0-9]?[0-9]|30[0-7])"
_NUMBER = f"^ *[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)({_EXPONENT})? *$"
_IN_ANY_YEAR = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"[0-9][0-9]{_BY_FOUR}|{_BY_FOUR}00"
_REAL_DAY = f"^([0-9]+-({_IN_ANY_YEAR})|({_LEAP_YEAR})-02-29)$"

Ranges = Sequence[tuple[int, int]]


class Dialect:
    """Standard SQL, as far as any engine follows it."""

    name: str
    double, string, greatest, least = "DOUBLE", "TEXT", "greatest", "least"
    # A column {0} of any type in double precision. It is NULL for NaN, infinity, and text that is no number.
    as_number: str
    day_number: str  # From text {0} such as 2024-03-31 to the days since 1970. NULL for 2024-02-31.
    is_text: str  # Whether the column {0} holds text.
    floor = "floor({0})"
    searches = "regexp_matches"  # The function that finds a regular expression anywhere in a text.
    except_word = "EXCLUDE"  # As in SELECT * EXCLUDE (a).
    range_errors = False  # A result too small or too large for a double stops the query.
    has_binary_collation = False  # A column's own may take "mW" for "MW".
    longest_name: int | None = None  # In bytes.
    keeps_case = False  # Of a name in quotes.
    most_columns: int | None = None  # In one SELECT.
    longest_query: int | None = None  # In characters.

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return f"CAST('{value}' AS {self.double})"
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"  # Or it may be taken for a decimal.

    def text(self, value: str) -> str:
        return _doubled(value, "'")

    def identifier(self, name: str) -> str:
        return _doubled(name, '"')

    def as_text(self, column: str) -> str:
        text = f"CAST({column} AS {self.string})"
        return f'({text} COLLATE "binary")' if self.has_binary_collation else text

    def has_any(self, text: str, ranges: Ranges) -> str:
        """Whether the text has a character in one of these ranges of code points."""
        pattern = "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges)
        return f"{self.searches}({text}, {self.text(f'[{pattern}]')})"

    def as_days(self, column: str) -> str:
        """NULL unless the column holds a date or time, or one that exists and is written as in ISO 8601."""
        text = self._date_text(column)
        shapes = " OR ".join(f"{text} LIKE '____-__-__{time}'" for time in ("", " %:%", "T%:%"))
        day = self.day_number.format(f"CASE WHEN ({shapes}) AND {text} NOT LIKE '0000%' THEN substr({text}, 1, 10) END")
        return f"CAST({day} AS {self.double})"

    def fitting(self, name: str, suffix: str = "") -> str:
        """The name and the suffix as a column of the result can have them."""
        if self.longest_name is None:
            return name + suffix
        return name.encode(errors="replace")[: self.longest_name - len(suffix)].decode(errors="ignore") + suffix

    def same_name(self, name: str) -> bytes:
        """What the database tells names apart by."""
        stored = name.encode(errors="replace")[: self.longest_name]
        return stored if self.keeps_case else stored.lower()

    def _date_text(self, column: str) -> str:
        return self.as_text(column)


class Sqlite(Dialect):
    name, double, greatest, least = "sqlite", "REAL", "max", "min"
    # A cast turns any word into 0. A comparison converts text only if all of it is a number.
    as_number = "CASE WHEN CAST({0} AS NUMERIC) = {0} AND abs(CAST({0} AS REAL)) < 9e999 THEN CAST({0} AS REAL) END"
    # It rolls 31 February over into March, so the day must read back as it was written.
    day_number = "CASE WHEN date(julianday({0})) = {0} THEN julianday({0}) - 2440587.5 END"
    most_columns, longest_query = 2000, 1_000_000_000
    is_text = "typeof({0}) = 'text'"
    has_binary_collation = True

    def number(self, value: float) -> str:
        return repr(float(value)).replace("inf", "9e999")

    def has_any(self, text: str, ranges: Ranges) -> str:
        points = ", ".join(f"{low}, {ord('-')}, {high}" for low, high in ranges)
        return f"{text} GLOB '*[' || char({points}) || ']*'"


class DuckDb(Dialect):
    name = "duckdb"
    # Its cast would read 2024_01 as 202401.
    as_number = (
        "CASE WHEN isfinite(TRY_CAST({0} AS DOUBLE)) AND (typeof({0}) != 'VARCHAR' OR instr({0}::TEXT, '_') = 0) "
        "THEN TRY_CAST({0} AS DOUBLE) END"
    )
    day_number = "TRY_CAST({0} AS DATE) - DATE '1970-01-01'"
    is_text = "typeof({0}) = 'VARCHAR'"
    has_binary_collation = True


class PostgreSql(Dialect):
    name, double = "postgresql", "float8"
    # Only text can be cast from every type: a boolean has no cast to a float.
    as_number = (
        f"CASE WHEN {{0}}::text !~ '{_NUMBER}' THEN CASE {{0}}::text WHEN 'true' THEN 1 WHEN 'false' THEN 0 END "
        "WHEN pg_typeof({0}) = 'real'::regtype THEN {0}::text::real ELSE {0}::text::float8 END"
    )
    day_number = f"CAST(substring({{0}} from '{_REAL_DAY}') AS DATE) - DATE '1970-01-01'"
    most_columns = 1664
    is_text = "pg_typeof({0})::text IN ('text', 'character varying', 'character')"
    range_errors, longest_name, keeps_case = True, 63, True

    def number(self, value: float) -> str:
        return f"{float(value)!r}::float8" if math.isfinite(value) else super().number(value)

    def text(self, value: str) -> str:
        """Safe whatever standard_conforming_strings is."""
        return "E" + super().text(value).replace("\\", "\\\\") if "\\" in value else super().text(value)

    def has_any(self, text: str, ranges: Ranges) -> str:
        pattern = "".join(f"\\u{low:04x}-\\u{high:04x}" for low, high in ranges)
        return f"{text} ~ {self.text(f'[{pattern}]')}"

    def _date_text(self, column: str) -> str:
        return f"(to_json({column}) #>> '{{}}')"  # A cast would follow the setting DateStyle.


class Spark(Dialect):
    name, string, except_word = "spark", "STRING", "EXCEPT"
    searches = "regexp_like"
    as_number = f"CASE WHEN abs(try_cast({{0}} AS DOUBLE)) {_FINITE} THEN try_cast({{0}} AS DOUBLE) END"
    day_number = "unix_date(try_cast({0} AS DATE))"
    is_text = "typeof({0}) = 'string'"
    floor = "CASE WHEN abs({0}) < 1e18 THEN CAST(floor({0}) AS DOUBLE) ELSE {0} END"  # Its own gives a BIGINT.

    def text(self, value: str) -> str:
        """Spark replaces ${name} by a setting, even inside quotes."""
        return _escaped(value, "'").replace("${", "$\\{")

    def identifier(self, name: str) -> str:
        if "${" in name:
            raise InputError(f'Spark takes "${{" in the name "{name}" for a variable. Rename it.')
        return _doubled(name, "`")

    def fitting(self, name: str, suffix: str = "") -> str:
        return name.replace("${", "$_") + suffix


class BigQuery(Dialect):
    name, double, string, except_word = "bigquery", "FLOAT64", "STRING", "EXCEPT"
    searches = "REGEXP_CONTAINS"
    as_number = f"CASE WHEN abs(SAFE_CAST({{0}} AS FLOAT64)) {_FINITE} THEN SAFE_CAST({{0}} AS FLOAT64) END"
    day_number = "UNIX_DATE(SAFE_CAST({0} AS DATE))"
    is_text = "substr(TO_JSON_STRING({0}), 1, 1) = '\"'"
    range_errors, longest_name = True, 300
    most_columns, longest_query = 10_000, 1024 * 1024

    def text(self, value: str) -> str:
        return _escaped(value, "'")

    def identifier(self, name: str) -> str:
        return _escaped(name, "`")

    def fitting(self, name: str, suffix: str = "") -> str:
        """Quotes do not make every character safe in the name of a result."""
        return super().fitting(re.sub(r"\W", "_", name, flags=re.ASCII), suffix)


class Snowflake(Dialect):
    name, string = "snowflake", "VARCHAR"
    # TRY_CAST takes only text, and a float loses digits as text. So the text decides, and the column is cast.
    as_number = f"CAST(CASE WHEN abs(TRY_CAST(CAST({{0}} AS VARCHAR) AS DOUBLE)) {_FINITE} THEN {{0}} END AS DOUBLE)"
    day_number = "DATEDIFF(day, CAST('1970-01-01' AS DATE), TRY_CAST({0} AS DATE))"
    is_text = "TYPEOF(TO_VARIANT({0})) = 'VARCHAR'"
    longest_name, keeps_case = 255, True

    def number(self, value: float) -> str:
        return f"CAST('{float(value)!r}' AS DOUBLE)"  # A bare number is fixed-point, of at most 38 digits.

    def has_any(self, text: str, ranges: Ranges) -> str:
        pattern = " || ".join(f"CHR({low}) || '-' || CHR({high})" for low, high in ranges)
        return f"REGEXP_COUNT({text}, '[' || {pattern} || ']') > 0"

    def text(self, value: str) -> str:
        return _escaped(value, "'")


DIALECTS = {kind.name: kind() for kind in (Sqlite, DuckDb, PostgreSql, Spark, BigQuery, Snowflake)}


def _doubled(text: str, mark: str) -> str:
    return _quoted(text, mark, {mark: mark * 2})


def _escaped(text: str, mark: str) -> str:
    return _quoted(text, mark, _ESCAPES | {mark: "\\" + mark})


def _quoted(text: str, mark: str, escapes: dict[str, str]) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return mark + text.translate(str.maketrans(escapes)) + mark
