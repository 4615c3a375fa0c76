"""Which spellings stand for one label, and so which level of a model a cell of new rows stands for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache

from logitkit.data.cells import spellings
from logitkit.data.table import Label, Spellings

_TRUTHS = {"true": "1", "false": "0"}
WORD_LETTERS = 3  # In anything shorter, case often carries meaning: mg and Mg, Co and CO.
ID_SHARE = 1 / 3  # Of random ids with three letters or digits, over this share are in mixed case. Of longer ones, more.
LABELS_SAMPLED = 10_000  # That share shows in so many.

_LETTERS = re.compile(r"[^\W\d_]+")
_LETTERS_OR_DIGITS = re.compile(r"[^\W_]+")
_GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+")  # Pairs of alleles, in lower case.
_SHORT_WORDS = frozenset(["as", "at", "by", "de", "in", "is", "it", "no", "of", "on", "or", "to"])  # Within a phrase.
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


def level_key(label: Label, exact: bool = False) -> str:
    """A label's normal form: "Yes ", "Y", True, 1 and "1.0" all give "1".

    With `exact`, words keep their case. Two levels of one column can share a key, so match by it only where
    exactly one level does.
    """
    text = spellings.tidy(str(label)) if exact else spellings.fold(str(label))
    if (number := spellings.plain_number(text)) is not None:
        return str(number)
    if moment := spellings.moment_spellings(text):
        return moment[0]
    return _TRUTHS.get(text.lower(), text) if exact else spellings.YES_NO.get(text, text)


class LevelFinder:
    """Finds a label among levels: as it is, or else by what it means, so "2.0" finds 2.

    `exact` is as the option `exact_labels`. By default "MALE" finds "Male", but "MW" does not find "mW".
    """

    def __init__(self, levels: Sequence[Label], exact: bool | None = None) -> None:
        self._levels, self._exact = levels, exact
        self._has_words = any(isinstance(level, str) for level in levels)
        self._positions: dict[Label, int] = {str(level): at for at, level in enumerate(levels)}
        self._positions |= {level: at for at, level in enumerate(levels)}
        self._by_key: dict[bool, dict[str, int | None]] = {}  # Made when first needed, exact or not.

    def literally(self, label: Label) -> int | None:
        position = self._positions.get(label)
        return self._positions.get(str(label)) if position is None else position

    def find(self, label: Label) -> int | None:
        if (position := self.literally(label)) is not None:
            return position
        exact = bool(self._exact) and self._has_words and isinstance(label, str)  # True and 1 have no spelling.
        if exact not in self._by_key:
            by_key: dict[str, int | None] = {}
            for position, level in enumerate(self._levels):
                key = level_key(level, exact)
                by_key[key] = None if key in by_key else position  # "7" cannot choose between "07" and "007".
            self._by_key[exact] = by_key
        position = self._by_key[exact].get(level_key(label, exact))
        if position is None or self._exact is False or not isinstance(label, str):
            return position
        return position if self._is_spelling(label, self._levels[position]) else None

    def _is_spelling(self, text: str, level: Label) -> bool:
        """Whether a text that has a level's key is that level, and not another code."""
        cell, printed = (spellings.fold(str(label), keep_case=True) for label in (text, level))
        if spellings.is_plain(cell) and spellings.is_plain(printed):
            by_value = self._exact is None and not self._has_words
            return by_value or spellings.decimals(cell) == spellings.decimals(printed)
        if self._exact or not isinstance(level, str) or cell == printed:
            return True
        if self._is_yes_or_no and level_key(cell) in ("0", "1"):
            return True
        if cell.casefold() == printed.casefold():
            return self._case.compare({cell, printed}) is Twins.WORD
        return bool(spellings.moment_spellings(cell))

    @cached_property
    def _is_yes_or_no(self) -> bool:
        return bool(spellings.yes_no_synonyms({spellings.fold(str(level)) for level in self._levels}))

    @cached_property
    def _case(self) -> ColumnCase:
        return ColumnCase(map(str, self._levels))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One column as it was fitted. Prediction and every export ask it, so they agree."""

    levels: Sequence[Label]  # Empty for a column of numbers.
    spellings: Spellings
    exact: bool | None  # As the option `exact_labels`.

    @cached_property
    def finder(self) -> LevelFinder:
        return LevelFinder(self.levels, self.exact if self.has_words else not self.by_value)

    @property
    def by_value(self) -> bool:
        """Whether any text with a level's value is that level, as "0.50" is 0.5. Not so if the levels may be codes."""
        return self.exact is False or not (self.has_words or self.spellings.numerals)

    @cached_property
    def has_words(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    def was_fitted(self, label: Label) -> bool:
        return label in self.spellings.cells or self.finder.literally(label) is not None

    def meaning(self, label: Label, untyped: bool = False) -> Label | None:
        """The cell's level, None if it is missing, or else an unseen label. It depends on no other cell.

        In an `untyped` file, "NA" and the like are missing unless they were fitted as labels.
        """
        if isinstance(label, str) and label in self.spellings.cells:
            return self.spellings.cells[label]
        position = self.finder.literally(label)
        if position is None and isinstance(label, str):
            label = spellings.tidy(label)
            position = self.finder.literally(label)
            if position is None and self._is_missing(label, untyped):
                return None
        if position is None:
            position = self.finder.find(label)
        return label if position is None else self.levels[position]

    def texts(self) -> dict[str, Label | None]:
        """The text that an export should know, with its meaning: the fitted cells, and each level as it is printed."""
        printed = [str(level) for level in self.levels]
        moments = [spelling for text in printed for spelling in spellings.moment_spellings(text)]
        truths = [text for text in (*_TRUTHS, "1", "0", "1.0", "0.0") if self.finder.find(text) is not None]
        return {text: self.meaning(text) for text in (*printed, *self.spellings.cells, *moments, *truths, "")}

    def _is_missing(self, text: str, untyped: bool) -> bool:
        if not self.has_words:
            return spellings.is_missing_number(text)
        return not text or (untyped and spellings.is_missing_label(text, any_case=self.exact is False))


class Twins(Enum):
    """Labels that differ only by case are the forms of one word, as male and MALE, or codes, as mW and MW."""

    WORD = "one label"
    CODES = "several labels"
    DOUBTFUL = "either"


def compare_case(twins: Collection[str]) -> Twins:
    """Two or more spellings that differ only by case, judged by themselves."""
    folded = next(iter(twins)).casefold()
    if _GENOTYPE.fullmatch(folded):
        return Twins.CODES
    if folded == "no":
        return Twins.WORD
    differing = [forms for forms in map(frozenset, zip(*map(str.split, twins), strict=False)) if len(forms) > 1]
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

    def compare(self, twins: Collection[str]) -> Twins:
        folded, verdict = next(iter(twins)).casefold(), compare_case(twins)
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
