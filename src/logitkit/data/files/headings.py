"""Find a table's header among the first rows of a file: under any titles, and over any units."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from logitkit.data.cells import spellings
from logitkit.data.files.rows import Row, is_value, usual_width
from logitkit.data.files.statistical import is_no_answer

_MOST_TITLES = 20
_FEWEST_ROWS = 3  # Fewer cannot show what is usual in a column, and could be titles such as "Trial 7 results".
_FULL_SHARE = 0.9  # Of the rows of a table of words. In one column of text, fewer have equally many words.
_UNIT = re.compile(r"[(\[].*[)\]]|[%$€£-]|°.|\w+/\w+|[kcmµ]?[gml]|s|h|min|days?|years?|yrs?", re.IGNORECASE)


def header_position(rows: Sequence[Row], spaced: bool) -> int:
    """Of the rows above the first numbers, the one that names the columns best. None of `rows` is empty."""
    width = usual_width(rows)
    named = [{at for at, cell in enumerate(row.cells) if cell.strip()} for row in rows]
    uses = Counter(at for columns in named for at in columns)
    in_use = {at for at, count in uses.items() if 2 * count > len(rows)}
    # Most titles fill only a cell or two. Beside a saved index, a header of one name does too.
    wide = [
        at
        for at, row in enumerate(rows)
        if 2 * len(named[at] & in_use) > len(in_use) or (len(in_use) == 2 and named[at] == {max(in_use)})
        if len(row.cells) == width or not row.cells[0].startswith("#")
    ][: _MOST_TITLES + _FEWEST_ROWS]

    def is_set_apart(at: int) -> bool:
        return at + 1 < len(rows) and rows[at + 1].line > rows[at].last_line + 1

    def merit(at: int) -> tuple[int, ...]:
        cells = rows[at].cells
        fits = len(cells) >= width - 1 and max(named[at]) < width  # R's header is one cell short.
        could_be = not cells[0].startswith("# "), not is_data(rows[at]), fits
        if spaced:  # A title has any width, so the lowest row is the header.
            return *could_be, not _is_below_header(cells), at
        is_sentence = any(cell.startswith(" ") for cell in cells[1:])
        return *could_be, len(named[at] & in_use | {0}), not is_set_apart(at), not is_sentence, -at

    has_numbers = {at: len(rows[at].cells) >= width and rows[at].has_values() for at in wide}
    for n_above in range(1, len(wide)):
        if all(has_numbers[at] for at in wide[n_above : n_above + _FEWEST_ROWS]):
            in_words = (at for at in wide[1:n_above] if not rows[at].has_values() and not rows[at].is_rule())
            return max([wide[0], *in_words], key=merit)
    # In a table of words, only its width or its place can show that a row is a title.
    if spaced:
        return next((at for at in wide if len(rows[at].cells) == width and not is_set_apart(at)), 0)
    return next((at for at in wide if len(rows[at].cells) >= width), 0)


def is_spaced(lines: Sequence[str]) -> bool:
    """Whether lines without any other separator are a table whose cells are set apart by spaces, or one column."""
    rows = [Row(at, cells) for at, line in enumerate(lines) if (cells := line.split())]
    if len(rows) < 2:
        return False
    width, at = usual_width(rows), header_position(rows, spaced=True)
    full = [row for row in rows[at + 1 :] if len(row.cells) == width]
    if not full or len(rows[at].cells) not in {width - 1, width} - {1}:
        return False
    over_numbers = not rows[at].has_values() and 2 * sum(map(Row.has_values, full)) > len(rows[at + 1 :])
    return over_numbers or (len(rows[0].cells) > 1 and len(full) >= _FULL_SHARE * len(rows[at + 1 :]))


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
    if len(rows) <= _FEWEST_ROWS or len(rows[0].cells) < 2 or rows[0].has_values():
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


def _is_below_header(cells: Sequence[str]) -> bool:
    """Units, or a row of data that misses every number."""
    is_units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)
    return is_units or all(map(spellings.is_missing_number, cells[1:]))
