"""Whether labels that differ only by case are the forms of one word, as male and MALE, or codes, as mW and MW."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable
from enum import Enum
from functools import cached_property, lru_cache

WORD_LETTERS = 3  # In anything shorter, case often carries meaning: mg and Mg, Co and CO.
ID_SHARE = 1 / 3  # Of random ids with three letters or digits, over this share are in mixed case. Of longer ones, more.
LABELS_SAMPLED = 10_000  # That share shows in so many.

_LETTERS = re.compile(r"[^\W\d_]+")
_LETTERS_OR_DIGITS = re.compile(r"[^\W_]+")
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+")  # Pairs of alleles, in lower case.
_SHORT_WORDS = frozenset(["as", "at", "by", "de", "in", "is", "it", "no", "of", "on", "or", "to"])  # Within a phrase.
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


class Twins(Enum):
    WORD = "one label"
    CODES = "several labels"
    DOUBTFUL = "either"


def compare(spellings: Collection[str]) -> Twins:
    """Two or more spellings that differ only by case, judged by themselves."""
    folded = next(iter(spellings)).casefold()
    if _GENOTYPE.fullmatch(folded):
        return Twins.CODES
    if folded == "no":
        return Twins.WORD
    differing = [forms for forms in map(frozenset, zip(*map(str.split, spellings), strict=False)) if len(forms) > 1]
    if " " in folded and all(next(iter(forms)).casefold() in _SHORT_WORDS for forms in differing):
        return Twins.WORD
    verdicts = set(map(_compare_forms, differing))
    if Twins.WORD in verdicts:  # Short parts change case along with a word, as in "Grade A" and "grade a".
        mixed = any(_is_mixed(form) for forms in differing for form in forms)
        return Twins.DOUBTFUL if mixed else Twins.WORD
    return Twins.CODES if Twins.CODES in verdicts else Twins.DOUBTFUL


class ColumnCase:
    """The same judgement in the light of a column's other labels."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = list(labels)

    def compare(self, spellings: Collection[str]) -> Twins:
        folded, verdict = next(iter(spellings)).casefold(), compare(spellings)
        if len(folded) == 1 and self._has_initials:
            return Twins.WORD
        if verdict is Twins.WORD and len(folded) in self._lengths_of_ids:
            return Twins.DOUBTFUL
        return verdict

    @cached_property
    def _has_initials(self) -> bool:
        return {label.casefold() for label in self._labels if len(label) == 1 and label.isalpha()} in _INITIALS

    @cached_property
    def _lengths_of_ids(self) -> set[int]:
        """Among ids such as aB3x, a few are bound to look like words."""
        sample = sorted(self._labels)[:: 1 + len(self._labels) // LABELS_SAMPLED]
        lengths = Counter(map(len, sample))
        mixed = Counter(len(label) for label in sample if _is_mixed(label))
        return {length for length, count in mixed.items() if count > max(1, ID_SHARE * lengths[length])}


@lru_cache
def _compare_forms(forms: frozenset[str]) -> Twins:
    """The spellings of one part of a label, which has no spaces."""
    runs = zip(*map(_LETTERS.findall, forms), strict=False)
    lengths = [len(run[0]) for run in runs if len(set(run)) > 1] or [0]
    n_mixed = sum(map(_is_mixed, forms))
    if n_mixed > 1:
        return Twins.CODES
    if any(map(str.isdigit, next(iter(forms)))):  # Site1 may be a word with a number, but e11 is not.
        return Twins.CODES if n_mixed or min(lengths) < WORD_LETTERS else Twins.DOUBTFUL
    if max(lengths) < WORD_LETTERS:
        return Twins.CODES if n_mixed else Twins.DOUBTFUL
    return Twins.DOUBTFUL if n_mixed else Twins.WORD  # PhD is a word, and mPa is not.


@lru_cache
def _is_mixed(text: str) -> bool:
    """Whether some word in it is in none of the ordinary forms: lower case, upper case or capitalised."""
    if text.islower() or text.isupper():
        return False
    return any(run != run.upper() and run[1:] != run[1:].lower() for run in _LETTERS_OR_DIGITS.findall(text))
