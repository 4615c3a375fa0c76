"""The responses with ordered classes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import MAX_LEVELS, Label, Ranking
from logitkit.responses.cumulative import ByThreshold, Cumulative
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import OF_CLASSES, Gaps, Link, LogisticTerms, Response, ResponseFeature, Stated
from logitkit.runtime.errors import InputError, abridged, listed, suggestion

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


EVERY_THRESHOLD = "all"  # In place of a logit's label, for a coefficient that they share.
_OF_ORDER: frozenset[ResponseFeature] = OF_CLASSES | {"order", "offset", "measurements", "thresholds", "nominal"}


class OrdinalResponse(Response):
    name, title, chosen_by = "ordinal", "ordinal logistic regression", 'family="ordinal"'
    supports = _OF_ORDER | {"proportional_odds", "one_logit"}
    most_classes, has_intercept = MAX_LEVELS, False

    @property
    def logits(self) -> tuple[Label, ...]:
        return ("higher",)

    @staticmethod
    def arranged(
        labels: Sequence[Label], stated: Stated, order: Sequence[Label] | None, target: str
    ) -> Sequence[Label]:
        if order is not None:
            return _in_order(labels, order, target)
        if stated.ranking is Ranking.LOST or (stated.ranking and not set(labels) <= set(stated.levels)):
            cause = "had an order, which the files or parts of the data do not keep"
        elif stated.ranking and is_only_alphabetical(stated.levels):
            cause = "are in the order of the alphabet, which may not be their own"
        elif stated.ranking:
            return sorted(labels, key={level: at for at, level in enumerate(stated.levels)}.__getitem__)
        elif any(isinstance(label, str) for label in labels):
            cause = "are text, which does not say which is higher"
        else:
            return sorted(labels)
        raise InputError(
            f'The classes of "{target}" {cause}: {_quoted(labels)}. List them from low to high in order (--order).'
        )

    @cached_property
    def ancillary(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.classes.labels))

    def link(self, ancillary: np.ndarray) -> Link:
        return Cumulative(ancillary)

    def logistic_terms(self, outcome: Outcome) -> LogisticTerms:
        """A row lies above the threshold below its class, and not above the next."""
        classes, (rows, is_upper) = outcome.y.astype(np.intp), np.nonzero(self.outcome_indicators(outcome.y).T)
        totals = np.bincount(classes, outcome.weights(), len(self.classes.labels))
        return LogisticTerms(rows, 1.0 - is_upper, classes[rows] + is_upper - 1, Gaps(totals[1:-1]))

    def outcome(self, target: str, classes: Sequence[str]) -> tuple[str, str]:
        return "Classes", f"{target}, from low to high: {abridged(classes)}"

    def odds(self, target: str) -> str:
        return f"Odds of a higher class of {target}"

    def effective_sample_size(self) -> tuple[str, float]:
        """n − Σ nⱼ³/n² (Whitehead 1993)."""
        totals = np.array(self.classes.totals)
        return "Allowing for its ties, the outcome", float(totals.sum() * (1 - np.sum((totals / totals.sum()) ** 3)))

    def outcome_indicators(self, y: np.ndarray) -> np.ndarray:
        """Above the lowest class, and below the highest."""
        return np.array([y > 0, y < len(self.classes.labels) - 1], float)

    def separation_reason(self, counts: np.ndarray) -> str | None:
        end, label = ("highest", self.classes.labels[-1]) if counts[0] else ("lowest", self.classes.labels[0])
        return None if counts.all() else f'only the {end} class, "{label}"'


class PartialResponse(OrdinalResponse):
    """Some terms have a slope for each threshold (Peterson and Harrell 1990). Each logit repeats the others' slopes."""

    name, title, chosen_by = "partial proportional odds", "partial proportional odds regression", "nominal"
    supports, most_classes, shares_slopes = _OF_ORDER - {"validation"}, 100, True
    instead = "It has no single logit to rank rows by. Use evaluate on other rows, or logitkit fit --cv."

    @property
    def logits(self) -> tuple[Label, ...]:
        return self.ancillary

    def link(self, ancillary: np.ndarray) -> Link:
        return ByThreshold(ancillary)

    def logit_heading(self, logit: Label) -> str:
        return "At every threshold" if logit == EVERY_THRESHOLD else f"At {logit}"


def _in_order(labels: Sequence[Label], order: Sequence[Label], target: str) -> list[Label]:
    """The order may list labels that no row has."""
    finder, found = LevelFinder(labels), dict[Label, None]()
    for position in map(finder.find, order):
        if position is not None:
            if labels[position] in found:
                raise InputError(f'order lists "{labels[position]}" twice. Give each label once, from low to high.')
            found[labels[position]] = None
    if missed := [label for label in labels if label not in found]:
        strangers = [label for label in order if finder.find(label) is None]
        if strangers and not found and list(labels) == list(range(len(labels))):
            hint = " If a scikit-learn tool has recoded y, give it y as numbers from low to high, and leave out order."
        elif strangers:
            hint = f' It lists "{strangers[0]}", which no row has.{suggestion(str(strangers[0]), map(str, missed))}'
        else:
            hint = ""
        raise InputError(f'order must list every label of "{target}", and lacks {_quoted(missed)}.{hint}')
    return list(found)


def _quoted(labels: Sequence[Label]) -> str:
    return listed([f'"{label}"' for label in labels])


# Whether the labels of an outcome show by themselves which is higher.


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
