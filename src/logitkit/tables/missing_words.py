"""The words for a missing value in a file's column of labels, some of which are also names or codes."""

from __future__ import annotations

from collections.abc import Collection

from logitkit.tables import spellings
from logitkit.tables.options import setting
from logitkit.tables.texts import TextColumn

PLACE_SHARE = 0.75  # Half of the codes for the states of the USA are also those of a country.

# The codes among which NA is Namibia or North America: ISO 3166-1 by first letter, then some others and the regions.
_COUNTRIES = {
    "A": "DEFGILMOQRSTUWXZ", "B": "ABDEFGHIJLMNOQRSTVWYZ", "C": "ACDFGHIKLMNORUVWXYZ", "D": "EJKMOZ", "E": "CEGHRST",
    "F": "IJKMOR", "G": "ABDEFGHILMNPQRSTUWY", "H": "KMNRTU", "I": "DELMNOQRST", "J": "EMOP", "K": "EGHIMNPRWYZ",
    "L": "ABCIKRSTUVY", "M": "ACDEFGHKLMNOPQRSTUVWXYZ", "N": "CEFGILOPRUZ", "O": "M", "P": "AEFGHKLMNRSTWY", "Q": "A",
    "R": "EOSUW", "S": "ABCDEGHIJKLMNORSTVXYZ", "T": "CDFGHJKLMNORTVWZ", "U": "AGMSYZ", "V": "ACEGINU", "W": "FS",
    "Y": "ET", "Z": "AMW",
}  # fmt: skip
_PLACES = frozenset(first + second for first, seconds in _COUNTRIES.items() for second in seconds) | {
    "UK", "EL", "XK", "EU", "OC", "AN", "AP", "EMEA", "APAC", "APJ", "LATAM",
}  # fmt: skip


def present_in_file(column: TextColumn) -> dict[int, str]:
    """The texts that are labels. A word that could as well be one of them as a gap is refused."""
    texts, any_case = column.texts, column.conventions.options.exact_labels is False
    gaps = {at: text for at, text in texts.items() if spellings.is_missing_label(text, any_case)}
    if any(not text.strip("+") for text in texts.values()):  # A test's result: "+" and "-".
        gaps = {at: text for at, text in gaps.items() if text.strip("-")}
    present = {at: text for at, text in texts.items() if at not in gaps}
    for at, word in gaps.items():
        if _could_be_label(word, present.values()) and not _is_bare(column, word, min(present.values())):
            column.refuse(
                [at],
                "which could be a missing value or a code like the others. "
                f"If it is missing, use {setting('na_values', word)}; if a code, {setting('exact_labels', True)}.",
            )
    return present


def _is_bare(column: TextColumn, word: str, label: str) -> bool:
    """Whether the file puts quotes around labels and never around this word, as R's write.csv does."""
    quotes = column.conventions.quotes
    return quotes is not None and quotes(label) and not quotes(word)


def _could_be_label(word: str, labels: Collection[str]) -> bool:
    if word == "NA":  # R writes it for every gap, so only a column of places is in doubt.
        codes = {label for label in labels if label in _PLACES or (len(label) == 2 and label.isupper())}
        genotypes = set("".join(codes)) <= set("ACGT")
        return not genotypes and 2 * len(codes) > len(labels) and len(codes & _PLACES) >= PLACE_SHARE * len(codes)
    if word not in ("na", "NAN") or spellings.yes_no_synonyms({label.casefold() for label in labels}):
        return False
    same_case = all(label.islower() == word.islower() for label in labels)
    return same_case and max(map(len, labels), default=0) == len(word)
