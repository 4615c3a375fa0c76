"""What leaves Python of a column's labels: the spellings that exports compare, and no label that scoring does not need.

Python's reader forgives padding, a word's case and more. An export lists the usual spellings. Where an unknown label
has a score of its own, it must also catch the others, which get no score rather than the wrong one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from logitkit.data.cells import spellings
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.cells.vocabulary import Vocabulary, level_key
from logitkit.data.table import Label, Spellings
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable, Design
from logitkit.formula.nodes import Input, Is, walk

FEW_LEVELS = 1000  # With more, listing each in upper and lower case would make a query too long.

# Code points that the reader drops or replaces: spaces but the plain one, what does not show, accents that are not yet
# joined to their letter, and full-width digits and letters.
UNTIDY = (
    *((0x09, 0x0D), (0x1C, 0x1F), (0x85, 0x85), (0xA0, 0xA0), (0x300, 0x36F), (0x1680, 0x1680), (0x2000, 0x200B)),
    *((0x200E, 0x200F), (0x2028, 0x2029), (0x202F, 0x202F), (0x205F, 0x2060), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
    *((0xFF10, 0xFF19), (0xFF21, 0xFF3A), (0xFF41, 0xFF5A)),
)
MOST_SPARE_LABELS = 10  # So few are a factor's levels, which a loaded model can plot. More may name people.
OTHER = "(other)"
DAY_LENGTH = len("2024-03-31")


class Known(NamedTuple):
    levels: dict[str, Label]  # By their text.
    # Any other cell may still be a level or a gap if it is untidy, or if it is like one of these.
    in_any_case: list[str]  # In lower case.
    numbers: list[float]
    days: list[str]  # It starts with one.

    def positions(self, levels: Sequence[Label]) -> dict[str, int]:
        """Among these levels, for each text that stands for one of them."""
        index = {level: at for at, level in enumerate(levels)}
        return {text: index[label] for text, label in self.levels.items() if label in index}

    @classmethod
    def of(cls, record: FitRecord, name: str, labels: Sequence[Label] = ()) -> Known:
        """A column that is read as numbers has no vocabulary, so a category of it needs its `labels`."""
        own, codes = record.vocabularies.get(name), MissingCodes(record.reading, name)
        vocabulary = own if own and own.levels else Vocabulary(labels, Spellings(), True)
        fitted, levels = vocabulary.texts(), set(vocabulary.levels)
        found = {text: label for text, label in fitted.items() if label in levels}
        others = dict(_other_forms(vocabulary, list(found)))
        if len(levels) <= FEW_LEVELS:
            found = {form: label for form, label in others.items() if not form.endswith(".")} | found
        gaps = [*missing_texts(record, name), *(() if vocabulary.has_words else spellings.MISSING)]
        gaps += [f"{code}." for code in codes.texts]
        # A cell of true, or the number 1, finds "yes" even where the text "true" would not.
        truths = [form for truth in (True, False) if vocabulary.meaning(truth) in levels for form in _forms_of(truth)]
        alike = {form for text in (*others, *gaps, *truths, "") for form in _in_lower_case(text)}
        tidy = list(map(spellings.tidy, found))
        numbers = {float(text) for text in tidy if spellings.is_plain(text)} | set(codes.numbers)
        days = {text[:DAY_LENGTH] for text in tidy if spellings.moment_spellings(text)}
        return cls(
            {text: label for text, label in found.items() if label is not None},
            sorted(alike),
            sorted(numbers),
            sorted(days),
        )


def missing_texts(record: FitRecord, name: str) -> list[str]:
    """The cells of text that are missing in a categorical column."""
    codes = MissingCodes(record.reading, name)
    numbers = [text for number in codes.numbers for text in (str(number), str(spellings.as_level(number)))]
    texts = record.vocabularies[name].texts() if name in record.vocabularies else {}
    fitted = [text for text, label in texts.items() if label is None]
    return list(dict.fromkeys([*fitted, *codes.texts, *numbers]))


def _other_forms(vocabulary: Vocabulary, texts: list[str]) -> Iterator[tuple[str, Label]]:
    """The likely variants of these texts that the vocabulary takes for a level, each with its level."""
    levels, tried = set(vocabulary.levels), set(texts)
    for text in dict.fromkeys(map(spellings.tidy, [*texts, *spellings.YES_NO])):
        forms = [text, text.lower(), text.upper(), text.title(), text.capitalize()]
        if text.removesuffix(".")[-1:].isalpha():
            forms.append(text[:-1] if text.endswith(".") else f"{text}.")
        for form in forms:
            if form not in tried and (label := vocabulary.meaning(form)) in levels:
                yield form, label
            tried.add(form)


def _forms_of(truth: bool) -> tuple[str, ...]:
    return str(truth), str(int(truth)), str(float(truth))


def _in_lower_case(text: str) -> tuple[str, ...]:
    """The last is as SQLite's `lower`, which knows only ASCII."""
    return text.lower(), text.casefold(), text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def without_spare_labels(record: FitRecord) -> FitRecord:
    """A column that is only compared, as in I(doctor == "Lee"), needs few of its labels, and the rest may name people.

    The commonest of those becomes "(other)", so that a typical row is still one of them.
    """
    nodes = [node for design in record.designs if design.levels for factor in design.factors for node in factor.nodes]
    tests = [node for node in walk(*nodes) if isinstance(node, Is)]
    whole = {node.name for node in nodes if isinstance(node, Input)}.union(*(group.columns for group in record.groups))
    for name in {test.name for test in tests} - whole - {record.target}:
        vocabulary = record.vocabularies[name]
        if len(spare := _spare(vocabulary, [test.level for test in tests if test.name == name])) <= MOST_SPARE_LABELS:
            continue
        cells = {cell: label for cell, label in vocabulary.spellings.cells.items() if label not in spare}
        groups = (
            replace(group, random=tuple(bar._replace(design=_without(bar.design, name, spare)) for bar in group.random))
            for group in record.groups
        )
        record = replace(
            record,
            design=_without(record.design, name, spare),
            groups=tuple(groups),
            spellings={**record.spellings, name: replace(vocabulary.spellings, cells=cells)},
        )
    return record


