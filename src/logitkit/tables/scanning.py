"""The quick way through a large file that a program wrote: one pass checks, parses and codes every cell.

Doing these apart, with polars in the middle, takes several times as long. The scan declines a block at the
first thing that is not plain and the general reader takes over, so only speed depends on it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from logitkit.runtime.compiling import formula, helper, kernel
from logitkit.tables.cells import Cells
from logitkit.tables.plans import Plans
from logitkit.tables.table import Numbers

_SKIPPED, _LABELS, _NUMBERS = range(3)
_DECLINED = -1
_NO_MARK = 256  # No byte is this.
_SLOTS = 2**15  # Of the hash table, which is kept at most half full.
_MOST_PROBES = 64  # So that labels whose hashes collide cannot slow the scan.
# Up to 15 digits and 10²² are exact in a float, so one product or quotient rounds correctly (Clinger, 1990).
_MOST_DIGITS = 15
_POWERS = np.array([float(10**power) for power in range(23)])
_NEWLINE, _RETURN, _QUOTE, _MINUS, _PLUS, _ZERO, _E, _BIG_E, _N, _A = b'\n\r"-+0eENA'
_ENDERS = sum(1 << byte for byte in b'\0\n\r"')  # A bit for each byte that no plain label holds.


def scan(data: bytes, separator: str, width: int, plans: Plans) -> tuple[int, dict[int, Numbers | Cells]] | None:
    """The number of rows in whole lines of UTF-8, and their planned columns. None if any line is not plain."""
    if not data.endswith(b"\n") or not (data.isascii() or _is_utf8(data)):
        return None
    numeric = [at for at, plan in plans.items() if plan]
    labelled = [at for at, plan in plans.items() if not plan]
    roles = np.full((width, 3), _SKIPPED)  # For each column: its role, its place in the output and its mark.
    for at, plan in plans.items():
        roles[at] = _NUMBERS if plan else _LABELS, 0, ord(plan.mark) if plan and plan.mark else _NO_MARK
    roles[numeric, 1], roles[labelled, 1] = range(len(numeric)), range(len(labelled))
    text = np.frombuffer(data, np.uint8)
    n_rows = _count_lines(text)
    if n_rows * width > len(data):
        return None
    numbers, codes = np.empty((len(numeric), n_rows)), np.empty((len(labelled), n_rows), np.int16)
    labels = np.empty((_SLOTS // 2, 4), np.int64)
    tables = np.full(_SLOTS, -1, np.int16), labels, np.zeros(len(labelled), np.int64)
    n_labels = _scan(text, ord(separator), roles, numbers, codes, *tables)
    if n_labels == _DECLINED:
        return None
    values: list[list[str]] = [[] for _ in labelled]
    for column, start, length, _ in labels[:n_labels].tolist():
        values[column].append(data[start : start + length].decode())
    columns: dict[int, Numbers | Cells] = dict(zip(numeric, map(Numbers, numbers), strict=True))
    return n_rows, columns | dict(zip(labelled, map(Cells, codes, values), strict=True))


def _is_utf8(data: bytes) -> bool:
    try:
        return bool(data.decode())
    except UnicodeError:
        return False


@kernel
def _count_lines(text: Any) -> int:
    count = 0
    for at in range(len(text)):
        count += text[at] == _NEWLINE
    return count


@helper
def _byte(text: Any, at: int) -> Any:
    """Every loop below stops at a newline, and the text ends with one."""
    return np.int64(text[np.uint64(at)])


@formula
def _digits(text: Any, at: int, whole: int) -> tuple[int, int]:
    """`whole` with the digits from `at` on appended to it, and where they end."""
    while True:
        digit = _byte(text, at) - _ZERO
        if digit < 0 or digit > 9:
            return whole, at
        whole, at = 10 * whole + digit, at + 1


@formula
def _number(text: Any, start: int, mark: int) -> tuple[float, int]:
    """A cell's value and its end. Where it is not plain, it ends at its start."""
    first = start + (_byte(text, start) == _MINUS)
    whole, at = _digits(text, first, 0)
    n_digits, power = at - first, 0
    if n_digits == 0:
        absent = _byte(text, start) == _N and _byte(text, start + 1) == _A
        return math.nan, start + 2 * absent
    if n_digits > 1 and _byte(text, first) == _ZERO:  # A code.
        return math.nan, start
    if _byte(text, at) == mark:
        whole, end = _digits(text, at + 1, whole)
        n_digits, power, at = n_digits + end - at - 1, at + 1 - end, end
    if mark != _NO_MARK and (_byte(text, at) == _E or _byte(text, at) == _BIG_E):
        sign = _byte(text, at + 1)
        after = at + 1 + (sign == _MINUS) + (sign == _PLUS)
        exponent, at = _digits(text, after, 0)
        if not 0 < at - after <= 3:
            return math.nan, start
        power += -exponent if sign == _MINUS else exponent
    if n_digits > _MOST_DIGITS or abs(power) >= len(_POWERS):
        return math.nan, start
    value = whole * _POWERS[power] if power > 0 else whole / _POWERS[np.uint64(-power)]
    return value * (1 - 2 * (first - start)), at


