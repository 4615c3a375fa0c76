"""Give every spelling of a label one level, and the levels an order. Neither depends on the order of the rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from logitkit.errors import Caution
from logitkit.tables import spellings
from logitkit.tables.cells import as_label
from logitkit.tables.options import setting
from logitkit.tables.table import Label
from logitkit.tables.texts import TextColumn
from logitkit.tables.vocabulary import Vocabulary

_BINARY = spellings.YES_NO | {"1": "1", "0": "0", "1.0": "1", "0.0": "0"}
_TRUTH = {"true": "1", "t": "1", "false": "0", "f": "0"}
_MERGES_SHOWN = 3
_WORD = re.compile(r"[^\W\d_]{3}")  # In a shorter label, or among digits, case may carry meaning: mW and MW.
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+")  # Pairs of alleles, in lower case.
_KEEP_APART = f"If they are different labels, use {setting('exact_labels', True)}."


class Labelling(NamedTuple):
    labels: Mapping[int, Label]  # For each value of the cells that is not missing, by its position.
    order: list[Label] | None = None  # Unless the levels are just sorted.


def find_levels(column: TextColumn, numeric: bool) -> Labelling:
    """For a fit. With `numeric`, even text that is all numbers gives levels that are numbers."""
    cells, conventions = column.cells, column.conventions
    if cells.declared_order or conventions.literal:
        return _as_declared(column)
    if column.all_booleans():
        return Labelling({at: bool(cells.values[at]) for at in column.texts})
    if (numeric or not column.written()) and (numbers := _numbers(column)):
        return Labelling(numbers)
    if conventions.options.exact_labels:
        return Labelling(column.texts)
    return _merged(column, _present_in_file(column) if conventions.untyped else column.texts)


def match_levels(column: TextColumn, vocabulary: Vocabulary) -> Labelling:
    """For new rows. A cell that stands for no level keeps a label of its own."""
    labels, new = {}, []
    for at, text in column.texts.items():
        cell = as_label(column.cells.values[at])
        if not vocabulary.was_fitted(cell):
            new.append(at)
            cell = _with_point(column, text) if isinstance(cell, str) and not vocabulary.has_words else cell
        if (label := vocabulary.meaning(cell, column.conventions.untyped)) is not None:
            labels[at] = label
    several = vocabulary.has_words and len(set(labels.values())) < len(labels)
    if several and (merges := _merges(column, {at: labels[at] for at in new if at in labels})):
        column.notes.append(_merge_note(column, merges))
    return Labelling(labels)


def _as_declared(column: TextColumn) -> Labelling:
    """A categorical type's levels are the user's own choice, so none are merged."""
    labels = {at: as_label(column.cells.values[at]) for at in column.texts}
    if not column.conventions.options.exact_labels:
        first_spelling: dict[str, Label] = {}
        for at, label in labels.items():
            if (twin := first_spelling.setdefault(column.texts[at].casefold(), label)) != label:
                column.notes.append(
                    f'The levels "{twin}" and "{label}" of "{column.name}" differ only by case or padding. '
                    "They were kept apart, because its categorical type declares both."
                )
                break
    return Labelling(labels, list(dict.fromkeys(labels.values())) if column.cells.declared_order else None)


def _numbers(column: TextColumn) -> dict[int, Label] | None:
    exact = column.conventions.options.exact_labels
    texts, levels = (column if exact else column.among_numbers()).texts, {}
    for at, text in texts.items():
        cell = column.cells.values[at]
        level = (
            spellings.as_level(cell) if isinstance(cell, float) else spellings.plain_number(_with_point(column, text))
        )
        if level is None:
            return None
        levels[at] = level
    first_spelling, merges = dict[Label, str](), list[str]()
    for at, text in sorted(column.written().items(), key=lambda item: item[1]):
        twin = first_spelling.setdefault(levels[at], text) if at in levels else text
        if twin != text and exact:
            return None
        if twin != text:
            said = f'Column "{column.name}" has "{twin}" and "{text}", which were read as one level. {_KEEP_APART}'
            usual = re.fullmatch(rf"{re.escape(twin)}[.,]0", text)  # Programs write 2 as 2.0.
            merges.append(said if usual else Caution(said))
    column.notes.extend(sorted(merges, key=lambda note: not isinstance(note, Caution))[:1])
    return dict(levels)


def _with_point(column: TextColumn, text: str) -> str:
    conventions = column.conventions
    mark = conventions.options.decimal or conventions.file_mark or ("," if conventions.doubt_points else ".")
    return text.replace(",", ".") if conventions.untyped and mark == "," and "." not in text else text


def _present_in_file(column: TextColumn) -> dict[int, str]:
    """The texts that are labels, and not ways to write a missing value."""
    texts = column.texts
    present = {at: text for at, text in texts.items() if text.casefold() not in spellings.MISSING}
    if any(not text.strip("+") for text in texts.values()):  # A test's result: "+" and "-".
        return present | {at: text for at, text in texts.items() if not text.strip("-")}
    among_codes = present and all(len(text) == 2 and text.isupper() for text in present.values())
    if among_codes and "NA" in texts.values():
        column.notes.append(
            f'In column "{column.name}", "NA" was read as missing. '
            f"If it is a code like the others, use {setting('exact_labels', True)}."
        )
    return present


def _merged(column: TextColumn, texts: Mapping[int, str]) -> Labelling:
    """Merge the spellings of each label into the commonest one."""
    keys = {at: spellings.fold(text) for at, text in texts.items()}
    synonyms = _yes_no_synonyms(set(keys.values()))
    if synonyms is _TRUTH and column.conventions.untyped and any(len(text) > 1 for text in texts.values()):
        return Labelling({at: synonyms[key] == "1" for at, key in keys.items()})
    if _case_is_meant(set(keys.values()), set(texts.values())):
        keys, synonyms = {at: spellings.fold(text, keep_case=True) for at, text in texts.items()}, {}
        column.notes.append(f'Column "{column.name}" has codes that differ only by case. They were kept apart.')
    keys = {at: synonyms.get(key, key) for at, key in keys.items()}
    several = len(set(keys.values())) < len(keys)
    chosen: dict[Hashable, Label] = {}
    for at in sorted(keys, key=lambda at: (-column.cells.counts[at], texts[at])) if several else keys:
        chosen.setdefault(keys[at], texts[at])
    labels = {at: chosen[key] for at, key in keys.items()}
    if several:
        merges = _merges(column, labels)
        sexes = set(keys.values()) <= {"m", "f"}
        codes = [cell for cell, label in merges if not _WORD.search(cell) and spellings.tidy(cell) != label]
        column.notes.append((Caution if codes and not synonyms and not sexes else str)(_merge_note(column, merges)))
    if synonyms and chosen.keys() == {"0", "1"}:
        return Labelling(labels, [chosen["0"], chosen["1"]])  # "Yes" sorts before "no", yet is the event.
    return Labelling(labels)


def _yes_no_synonyms(folded: Collection[str]) -> Mapping[str, str]:
    """The words for yes and no in a column with these labels. Among other letters, "N" is only a letter."""
    for words in (_TRUTH, _BINARY):
        if all(label in words for label in folded):
            return words
    if any(len(label) == 1 and label not in spellings.YES_NO for label in folded):
        return {}
    both = {spellings.YES_NO.get(label) for label in folded} >= {"0", "1"}
    return spellings.YES_NO if both else {}


def _case_is_meant(folded: set[str], texts: set[str]) -> bool:
    """Case matters in genotypes, such as AA, Aa and aa, and in a column whose values differ in nothing else."""
    codes = {label for label in folded if _GENOTYPE.fullmatch(label) or not _WORD.search(label)}
    if not codes or not (len(folded) == 1 or all(map(_GENOTYPE.fullmatch, codes))):
        return False
    return len({spellings.fold(text, keep_case=True) for text in texts if spellings.fold(text) in codes}) > len(codes)


def _merges(column: TextColumn, labels: Mapping[int, Label]) -> list[tuple[str, Label]]:
    """The cells that were read as another label: those that differ by more than padding, if any do."""
    spelt = ((str(column.cells.values[at]), label) for at, label in labels.items())
    changed = sorted(((cell, label) for cell, label in spelt if cell != str(label)), key=lambda pair: pair[0])
    return [(cell, label) for cell, label in changed if spellings.tidy(cell) != label] or changed


def _merge_note(column: TextColumn, merges: list[tuple[str, Label]]) -> str:
    shown = ", ".join(f'"{cell}" as "{label}"' for cell, label in merges[:_MERGES_SHOWN])
    more = f" and {len(merges) - _MERGES_SHOWN} more" if len(merges) > _MERGES_SHOWN else ""
    undo = f" {_KEEP_APART}" if any(spellings.tidy(cell) != label for cell, label in merges) else ""
    return f'Column "{column.name}" spells a label in several ways: read {shown}{more}.{undo}'