def _spare(vocabulary: Vocabulary, compared: list[Label]) -> set[Label]:
    """The levels that are read as before, by Python and by the exports, if they count as new."""
    keys, levels = set(map(level_key, compared)), vocabulary.levels
    alike = [level for level in levels if level_key(level) in keys]
    needed = {*alike, *(label for cell, label in vocabulary.spellings.cells.items() if cell != spellings.tidy(cell))}
    spare = {level for level in levels if level not in needed and _is_ordinary(level)}
    # Whether "LEE" is "Lee" or another code can depend on the column's other labels.
    rest = replace(vocabulary, levels=[OTHER, *(level for level in levels if level not in spare)])
    texts = list(map(str, alike))
    before, after = ({form for form, label in _other_forms(own, texts) if label in alike} for own in (vocabulary, rest))
    return spare if before == after and OTHER not in needed else set()


def _is_ordinary(label: Label) -> bool:
    """Text that nothing could take for a gap, a number, a date or another spelling."""
    if not isinstance(label, str) or label != spellings.tidy(label):
        return False
    return not (label.casefold() in spellings.MISSING or spellings.is_plain(label) or spellings.moment_spellings(label))


def _without(design: Design, name: str, spare: set[Label]) -> Design:
    if not isinstance(variable := design.variables.get(name), CategoryVariable):
        return design
    counts = dict(zip(variable.levels, variable.counts or [0] * len(variable.levels), strict=True))
    commonest = max((level for level in counts if level in spare), key=counts.__getitem__)
    kept = {
        OTHER if level == commonest else level: n
        for level, n in counts.items()
        if level == commonest or level not in spare
    }
    reference = OTHER if variable.reference in spare else variable.reference
    shorter = replace(
        variable, levels=tuple(kept), reference=reference, counts=variable.counts and tuple(kept.values())
    )
    return replace(design, variables={**design.variables, name: shorter})
