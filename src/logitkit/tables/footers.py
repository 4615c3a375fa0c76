"""Tell the remarks below a table from its last rows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from logitkit.tables import spellings
from logitkit.tables.rows import Row, SampleColumn, is_value
from logitkit.tables.totals import Word, word_of

FOOTER_ROWS = 20
_MOST_GAPS = 3  # One empty row sets a footer apart. Many are only how the file is spaced.
_OPENS_REMARK = re.compile(r"#+\s|[*†©(]|[^:]{1,30}:(\s|$)")  # As "Source: the clinic" and "* Provisional" do.


def table_end(rows: Sequence[Row], sample: Sequence[Row], width: int, spaced: bool) -> int:
    """How many of a file's last rows are left without the remarks and empty rows below them."""
    end = len(rows)
    while end and rows[end - 1].is_empty():
        end -= 1
    tail = [at for at in range(max(end - FOOTER_ROWS, 0), end) if not rows[at].is_empty()]
    gaps = [at for at in tail if at > 0 and rows[at - 1].is_empty()]
    gap = gaps[0] if 0 < len(gaps) <= _MOST_GAPS else end
    while end and (rows[end - 1].is_empty() or is_remark(rows[end - 1], sample, width, spaced, set_apart=end > gap)):
        end -= 1
    return end


def is_remark(row: Row, sample: Sequence[Row], width: int, spaced: bool, set_apart: bool) -> bool:
    """Text that no row of this table could be. A row that merely lacks all but its first value is data."""
    filled = {at: text for at, text in enumerate(map(spellings.tidy, row.cells)) if text}
    if not filled or (len(row.cells) == 1 and not any(map(str.isalnum, row.cells[0]))):  # A rule, such as =====.
        return True
    at, first = next(iter(filled.items()))
    if is_value(first) or spellings.is_missing_number(first):
        return False
    above = [other for other in sample if other.line < row.line]
    column = SampleColumn(above, at)
    if first in column.cells:
        return False
    ragged = len(row.cells) != width and all(len(other.cells) != len(row.cells) for other in above[:1])
    if (word := word_of(first)) not in (Word.NONE, Word.QUALIFIED):  # Other totals are told by their sums.
        return set_apart or ragged or column.holds_values or (word is Word.BARE and len(filled) == 1)

    announced = bool(_OPENS_REMARK.match(first)) and not any(map(_OPENS_REMARK.match, column.cells[:1]))
    has_values = any(map(is_value, filled.values()))
    if announced and (first.endswith(":") or ragged):
        return True
    if len(filled) > 1:
        if has_values and not announced:
            return False
        # A sentence that the separator has cut has a space after each cut.
        is_sentence = spaced or all(row.cells[other].startswith(" ") for other in filled if other > at)
        if not is_sentence or not (ragged or announced or _has_words_under_values(filled, above)):
            return not has_values and (announced or (set_apart and ragged))
    elif any(SampleColumn(above, earlier).present for earlier in range(at)) and not set_apart:
        return False
    return announced or _is_prose(" ".join(filled.values()), column, ragged, set_apart)


def _has_words_under_values(filled: dict[int, str], above: Sequence[Row]) -> bool:
    words = (at for at, text in filled.items() if not spellings.is_missing_number(text))
    return any(SampleColumn(above, at).holds_values for at in words)


def _is_prose(text: str, column: SampleColumn, ragged: bool, set_apart: bool) -> bool:
    """The more that its place speaks against a row, the less wordy it has to be."""
    if ragged and (set_apart or column.holds_values):
        return True
    n_words = len(text.split())
    if n_words > 1 and (set_apart or column.holds_values):
        return True
    most = max((len(cell.split()) for cell in column.present), default=n_words)
    return n_words > most if ragged else n_words > most + 1
