"""How people write missing values, yes and no, numbers and dates in one cell."""

from __future__ import annotations

import re
import struct
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, time

# Lower case. "None", "unknown" and "missing" are not here, because they are often real labels.
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "#null!"]
) | frozenset(["\\n", ".", "..", "?", "-", "--", "---", "–", "—"])
_NAMES = frozenset(["Na", "Nan", "Nat", "NAT", "nat"])  # No program writes a gap in these ways.

# "T" and "F" are left out: "F" is female more often than it is false.
YES_NO = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}
TRUTH = {"true": "1", "t": "1", "false": "0", "f": "0"}
_BINARY = YES_NO | {"1": "1", "0": "0", "1.0": "1", "0.0": "0"}

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WHOLE = re.compile(r"[+-]?[0-9]{1,100}")  # Python refuses to parse integers of thousands of digits.
_USUAL_FRACTION = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")  # Thousands come in threes.
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_CODE = re.compile(r"0[0-9]+")
_EXCEL_TEXT = re.compile(r'="(.*)"')  # Exporters write ="007" to stop Excel from dropping the zeros.
_EXACT_INTEGERS = 2**53
_SINGLE = struct.Struct("f")
_SINGLE_DIGITS = 7
_WIDENED_DIGITS = 13  # A float32 widened to float64 prints more digits than this. A typed number does not.
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[ tT]\d\d:\d\d.*)?")

_CURRENCY = "[$€£¥₹₩₽]"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])?(?:(?P<before>{_CURRENCY}) ?)?(?P<inner_sign>-)?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?P<exponent>[eE][+-]?[0-9]+)?"
    rf"(?: ?(?P<after>%|{_CURRENCY}))?(?(open)\)|(?P<last_sign>-)?)"
)
_TYPOGRAPHY = str.maketrans("−–’٫", "--'.")


def _digits_pattern(mark: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group}' ])(?:\d{{3}}(?P=group)|\d\d(?P=group))*\d{{3}}"
    return re.compile(rf"(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+")


