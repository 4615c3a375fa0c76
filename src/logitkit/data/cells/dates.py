"""Dates as days since 1970-01-01, and labels that name periods in the order of time.

A label may have several readings: "01/02/2024" has two. An order is certain if every reading that suits all the
labels gives it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import TextColumn
from logitkit.data.table import Label, Numbers

_EPOCH = date(1970, 1, 1).toordinal()
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_FIRST = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[ tT]\d\d:.*)?|(\d{4})(\d\d)(\d\d)(?:[tT]\d+[zZ]?|\.0)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d\d?:\d\d.*")
_MONTH_NAME = re.compile("|".join(MONTHS), re.IGNORECASE)
_AS_ISO = "Write dates as 2024-03-31."

_Days = dict[bool, int]  # The day that a cell stands for if days come first, and if they do not.
CENTURY = 100
MOST_LEVELS = 1000  # More dates than this are ids, such as those of clusters, and not worth the time to parse.
LONGEST_STEP = 6  # Months between neighbours in a series. If "Jan-24" is in such a series, 24 is its year.


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH


def iso_day(number: float) -> str:
    """From a `day_number` to text such as 2024-03-31."""
    return date.fromordinal(_EPOCH + int(number)).isoformat()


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


# Labels that name periods, such as "Q4 19", "Jan" or "31/01/2024", in the order of time.


_NAMED = {  # The pattern of each unit's labels, and the starts of their names in the order of a year.
    "month": (spellings.MONTH, MONTHS),
    "season": ("spring|summer|fall|autumn|winter", ("spr", "sum", "fal", "aut", "win")),
    "weekday": (
        r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?",
        ("mon", "tue", "wed", "thu", "fri", "sat", "sun"),
    ),
}
_NUMBERED = {
    "quarter": r"(?<!\d)[1-4]q|q(?:tr|uarter)? ?[1-4]",
    "half": r"(?<!\d)[12]h|h[12]",
    "week": r"w(?:k|eek)? ?\d\d?(?!\d)",
}
_UNIT = re.compile(
    "|".join(f"(?P<{unit}>{pattern})" for unit, (pattern, _) in _NAMED.items())
    + "".join(f"|(?P<{unit}>{pattern})" for unit, pattern in _NUMBERED.items())
)
_BESIDE_UNIT = re.compile(r"[\W_]*(?:[fc]y ?)?(?:(\d{4}|\d\d?)(?:[-/]\d\d)?)?[\W_]*")  # A year, or a day.
_IN_A_YEAR = {"month": 12, "quarter": 4, "week": 52}
_PAIR = re.compile(r"(\d\d?)[-/.](\d\d)")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?[.,\d]* ?([ap]m)?")
_YEAR = re.compile(r"(?<!\d)(?:1[89]|20)\d\d(?!\d)")
_NUMBER = re.compile(r"\d+")
_NO_PERIOD = frozenset(["unknown", "missing", "none", "other", "total", "all"]) | spellings.MISSING


class _Period(NamedTuple):
    year: str  # As written, with two digits or four. Empty if there is none.
    within: tuple[int, ...]  # Its place in the year: a month, a day and a second, say, or only a quarter.


class _Reading(NamedTuple):
    unit: str
    way: str = ""


Readings = dict[_Reading, _Period]


def in_time_order(labels: Sequence[Label], rows: Sequence[np.ndarray] = ()) -> list[int] | None:
    """The positions of sorted labels in the order of time, or None if they are periods whose order is in doubt.

    Other labels go by the numbers in them, as in "wave 9" and "wave 10", or else stay as they are. `rows` has each
    label's rows, in rising order.
    """
    texts = [label.casefold() for label in labels if isinstance(label, str)]
    if len(texts) < len(labels):
        return list(range(len(labels)))
    numbered = [at for at, text in enumerate(texts) if _NUMBER.search(text)]
    named = [at for at, text in enumerate(texts) if text not in _NO_PERIOD]
    kept = numbered if 2 * len(numbered) > len(texts) else named  # The others, such as "unknown", go last.
    periods = [texts[at] for at in kept]
    readings = _pairs(periods) or list(map(_readings, periods))
    if 2 * sum(map(bool, readings)) <= len(readings):
        return _by_numbers(texts)
    if (order := _certain_order(readings)) is None:
        return None
    in_order = [kept[at] for at in order]
    yearless = any(_Reading(unit, "no year") in _shared(readings) for unit in _IN_A_YEAR)
    if yearless and rows and _begin_in_mid_year([rows[at] for at in in_order]):
        return None
    return in_order + sorted(set(range(len(texts))) - set(kept))


def dated_order(labels: Collection[Label]) -> list[Label] | None:
    """A category's levels in the order of time, if each is a period with its year and sorting would not give that."""
    first = str(next(iter(labels), ""))
    if not _readings(first.casefold()) or len(distinct := set(labels)) > MOST_LEVELS:
        return None
    levels = sorted(distinct, key=str)
    readings = [_readings(str(level).casefold()) for level in levels]
    dated = all(any(period.year for period in found.values()) for found in readings)
    order = _certain_order(readings) if dated else None
    return [levels[at] for at in order] if order and order != sorted(order) else None


