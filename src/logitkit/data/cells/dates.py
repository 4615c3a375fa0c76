"""A column of dates as days since 1970-01-01. A time of day is left off."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import TextColumn
from logitkit.data.table import Numbers

_EPOCH = date(1970, 1, 1).toordinal()
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_FIRST = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[ tT]\d\d:.*)?|(\d{4})(\d\d)(\d\d)(?:[tT]\d+[zZ]?|\.0)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d\d?:\d\d.*")
_MONTH_NAME = re.compile("|".join(MONTHS), re.IGNORECASE)
_AS_ISO = "Write dates as 2024-03-31."

_Days = dict[bool, int]  # The day that a cell stands for if days come first, and if they do not.


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH


def plain_day(text: str) -> int | None:
    """Of a date that can be read in only one way."""
    found = _possible_days(text)
    return found[True] if len(found) == 2 and found[True] == found[False] else None


def all_iso(column: TextColumn) -> bool:
    return all(map(_ISO.match, column.texts.values()))


def read_dates(column: TextColumn, day_first: bool | None) -> tuple[Numbers, bool | None]:
    """With whether days come before months, if that mattered here or in the earlier cells that `day_first` is from."""
    readings = {at: _possible_days(text) for at, text in column.texts.items()}
    if bad := [at for at, found in readings.items() if not found]:
        column.refuse(bad, f"which is not a date with a year of four digits. {_AS_ISO}")
    proofs = [at for at, found in readings.items() if len(found) == 1]
    if proofs and day_first is None:
        (day_first,) = readings[proofs[0]]
    if clashes := [at for at in proofs if day_first not in readings[at]]:
        column.refuse(clashes, f"though other dates put the {'day' if day_first else 'month'} first. {_AS_ISO}")
    if day_first is None and (doubtful := [at for at, found in readings.items() if found[True] != found[False]]):
        day_first = _as_fitted(column, doubtful)
    days = [readings[at][bool(day_first)] if at in readings else np.nan for at in range(len(column.cells.values))]
    return Numbers(column.cells.spread(days, np.nan, float)), day_first


def _as_fitted(column: TextColumn, doubtful: list[int]) -> bool:
    fitted = column.conventions.fitted.get(column.name)
    if fitted is None or (day_first := fitted.spellings.day_first) is None:
        column.refuse(doubtful, f"and no date shows whether the day or the month comes first. {_AS_ISO}")
    column.notes.append(f'Dates in "{column.name}" were read {"day" if day_first else "month"} first, as in the fit.')
    return day_first


def _possible_days(text: str) -> _Days:
    found = {}
    for day_first, (year, month, day) in zip((True, False), date_parts(text), strict=False):
        with suppress(ValueError):
            if len(year) == 4:
                found[day_first] = day_number(date(int(year), int(month), int(day)))
    return found


def date_parts(text: str) -> list[tuple[str, ...]]:
    """Year, month and day, three times over: if the day comes first, if the month does, and if the year does."""
    if plain := _YEAR_FIRST.fullmatch(text):
        return [tuple(filter(None, plain.groups()))] * 3
    if not spellings.is_date(text):
        return []
    text = _TIME.sub("", text)
    numbers, name = re.findall(r"\d+", text), _MONTH_NAME.search(text)
    if name and len(numbers) == 2:
        day, year = sorted(numbers, key=len)
        return [(year, str(1 + MONTHS.index(name[0].lower())), day)] * 3
    if len(numbers) != 3:
        return []
    first, second, last = numbers
    if len(first) == 4:
        return [(first, second, last)] * 3
    return [(last, second, first), (last, first, second), (first, second, last)]