@helper
def _label(text: Any, at: int, closer: int) -> tuple[int, int]:
    """A cell's hash and its end."""
    key = 0
    while True:
        byte = _byte(text, at)
        if byte == closer or (byte <= _QUOTE and (_ENDERS >> byte) & 1):
            return key & 0xFFFFFFFF, at
        key, at = 33 * key + byte, at + 1


@helper
def _slot(text: Any, start: int, length: int, column: int, key: int, slots: Any, labels: Any) -> int:
    """The slot that holds this label of this column, or else a free one for it."""
    slot = (key + 977 * column) * 40503 >> 4
    for _ in range(_MOST_PROBES):
        slot = (slot + 1) & (_SLOTS - 1)
        known = slots[slot]
        if known < 0:
            return slot
        if labels[known, 0] == column and labels[known, 2] == length:
            same, other = 0, labels[known, 1]
            while same < length and _byte(text, other + same) == _byte(text, start + same):
                same += 1
            if same == length:
                return slot
    return _DECLINED


@helper
def _is_blank(text: Any, at: int, separator: int) -> bool:
    while True:
        byte = _byte(text, at)
        if byte == _NEWLINE or (byte > _QUOTE and byte != separator):
            return byte == _NEWLINE
        at += 1


@kernel
def _scan(text: Any, separator: int, roles: Any, numbers: Any, codes: Any, slots: Any, labels: Any, counts: Any) -> int:
    """Fill the outputs, and return how many `labels` there are: each a column, start, length and code."""
    at = n_labels = 0
    for row in range(numbers.shape[1]):
        if _is_blank(text, at, separator):
            return _DECLINED
        for position in range(len(roles)):
            role, column = roles[position, 0], np.uint64(roles[position, 1])
            quoted = _byte(text, at) == _QUOTE
            start = at + quoted
            if role == _NUMBERS:
                mark = roles[position, 2]
                numbers[column, row], at = _number(text, start, mark if mark != separator else _NO_MARK)
            else:
                key, at = _label(text, start, _QUOTE if quoted else separator)
                if role == _LABELS and at == start:
                    codes[column, row] = -1
                elif role == _LABELS:
                    slot = _slot(text, start, at - start, roles[position, 1], key, slots, labels)
                    if slot == _DECLINED or n_labels == len(labels):
                        return _DECLINED
                    if slots[slot] < 0:
                        labels[n_labels, 0], labels[n_labels, 1] = column, start
                        labels[n_labels, 2], labels[n_labels, 3] = at - start, counts[column]
                        slots[slot], n_labels, counts[column] = n_labels, n_labels + 1, counts[column] + 1
                    codes[column, row] = labels[slots[slot], 3]
            if quoted and _byte(text, at) != _QUOTE:
                return _DECLINED
            at += quoted
            last = position == len(roles) - 1
            at += last and _byte(text, at) == _RETURN
            if _byte(text, at) != (_NEWLINE if last else separator):
                return _DECLINED
            at += 1
    return n_labels