# By decimal mark. Groups of two before the last are the Indian style, 12,34,567.
_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_YEAR = r"(?:\d\d|\d{4})"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|[a-z]{3,4}|[+-]\d\d(?::?\d\d)?))?"
_DATES = (
    r"\d{4}[-/.] ?[01]?\d[-/.] ?[0-3]?\d\.?",
    rf"[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR}",
    rf"{_DAY}[-/. ]*(?:of )?{MONTH}[-/, ]*{_YEAR}",
    rf"{MONTH}[-/ ]{_DAY}[-/, ]+{_YEAR}",
    rf"\d{{4}}[-/ ]{MONTH}[-/ ]{_DAY}",
    r"\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]",
    r"\d{8}t\d{4,6}z?",
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = re.compile(rf"(?:{_WEEKDAY})?(?:{'|'.join(_DATES)})(?:(?:t|,? ){_CLOCK})?|{_CLOCK}", re.IGNORECASE)


def tidy(cell: str) -> str:
    """The cell without padding, doubled spaces or characters that do not show."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    cell = " ".join(cell.split())
    guarded = _EXCEL_TEXT.fullmatch(cell) if cell.startswith("=") else None
    return guarded[1] if guarded else cell


def fold(cell: str, keep_case: bool = False) -> str:
    """The cell tidied, unmarked and without case."""
    return unmarked(tidy(cell) if keep_case else tidy(cell).casefold())


def unmarked(text: str) -> str:
    """A tidy text without a full stop after a word, and with full-width letters made plain."""
    if text.endswith(".") and text[-2:-1].isalpha():
        text = text[:-1]
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def is_missing_number(text: str) -> bool:
    """With "None", which is how Python prints an absent value. Lower-case "none" may well mean zero."""
    return text.casefold() in MISSING or text == "None"


def is_missing_label(text: str, any_case: bool) -> bool:
    """For a file's column of labels, where Na is sodium and Nan a name."""
    return text.casefold() in MISSING and (any_case or text not in _NAMES)


def yes_no_synonyms(folded: Collection[str]) -> Mapping[str, str]:
    """The words for yes and no in a column with these labels. Among other letters, "N" is only a letter."""
    for words in (TRUTH, _BINARY):
        if all(label in words for label in folded):
            return words
    if {meaning for word, meaning in YES_NO.items() if word in folded} != {"0", "1"}:
        return {}
    return {} if any(len(label) == 1 and label not in YES_NO for label in folded) else YES_NO


def is_code(text: str) -> bool:
    """Digits with a leading zero, which a number would lose."""
    return _CODE.fullmatch(text) is not None


def is_date(text: str) -> bool:
    """A calendar date, a time of day, or both."""
    return _DATE.fullmatch(text) is not None


def moment_spellings(text: str) -> list[str]:
    """The ways that programs write an ISO date or time, the canonical one first. Empty for other text."""
    if _ISO_MOMENT.fullmatch(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.upper())
            day = [moment.date().isoformat()] if moment.time() == time() and not moment.tzinfo else []
            return [moment.isoformat(" "), moment.isoformat("T"), *day]
    return []


def in_single(number: float) -> float:
    """What a fraction becomes in a float32 column: 0.10000000149011612 for 0.1. Whole numbers stay."""
    if not abs(number) < _EXACT_INTEGERS or number == int(number):
        return number
    (single,) = _SINGLE.unpack(_SINGLE.pack(number))
    return single if float(f"{number:.{_SINGLE_DIGITS}g}") == number else number


def as_level(number: float) -> int | float:
    """2, never 2.0; and 0.1 for what a float32 column makes of it."""
    if not abs(number) <= _EXACT_INTEGERS:
        return number
    if number == int(number):
        return int(number)
    if _SINGLE.unpack(_SINGLE.pack(number))[0] == number != float(f"{number:.{_WIDENED_DIGITS}g}"):
        shortest = (float(f"{number:.{digits}g}") for digits in range(1, _SINGLE_DIGITS + 1))
        return next((decimal for decimal in shortest if in_single(decimal) == number), number)
    return number


def is_plain(text: str) -> bool:
    """A number as a program writes it, and not a code."""
    return _PLAIN.fullmatch(text) is not None and not is_code(text)


def plain_number(text: str) -> int | float | None:
    """Its value, whole ones exactly. None for anything else."""
    if not is_plain(text):
        return None
    return int(text) if _WHOLE.fullmatch(text) else as_level(float(text))


def decimals(numeral: str) -> str:
    """What follows a plain number's whole part, such as "10" in 250.10 and "e3" in 1e3. Programs write 2 as 2.0."""
    rest = numeral.lstrip("+-0123456789").removeprefix(".").lower()
    return "" if rest == "0" else rest


def number(text: str, mark: str) -> float | None:
    """The value of a cell such as "-1,234.5", "12%" or "($30)" under a decimal mark, if it has one."""
    if _PLAIN.fullmatch(text) and (mark == "." or "." not in text):
        return float(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY) if _is_unraised(text) else ""
    parts = _DRESSED.fullmatch(text)
    if parts is None:
        return float(text) if _INFINITY.fullmatch(text) else None
    digits = _DIGITS[mark].fullmatch(parts["digits"])
    if digits is None:
        return None
    bare = digits[0].replace(digits["group"] or " ", "").replace(",", ".")
    if parts["after"] == "%" and not parts["exponent"]:
        value = float(bare + "e-2")  # Rounded once, so 7% is the same float as 0.07.
    else:
        value = float(bare + (parts["exponent"] or "")) / (100 if parts["after"] == "%" else 1)
    negative = parts["open"] or parts["inner_sign"] or parts["last_sign"] or parts["sign"] == "-"
    return -value if negative else value


def any_number(text: str) -> float | None:
    """Its value under a decimal point, or else under a decimal comma."""
    return value if (value := number(text, ".")) is not None else number(text, ",")


def _is_unraised(text: str) -> bool:
    """Unicode normalisation makes full-width digits plain, but it would also turn 10² into 102."""
    return all(unicodedata.category(character) != "No" for character in text)


def unit(text: str) -> str:
    """The percent or currency sign that a number carries, if any."""
    sign = re.search(f"[%％]|{_CURRENCY}", text)
    return sign[0] if sign else ""


def proven_mark(text: str) -> str | None:
    """The decimal mark that this cell proves: "1,5" and "1.234.567" prove a comma, "1,234" nothing."""
    if "." not in text and "," not in text:
        return None
    if _USUAL_FRACTION.fullmatch(text):
        return "."
    marks = [mark for mark in ".," if number(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None
