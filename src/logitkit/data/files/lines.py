"""Searches through the bytes of whole lines, which tell how they can be parsed."""

from __future__ import annotations

import numpy as np

_SCAN_BYTES = 2**17  # Temporaries this small stay in cache and need no fresh pages.
_NEWLINE, _RETURN, _QUOTE, _SPACE, _ZERO = b'\n\r" 0'


def count_full_rows(lines: bytes, separator: str, width: int) -> int | None:
    """The number of lines, if each has `width` cells, is not empty, and quotes only whole cells."""
    data = np.frombuffer(lines, np.uint8)
    found = np.empty(len(data), bool)  # One buffer for three searches: new pages cost more than a search.
    ends = np.flatnonzero(np.equal(data, _NEWLINE, out=found))
    starts = np.concatenate([[0], ends[:-1] + 1])
    quotes = np.flatnonzero(np.equal(data, _QUOTE, out=found)) if b'"' in lines else ends[:0]
    separators = np.equal(data, ord(separator), out=found)
    if len(quotes):
        edges = np.zeros(256, bool)
        edges[[ord(separator), _NEWLINE, _RETURN, _QUOTE]] = True
        whole_cells = edges[data[quotes[::2] - 1]].all() and edges[data[quotes[1::2] + 1]].all()
        if not whole_cells or (np.searchsorted(quotes, ends) % 2).any():
            return None
        outside = np.arange(len(quotes) + 1) % 2 == 0
        separators &= np.repeat(outside, np.diff(quotes, prepend=0, append=len(data)))
    # Sums in one byte are fast but wrap, so the exact total is checked too.
    by_line = np.add.reduceat(separators.view(np.uint8), starts, dtype=np.uint8)
    if (by_line != (width - 1) % 256).any() or np.count_nonzero(separators) != len(ends) * (width - 1):
        return None
    blanks = bytes([ord(separator), _SPACE, _QUOTE, _RETURN])
    suspects = np.isin(data[starts], list(blanks)) & np.isin(data[ends - 1], list(blanks))
    suspects &= ends - starts < 4 * width
    if any(not lines[starts[at] : ends[at]].strip(blanks) for at in np.flatnonzero(suspects)):
        return None
    return len(ends)


def count_bytes(lines: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    data, byte = np.frombuffer(lines, np.uint8), ord(character)
    return sum(int(np.count_nonzero(data[at : at + _SCAN_BYTES] == byte)) for at in range(0, len(data), _SCAN_BYTES))


def has_leading_zero(lines: bytes, separator: str) -> bool:
    """Whether some cell starts with 0 and another digit."""
    data = np.frombuffer(lines, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        part = data[start : start + _SCAN_BYTES + 2]
        before, digit, after = part[:-2], part[1:-1], part[2:]
        starts_cell = (before <= _QUOTE) | (before == ord(separator))  # Or white space.
        if (starts_cell & (digit == _ZERO) & (after - _ZERO < 10)).any():
            return True
    return lines.startswith(b"0") and lines[1:2].isdigit()


def has_bare_return(lines: bytes) -> bool:
    """A carriage return that ends a line by itself, as on old Macs."""
    if b"\r" not in lines:
        return False
    data = np.frombuffer(lines, np.uint8)
    return bool(((data[:-1] == _RETURN) & (data[1:] != _NEWLINE)).any())
