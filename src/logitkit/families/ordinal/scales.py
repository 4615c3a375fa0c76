"""Whether the labels of an outcome show by themselves which is higher."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from logitkit.tables.table import Label

SCALES = (  # Each from low to high.
    "none minimal slight mild some moderate marked severe",
    "lowest low lower medium mid middle moderate high higher highest",
    "bad poor fair average good excellent",
    "never rarely seldom occasionally sometimes often usually always",
    "disagree neutral agree",
    "dissatisfied neutral satisfied",
    "small medium large",
)
_OTHER_STEPS = ("no yes", "false true", "absent present", "0 i ii iii iv v vi vii viii", "a b c d e f g h i j")
_NUMBER = re.compile(r"(?:(?<![\w.])-)?\d+(?:\.\d+)?")


def is_only_alphabetical(levels: Sequence[Label]) -> bool:
    """Whether text is sorted, as it is where nobody chose an order, and its words or numbers do not rise that way."""
    texts = [level for level in levels if isinstance(level, str)]
    if len(texts) < len(levels) or texts not in (sorted(texts), sorted(texts, key=str.casefold)):
        return False
    numbers = [[float(number) for number in _NUMBER.findall(text.replace(",", ""))] for text in texts]
    if all(numbers) and all(low < high for low, high in pairwise(numbers)):
        return False
    stem = texts[0][: texts[0].rfind(" ") + 1]  # As in "Stage I" and "Stage II".
    words = [text.removeprefix(stem).casefold().removeprefix("very ") for text in texts]
    return not any(_rise_on(scale.split(), words) for scale in SCALES + _OTHER_STEPS)


def _rise_on(scale: list[str], words: list[str]) -> bool:
    """A word may come twice, as in "severe" and "very severe", but only in the upper half of its scale."""
    if not set(words) <= set(scale):
        return False
    steps = list(map(scale.index, words))
    return all(low < high or low == high >= len(scale) / 2 for low, high in pairwise(steps))
