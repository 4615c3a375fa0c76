"""Give every spelling of a label one level, and the levels an order. Neither depends on the order of the rows.

Notes are saved with a model, so those made here quote no cell that it does not keep anyway.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple, NoReturn

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import TextColumn, as_label
from logitkit.data.cells.dates import dated_order
from logitkit.data.cells.missing import present_in_file
from logitkit.data.cells.vocabulary import ColumnCase, Twins, Vocabulary
from logitkit.data.options import setting
from logitkit.data.table import Label, Spellings
from logitkit.runtime.errors import Caution

_MERGES_SHOWN = 3
_LEAST_CODE = 100  # Diagnoses have three digits before their point. Doses and grades mostly have fewer.
_TO_KEEP_APART = f"If they are different labels, use {setting('exact_labels', True)}."
_TO_MERGE = f"If they are one label, use {setting('exact_labels', False)}."


class Labelling(NamedTuple):
    labels: Mapping[int, Label]  # For each value of the cells that is not missing, by its position.
    order: list[Label] | None = None  # Unless the levels are just sorted.
    numerals: bool = False  # As `Spellings.numerals`.


def find_levels(column: TextColumn, numeric: bool) -> Labelling:
    """For a fit. With `numeric`, even text that is all numbers gives levels that are numbers."""
    cells, conventions = column.cells, column.conventions
    if cells.declared_order or conventions.literal:
        return _as_declared(column)
    if column.all_booleans():
        return Labelling({at: bool(cells.values[at]) for at in column.texts})
    if (numeric or not column.written()) and (numbers := _numbers(column)):
        return numbers
    if conventions.options.exact_labels:
        found = Labelling(column.texts)
    else:
        found = _merged(column, present_in_file(column) if conventions.untyped else column.texts)
    return found if found.order else found._replace(order=dated_order(found.labels.values()))


def match_levels(column: TextColumn, vocabulary: Vocabulary) -> Labelling:
    """For new rows. A cell that stands for no level keeps a label of its own."""
    labels, respelt = {}, dict[str, Label | None]()
    for at, text in column.texts.items():
        cell = as_label(value := column.cells.values[at])
        if is_new := not vocabulary.was_fitted(cell):
            if isinstance(value, Decimal):  # Its trailing zeros are its type's.
                cell = cell if (number := spellings.plain_number(text)) is None else number
            elif isinstance(cell, str) and not vocabulary.has_words:
                cell = _with_point(column, text)
        if (label := vocabulary.meaning(cell, column.conventions.untyped)) is not None:
            labels[at] = label
            if is_new and vocabulary.was_fitted(label):
                respelt[str(cell)] = label
    if respelt and vocabulary.has_words and len(set(labels.values())) < len(labels):
        column.notes.append(_merge_note(column.name, respelt))
    return Labelling(labels)


def merge_notes(read: Mapping[str, Spellings], kept: Mapping[str, Spellings]) -> Iterator[str]:
    """On the columns of a fit in which several spellings became one label. Only `kept` spellings are quoted."""
    for name, found in read.items():
        if found.merged:
            yield _merge_note(name, kept[name].cells if name in kept else {})


def _merge_note(name: str, meanings: Mapping[str, Label | None]) -> str:
    merges = sorted((cell, str(label)) for cell, label in meanings.items() if label is not None)
    merges = [(cell, label) for cell, label in merges if spellings.tidy(cell) != label] or merges
    said = f'Column "{name}" spells a label in several ways'
    if not merges:
        return f"{said}, which were read as one. {_TO_KEEP_APART}"
    shown = ", ".join(f'"{cell}" as "{label}"' for cell, label in merges[:_MERGES_SHOWN])
    more = f" and {len(merges) - _MERGES_SHOWN} more" if len(merges) > _MERGES_SHOWN else ""
    only_padding = spellings.tidy(merges[0][0]) == merges[0][1]
    return f"{said}: read {shown}{more}." + ("" if only_padding else f" {_TO_KEEP_APART}")


def _as_declared(column: TextColumn) -> Labelling:
    """A categorical type's levels are the user's own choice, so none are merged."""
    labels = {at: as_label(column.cells.values[at]) for at in column.texts}
    levels = list(dict.fromkeys(labels.values()))
    if not column.conventions.options.exact_labels and len(set(map(str.casefold, column.texts.values()))) < len(levels):
        column.notes.append(
            f'Some levels of "{column.name}" differ only by case or padding. '
            "They were kept apart, because its categorical type declares them."
        )
    return Labelling(labels, levels if column.cells.declared_order else None)


def _numbers(column: TextColumn) -> Labelling | None:
    """If every label is a number. Codes such as 250.1 and 250.10 stay text, in the order of their values."""
    exact = column.conventions.options.exact_labels
    values, decimals = dict[int, int | float](), dict[int, str]()
    for at, text in (column if exact else column.among_numbers()).texts.items():
        cell, numeral = column.cells.values[at], _with_point(column, text)
        if (value := spellings.as_level(cell) if isinstance(cell, float) else spellings.plain_number(numeral)) is None:
            return None
        values[at] = value
        if isinstance(cell, str) and not numeral.isdigit():
            decimals[at] = spellings.decimals(numeral)
    if not values:
        return None
    if exact is False or not decimals:
        return Labelling(values)
    if exact and len({column.texts[at] for at in values}) > len(set(values.values())):
        return None
    if not _are_codes(column, values, decimals):
        return Labelling(values, numerals=any(decimals.values()))
    codes = {at: column.texts[at] for at in values}
    return Labelling(codes, [code for _, code in sorted({(values[at], code) for at, code in codes.items()})])


def _are_codes(column: TextColumn, values: Mapping[int, int | float], decimals: Mapping[int, str]) -> bool:
    """Whether trailing zeros mean something. A program writes a column with none, or with equally many decimals."""
    fractions = {digits for digits in decimals.values() if digits.isdigit()}
    padded = any(digits.endswith("0") for digits in fractions)
    twins = _sharing(values)
    if padded and len(set(map(len, fractions))) > 1:
        if twins:
            said = f'Column "{column.name}" has codes that differ only by trailing zeros. They were kept apart.'
            column.notes.append(Caution(f"{said} {_TO_MERGE}"))
        return True
    for own in twins:
        # Programs write 2 as 2.0, but among codes such as 401.9, the codes 250 and 250.0 can differ.
        points = {"." in _with_point(column, column.texts[at]) for at in own}
        among_codes = fractions and values[own[0]] >= _LEAST_CODE
        if len({decimals.get(at, "") for at in own}) > 1 or (among_codes and len(points) > 1):
            _refuse_twins(column, own, "are equal as numbers")
    return False


def _with_point(column: TextColumn, text: str) -> str:
    conventions = column.conventions
    mark = conventions.options.decimal or conventions.file_mark or ("," if conventions.doubt_points else ".")
    return text.replace(",", ".") if conventions.untyped and mark == "," and "." not in text else text


def _merged(column: TextColumn, texts: Mapping[int, str]) -> Labelling:
    """Merge the spellings of each label into the commonest one."""
    keys = {at: spellings.unmarked(text.casefold()) for at, text in texts.items()}
    folded = set(keys.values())
    synonyms = spellings.yes_no_synonyms(folded)
    if synonyms is spellings.TRUTH and column.conventions.untyped and any(len(text) > 1 for text in texts.values()):
        return Labelling({at: synonyms[key] == "1" for at, key in keys.items()})
    if synonyms and len(folded) > 1:
        keys = {at: synonyms.get(key, key) for at, key in keys.items()}
    groups, labels = _sharing(keys), dict[int, Label](texts)
    if groups and column.conventions.options.exact_labels is None:
        yes_or_no = [own for own in groups if keys[own[0]] in ("0", "1")]
        groups = yes_or_no + _without_codes(column, texts, [own for own in groups if own not in yes_or_no])
    for own in groups:
        labels |= dict.fromkeys(own, min((-column.cells.counts[at], texts[at]) for at in own)[1])
    if synonyms and set(keys.values()) == {"0", "1"}:
        chosen = {key: labels[at] for at, key in keys.items()}
        return Labelling(labels, [chosen["0"], chosen["1"]])  # "Yes" sorts before "no", yet is the event.
    return Labelling(labels)


def _sharing(keys: Mapping[int, Hashable]) -> list[list[int]]:
    """The groups of two or more values that have the same key."""
    first, groups = dict[Hashable, int](), dict[Hashable, list[int]]()
    if len(set(keys.values())) < len(keys):
        for at, key in keys.items():
            if (earlier := first.setdefault(key, at)) != at:
                groups.setdefault(key, [earlier]).append(at)
    return list(groups.values())


def _without_codes(column: TextColumn, texts: Mapping[int, str], groups: list[list[int]]) -> list[list[int]]:
    """Split the groups of spellings in which case tells codes apart, and refuse one in which it may."""
    case, judged = ColumnCase(texts.values()), defaultdict(list)
    for own in groups:
        cased = {at: spellings.unmarked(texts[at]) for at in own}
        twins = set(cased.values())
        judged[case.compare(twins) if len(twins) > 1 else Twins.WORD].append(cased)
    codes, doubtful = judged[Twins.CODES], judged[Twins.DOUBTFUL]
    # Case has a meaning in a column that holds such codes, or whose labels differ in nothing else.
    if doubtful and not codes and len(doubtful[0]) < len(texts):
        pairs = combinations({text: at for at, text in doubtful[0].items()}.items(), 2)
        culprits = ((one, other) for (a, one), (b, other) in pairs if case.compare({a, b}) is not Twins.WORD)
        _refuse_twins(column, next(culprits, doubtful[0]), "differ only by case")
    if codes or doubtful:
        column.notes.append(
            f'Column "{column.name}" has codes that differ only by case. They were kept apart. {_TO_MERGE}'
        )
    return [*map(list, judged[Twins.WORD]), *(own for cased in codes + doubtful for own in _sharing(cased))]


def _refuse_twins(column: TextColumn, twins: Collection[int], likeness: str) -> NoReturn:
    cell, where = column.first(twins)
    others = [at for at in twins if column.texts[at] != spellings.tidy(cell)] or twins
    column.refuse(others, f'and "{cell}" in {where}, which {likeness}. {_TO_KEEP_APART} {_TO_MERGE}')
