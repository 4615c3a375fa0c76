"""The ordinal family."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from logitkit.errors import InputError, suggestion
from logitkit.families.family import UNGROUPED, Family, Fitter, FitterSetup, Stated
from logitkit.families.ordinal.link import Cumulative
from logitkit.families.ordinal.scales import is_only_alphabetical
from logitkit.formula.limits import MAX_LEVELS
from logitkit.tables.table import Label, Ranking
from logitkit.tables.vocabulary import LevelFinder
from logitkit.wording import abridged, listed


class OrdinalFamily(Family):
    name, title, chosen_by = "ordinal", "Ordinal logistic regression", 'family="ordinal"'
    supports = UNGROUPED | {"order", "offset", "measurements", "thresholds", "proportional_odds"}
    most_classes, has_intercept, ancillary_heading = MAX_LEVELS, False, "Thresholds"
    logits = ("higher",)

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

    def link(self, ancillary: np.ndarray) -> Cumulative:
        return Cumulative(ancillary)

    def fitter(self, setup: FitterSetup) -> Fitter:
        from logitkit.families.ordinal.fitter import OrdinalFitter

        return OrdinalFitter(np.array(self.classes.totals))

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
