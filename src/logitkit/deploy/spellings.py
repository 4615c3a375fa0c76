"""The spellings of a column's levels, for exports that can only compare text.

Python's reader forgives padding, a word's case and more. An export lists the usual spellings. Where an unknown label
has a score of its own, it must also catch the others, which get no score rather than the wrong one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from logitkit.data.cells import spellings
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.cells.vocabulary import Vocabulary
from logitkit.data.table import Label, Spellings
from logitkit.fitting.record import FitRecord

FEW_LEVELS = 1000  # With more, listing each in upper and lower case would make a query too long.

# Code points that the reader drops or replaces: spaces but the plain one, what does not show, accents that are not yet
# joined to their letter, and full-width digits and letters.
UNTIDY = (
    *((0x09, 0x0D), (0x1C, 0x1F), (0x85, 0x85), (0xA0, 0xA0), (0x300, 0x36F), (0x1680, 0x1680), (0x2000, 0x200B)),
    *((0x200E, 0x200F), (0x2028, 0x2029), (0x202F, 0x202F), (0x205F, 0x2060), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
    *((0xFF10, 0xFF19), (0xFF21, 0xFF3A), (0xFF41, 0xFF5A)),
)
DAY_LENGTH = len("2024-03-31")


class Known(NamedTuple):
    levels: dict[str, Label]  # By their text.
    # Any other cell may still be a level or a gap if it is untidy, or if it is like one of these.
    in_any_case: list[str]  # In lower case.
    numbers: list[float]
    days: list[str]  # It starts with one.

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
        alike = {lower for text in (*others, *gaps) for lower in (text.lower(), _ascii_lower(text))}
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


def _ascii_lower(text: str) -> str:
    """As SQLite's `lower`."""
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")