def _readings(text: str) -> Readings:
    """Empty unless the text names a period."""
    if spellings.is_date(text):
        return _date_readings(text)
    found = _UNIT.search(text)
    if found is None or not (beside := _BESIDE_UNIT.fullmatch(f"{text[: found.start()]} {text[found.end() :]}")):
        return {}
    unit, number = str(found.lastgroup), beside[1] or ""
    place = 1 + _NAMED[unit][1].index(found[0][:3]) if unit in _NAMED else int(_NUMBER.findall(found[0])[0])
    if not number:
        return {_Reading(unit, "no year"): _Period("", (place,))}
    readings = {_Reading(unit): _Period(number, (place,))} if len(number) > 1 else {}
    if unit == "season":
        readings[_Reading(unit, "winter first")] = _Period(number, (place % len(_NAMED[unit][1]),))
    if unit == "month" and len(number) <= 2 and "'" not in text:
        readings |= _day_reading("no year", "", place, int(number))
    return readings


def _date_readings(text: str) -> Readings:
    second = 0
    if clock := _CLOCK.search(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        second = 3600 * hour + 60 * int(clock[2]) + int(clock[3] or 0)
    if not (orders := date_parts(text)):
        return {_Reading("time"): _Period("", (second,))}
    readings: Readings = {}
    for way, (year, month, day) in zip(("day first", "month first", "year first"), orders, strict=True):
        readings |= _day_reading(way, year, int(month), int(day), second)
    return readings


def _day_reading(way: str, year: str, month: int, day: int, second: int = 0) -> Readings:
    """Empty if no year has such a day."""
    with suppress(ValueError):
        date(2000, month, day)  # A leap year.
        return {_Reading("month", way): _Period(year, (month, day, second))}
    return {}


def _pairs(texts: Sequence[str]) -> list[Readings]:
    """Of labels such as "11/23". Empty unless one reading suits them all, as none does the ages "0-19" and "20-39"."""
    readings = []
    for text in texts:
        if not (pair := _PAIR.fullmatch(text)):
            return []
        found: Readings = {}
        for way, (month, other) in {"month first": pair.groups(), "month last": pair.groups()[::-1]}.items():
            if 1 <= int(month) <= _IN_A_YEAR["month"] and len(other) == 2:
                found[_Reading("month", way)] = _Period(other, (int(month),))
            if "/" in text:
                found |= _day_reading(f"{way}, no year", "", int(month), int(other))
        readings.append(found)
    return readings if _shared(readings) else []


def _shared(readings: Sequence[Readings]) -> list[_Reading]:
    return [reading for reading in (readings[0] if readings else ()) if all(reading in found for found in readings)]


def _certain_order(readings: Sequence[Readings]) -> list[int] | None:
    orders, of_series = set[tuple[int, ...] | None](), set[tuple[int, ...] | None]()
    for reading in _shared(readings):
        periods = [found[reading] for found in readings]
        keys = [(year, *period.within) for year, period in zip(_years(periods), periods, strict=True)]
        order = tuple(sorted(range(len(keys)), key=keys.__getitem__))
        if not periods[0].year:
            orders.add(None if _may_span_new_year(reading.unit, {key[1] for key in keys}) else order)
            continue
        orders.add(order)
        if reading.unit == "month" and all(len(period.within) == 1 for period in periods):
            months = sorted(_IN_A_YEAR["month"] * year + month for year, month in keys)
            if all(later - earlier <= LONGEST_STEP for earlier, later in pairwise(months)):
                of_series.add(order)
    found = of_series or orders
    return list(only) if len(found) == 1 and (only := found.pop()) is not None else None


def _years(periods: Sequence[_Period]) -> list[int]:
    """Counted from the first. Short years are put in the centuries that bring them closest: 99 comes before 00."""
    years = [int(period.year or 0) for period in periods]
    if all(len(period.year) == 4 for period in periods):
        return years
    start = _after_widest_gap({year % CENTURY for year in years}, CENTURY)
    return [(year - start) % CENTURY for year in years]


def _may_span_new_year(unit: str, places: set[int]) -> bool:
    """Whether periods without a year would lie closer together if a new year began among them."""
    if unit not in _IN_A_YEAR or (unit == "week" and not places >= {51, 52}):  # Most weeks are those of a study.
        return False
    return _after_widest_gap(places, max(_IN_A_YEAR[unit], *places)) != min(places)


def _begin_in_mid_year(rows: Sequence[np.ndarray]) -> bool:
    """Twelve months fill a year wherever it begins. Rows that run from July to June show that it may not be January."""
    n_steps_back = sum(later[0] < earlier[-1] for earlier, later in pairwise(rows))
    return len(rows) > 2 and n_steps_back == 1 and rows[-1][-1] < rows[0][0]


def _after_widest_gap(places: set[int], cycle: int) -> int:
    """Of places on a circle. In a tie it is the least."""
    rising = sorted(places)
    gaps = {later: later - earlier for earlier, later in pairwise([rising[-1] - cycle, *rising])}
    return max(gaps, key=gaps.__getitem__)


def _by_numbers(texts: Sequence[str]) -> list[int]:
    """By their years if each has one, and then by their other numbers if they are written alike."""
    years = [_YEAR.findall(text)[:1] for text in texts]
    dated, alike = all(years), len({_NUMBER.sub("#", text) for text in texts}) == 1
    keys = [
        (year if dated else [], list(map(int, _NUMBER.findall(text))) if alike else [])
        for year, text in zip(years, texts, strict=True)
    ]
    return sorted(range(len(texts)), key=keys.__getitem__)
