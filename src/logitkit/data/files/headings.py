"""Find a table's header among the first rows of a file: under any titles, and over any units."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from logitkit.data.cells import spellings
from logitkit.data.files.rows import Row, is_value, usual_width
from logitkit.data.files.value_labels import is_no_answer

_MOST_TITLES = 20
_FEWEST_UNDER_UNITS = 3  # Fewer rows cannot show what is usual in a column.
_UNIT = re.compile(r"[(\[].*[)\]]|[%$€£-]|°.|\w+/\w+|[kcmµ]?[gml]|s|h|min|days?|years?|yrs?", re.IGNORECASE)


def header_position(rows: Sequence[Row], spaced: bool) -> int:
    """The first row that names most of the columns in use. A title fills only a cell or two."""
    if spaced and (at := spaced_header(rows)) is not None:
        return at
    width = usual_width(rows)
    uses = Counter(at for row in rows for at, cell in enumerate(row.cells) if cell.strip())
    in_use = {at for at, count in uses.items() if 2 * count > len(rows)}
    named = [{at for at, cell in enumerate(row.cells) if cell.strip()} for row in rows]
    candidates = [
        at
        for at, row in enumerate(rows)
        if 2 * len(named[at] & in_use) > len(in_use) or (len(in_use) == 2 and named[at] == {max(in_use)})
        if not (_starts_with_hash(row) and len(row.cells) != width and not _starts_with_hash(rows[-1]))
    ]
    if not candidates:
        return 0
    # Text under a narrower or broken row of text is the header under a title or a row of groups.
    best = candidates[0]
    for at in candidates[1:_MOST_TITLES]:
        if rows[at].has_values():
            if len(rows[at].cells) < width:
                continue
            return best
        complete = named[best] >= in_use - {0} and width - 1 <= len(rows[best].cells)
        is_sentence = max(named[best]) >= width and len(rows[at].cells) == width
        outranked = rows[best].cells[0].startswith("# ") or is_data(rows[best])
        if complete and not outranked and not (is_sentence and _has_values_below(rows, at)):
            break
        if len(named[at]) > len(named[best]) or outranked or is_sentence:
            best = at
    has_values = any(row.has_values() for row in rows)
    return best if has_values or len(rows[candidates[0]].cells) < width else candidates[0]


def spaced_header(rows: Sequence[Row]) -> int | None:
    """Where spaces separate the cells, a title has any width. The header is the last row of words above the values."""
    width = usual_width(rows)
    fits = [len(row.cells) in (width, width - 1) and len(row.cells) > 1 for row in rows]  # R's is one short.
    for at, row in enumerate(rows[:_MOST_TITLES]):
        if fits[at] and not row.has_values() and _has_values_below(rows, at):
            is_units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row.cells) > len(row.cells)
            lacks_values = all(map(spellings.is_missing_number, row.cells[1:]))
            return at - 1 if at and fits[at - 1] and (is_units or lacks_values) else at
    return None


def has_row_names(header: Row, below: Sequence[Row], separator: str, quoted: bool) -> bool:
    """R's write.table starts each row with its name, and leaves that cell out of the header."""
    body = [row.cells for row in below if len(row.cells) == len(header.cells) + 1]
    if len(header.cells) < 2 or len(body) < 2 or 2 * len(body) <= len(below):
        return False
    names = [cells[0] for cells in body]
    # Rows that only end in a separator have one cell more too.
    if not any(cells[-1].strip() for cells in body) or len(set(names)) < len(names):
        return False
    # So do rows with a decimal comma, but their first numbers do not count upwards.
    numbers = [int(name) for name in names if re.fullmatch(r"-?[0-9]{1,18}", name)]
    return quoted or separator != "," or len(numbers) < len(names) or numbers == sorted(numbers)


def starts_with_units(rows: Sequence[Row], missing: Collection[str]) -> bool:
    """The first row has words or dashes over columns of numbers, and nothing that the rows below have."""
    if len(rows) < _FEWEST_UNDER_UNITS + 1 or len(rows[0].cells) < 2 or rows[0].has_values():
        return False
    over_numbers, over_others = list[str](), list[str]()
    for at, cell in enumerate(map(spellings.tidy, rows[0].cells)):
        if not cell or (cell != "-" and spellings.is_missing_number(cell)):
            continue
        below = {spellings.tidy(row.cells[at]) for row in rows[1:] if at < len(row.cells)}
        if cell in below or cell.casefold() in missing or is_no_answer(cell):
            return False
        present = [text for text in below if not spellings.is_missing_number(text)]
        (over_numbers if present and all(map(is_value, present)) else over_others).append(cell)
    if not set(over_others) - {"-"}:
        return len(over_numbers) > min(len(over_others), 1)
    # Words beside an id are a row of data with gaps or slips, unless some are known units.
    return len(over_numbers) > 1 and any(_UNIT.fullmatch(cell) for cell in over_numbers if cell != "-")


def is_data(row: Row) -> bool:
    """Names can be years or 0, 1, 2, but those are whole, distinct and rising."""
    filled = row.filled()
    values = [cell for cell in filled if is_value(cell)]
    if 2 * len(values) < len(filled):
        return False
    whole = [int(cell) for cell in values if cell.isdecimal() and len(cell) <= 4]
    return len(whole) < max(len(values), 2) or whole != sorted(set(whole))


def _starts_with_hash(row: Row) -> bool:
    return row.cells[0].startswith("#")


def _has_values_below(rows: Sequence[Row], at: int) -> bool:
    """In the next two rows, as one could be a title such as "Trial 7 results"."""
    below, width = rows[at + 1 : at + 3], usual_width(rows)
    return bool(below) and all(len(row.cells) == width and row.has_values() for row in below)
