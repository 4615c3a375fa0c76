"""Give every spelling of a label one level."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from logitkit.tables import spellings
from logitkit.tables.cells import Cells, as_label
from logitkit.tables.source import setting
from logitkit.tables.table import Categories, Label

_BINARY = spellings.YES_NO | {"1": "1", "0": "0", "1.0": "1", "0.0": "0"}
_TRUTH = {"true": "1", "t": "1", "false": "0", "f": "0"}
_MERGES_SHOWN = 3


def categories(cells: Cells, labels: Mapping[int, Label], order: list[Label] | None = None) -> Categories:
    """The column in which each of the cells' values has the label given for it, or is missing."""
    levels = sorted(set(labels.values())) if order is None else order
    code_of = {level: code for code, level in enumerate(levels)}
    codes = [code_of[labels[value]] if value in labels else -1 for value in range(len(cells.values))]
    return Categories(cells.spread(codes, -1, np.int32), tuple(levels), declared_order=order is not None)


def booleans(cells: Cells, truths: Mapping[int, bool]) -> Categories:
    codes = [truths.get(value, -1) for value in range(len(cells.values))]
    return Categories(cells.spread(codes, -1, np.int32), (False, True))


def yes_no_synonyms(folded: Collection[str]) -> Mapping[str, str]:
    """The words for yes and no in a column with these labels. Among other letters, "N" is only a letter."""
    for words in (_TRUTH, _BINARY):
        if all(label in words for label in folded):
            return words
    if any(len(label) == 1 and label not in spellings.YES_NO for label in folded):
        return {}
    both = {spellings.YES_NO.get(label) for label in folded} >= {"0", "1"}
    return spellings.YES_NO if both else {}


@dataclass
class LabelMerger:
    """The commonest spelling stands for the others, and goes on doing so in later batches."""

    name: str
    exact: bool
    parse_booleans: bool  # A file's TRUE and FALSE are booleans. A frame's text stays text.
    _chosen: dict[str, Label] = field(default_factory=dict)
    _synonyms: Mapping[str, str] | None = None

    def merge(self, cells: Cells, texts: Mapping[int, str], notes: list[str]) -> Categories:
        if self.exact:
            return categories(cells, texts)
        folded = {value: spellings.fold(text) for value, text in texts.items()}
        if self._synonyms is None and texts:
            self._synonyms = yes_no_synonyms(set(folded.values()))
            self.parse_booleans &= self._synonyms is _TRUTH and any(len(text) > 1 for text in texts.values())
        synonyms = self._synonyms or {}
        keys = {value: synonyms.get(text, text) for value, text in folded.items()}
        if self.parse_booleans and texts and set(keys.values()) <= {"0", "1"}:
            self._chosen |= {"0": False, "1": True}
            return booleans(cells, {value: key == "1" for value, key in keys.items()})

        candidates = list(keys)
        if len(set(keys.values())) < len(keys):
            candidates.sort(key=lambda value: (-cells.counts[value], texts[value]))
        for value in candidates:
            self._chosen.setdefault(keys[value], texts[value])
        labels = {value: self._chosen[key] for value, key in keys.items()}
        self._note_merges(cells, labels, notes)

        levels = sorted(set(labels.values()), key=str)
        if synonyms and levels == [self._chosen.get("1"), self._chosen.get("0")]:
            return categories(cells, labels, levels[::-1])  # "Yes" sorts before "no", yet is the event.
        return categories(cells, labels, None if all(isinstance(x, str) for x in levels) else levels)

    def keep_declared(self, cells: Cells, texts: Mapping[int, str], notes: list[str]) -> Categories:
        """A categorical type's levels are the user's own choice, so none are merged."""
        labels = {value: as_label(cells.values[value]) for value in texts}
        first_spelling: dict[str, Label] = {}
        for value, label in labels.items():
            twin = first_spelling.setdefault(texts[value].casefold(), label)
            if twin != label and not self.exact:
                notes.append(
                    f'The levels "{twin}" and "{label}" of "{self.name}" differ only by case or padding. '
                    "They were kept apart, because its categorical type declares both."
                )
                break
        return categories(cells, labels, list(dict.fromkeys(labels.values())))

    def present(self, texts: Mapping[int, str], notes: list[str]) -> dict[int, str]:
        """The texts of a file that are labels, and not ways to write a missing value."""
        present = {value: text for value, text in texts.items() if text.casefold() not in spellings.MISSING}
        if any(not text.strip("+") for text in texts.values()):  # A test's result: "+" and "-".
            return present | {value: text for value, text in texts.items() if not text.strip("-")}
        among_codes = present and all(len(text) == 2 and text.isupper() for text in present.values())
        if among_codes and "NA" in texts.values():
            notes.append(
                f'In column "{self.name}", "NA" was read as missing. '
                f"If it is a code like the others, use {setting('exact_labels', True)}."
            )
        return present

    def _note_merges(self, cells: Cells, labels: Mapping[int, Label], notes: list[str]) -> None:
        spelt = {value: str(cells.values[value]) for value in labels}
        changed = sorted((spelt[value], label) for value, label in labels.items() if spelt[value] != label)
        respelt = [(cell, label) for cell, label in changed if spellings.tidy(cell) != label]
        if respelt or len(set(labels.values())) < len(labels):
            merges = respelt or changed
            shown = ", ".join(f'"{cell}" as "{label}"' for cell, label in merges[:_MERGES_SHOWN])
            more = f" and {len(merges) - _MERGES_SHOWN} more" if len(merges) > _MERGES_SHOWN else ""
            undo = f" If they are different labels, use {setting('exact_labels', True)}." if respelt else ""
            notes.append(f'Column "{self.name}" spells a label in several ways: read {shown}{more}.{undo}')
