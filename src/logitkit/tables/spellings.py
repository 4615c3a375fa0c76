"""How people write missing values, yes and no, numbers and dates in one cell."""

from __future__ import annotations

import re
import unicodedata

# Lower case. "None", "unknown" and "missing" are not here, because they are often real labels.
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "#null!"]
) | frozenset(["\\n", ".", "..", "?", "-", "--", "---", "–", "—"])
# How Python prints an absent value. Lower-case "none" among numbers may well mean zero.
MISSING_AMONG_NUMBERS = "None"

# "T" and "F" are left out: "F" is female more often than it is false.
YES_NO = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_WHOLE = re.compile(r"[+-]?[0-9]{1,100}")  # Python refuses to parse integers of thousands of digits.
_CODE = re.compile(r"0[0-9]+")
_EXCEL_TEXT = re.compile(r'="(.*)"')  # Exporters write ="007" to stop Excel from dropping the zeros.
_EXACT_INTEGERS = 2**53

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

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_YEAR = r"(?:\d\d|\d{4})"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|[a-z]{3,4}|[+-]\d\d(?::?\d\d)?))?"
_DATES = (
    r"\d{4}[-/.] ?[01]?\d[-/.] ?[0-3]?\d\.?",
    rf"[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR}",
    rf"{_DAY}[-/. ]*(?:of )?{_MONTH}[-/, ]*{_YEAR}",
    rf"{_MONTH}[-/ ]{_DAY}[-/, ]+{_YEAR}",
    rf"\d{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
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


def fold(cell: str) -> str:
    """Also without case or a full stop after a word, and with full-width letters made plain."""
    text = tidy(cell).casefold()
    if text.endswith(".") and text[-2:-1].isalpha():
        text = text[:-1]
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def is_code(text: str) -> bool:
    """Digits with a leading zero, which a number would lose."""
    return _CODE.fullmatch(text) is not None


def is_date(text: str) -> bool:
    """A calendar date, a time of day, or both."""
    return _DATE.fullmatch(text) is not None


def as_level(number: float) -> int | float:
    """2, never 2.0."""
    return int(number) if abs(number) <= _EXACT_INTEGERS and number == int(number) else number


def plain_number(text: str) -> int | float | None:
    """A number as a program writes it, whole ones exactly. None for anything else, and for a code."""
    if not _PLAIN.fullmatch(text) or is_code(text):
        return None
    return int(text) if _WHOLE.fullmatch(text) else as_level(float(text))


def number(text: str, mark: str) -> float | None:
    """The value of a cell such as "-1,234.5", "12%" or "($30)" under a decimal mark, if it has one."""
    if _PLAIN.fullmatch(text) and (mark == "." or "." not in text):
        return float(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY) if _is_unraised(text) else ""
    parts = _DRESSED.fullmatch(text)
    if parts is None:
        return float(text) if re.fullmatch(r"[+-]?inf(inity)?", text, re.IGNORECASE | re.ASCII) else None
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


def _is_unraised(text: str) -> bool:
    """Normalising makes full-width digits plain, but it would also turn 10² into 102."""
    return all(unicodedata.category(character) != "No" for character in text)


def unit(text: str) -> str:
    """The percent or currency sign that a number carries, if any."""
    sign = re.search(f"[%％]|{_CURRENCY}", text)
    return sign[0] if sign else ""


def proven_mark(text: str) -> str | None:
    """The decimal mark that this cell proves: "1,5" and "1.234.567" prove a comma, "1,234" nothing."""
    if "." not in text and "," not in text:
        return None
    marks = [mark for mark in ".," if number(text, mark) is not None]
    return marks[0] if len(marks) == 1 else None
