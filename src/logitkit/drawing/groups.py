"""How a mixed model's groups differ."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from logitkit.drawing import style
from logitkit.drawing.measuring import size_of, space_ticks, width, wrapped
from logitkit.drawing.models import FittedModel, record_of
from logitkit.drawing.rows import LINE_HEIGHT
from logitkit.errors import InputError
from logitkit.wording import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_DRAWN = 500  # More would fall on the same pixels, so evenly spaced ranks stand for them.


def caterpillar(
    model: FittedModel,
    group: str | None = None,
    term: str | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each group's random effect, from lowest to highest, with its interval given the fitted parameters.

    By default it is for the first group in the formula, and its first term.
    """
    from logitkit.families.registry import require
    from logitkit.inference.estimates import half_width
    from logitkit.results.group_effects import effects_of

    record = record_of(model)
    require(record.family, "random")
    factor, effects = effects_of(record, record.groups[0].name if group is None else group)
    if (term := factor.terms[0] if term is None else term) not in factor.terms:
        raise InputError(f'"{factor.name}" has no random term "{term}". It has {listed(factor.terms)}.')
    modes, spreads = (values[:, factor.terms.index(term)] for values in (effects.values, effects.spreads))
    ranks = np.linspace(0, len(modes) - 1, min(len(modes), MOST_DRAWN)).round().astype(int)
    shown, reach, ax = modes.argsort(kind="stable")[ranks], half_width(level), style.axes(ax)
    wide, high = size_of(ax)
    named = len(modes) * LINE_HEIGHT <= high and all(width(str(name)) < wide / 3 for name in factor.levels)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    limits = modes[shown] + np.outer([-reach, reach], spreads[shown])
    ax.hlines(ranks + 1, *limits, color=style.BLUE, alpha=1 if named else 0.35, linewidth=1)
    ax.plot(modes[shown], ranks + 1, "o", color=style.BLUE, markersize=4 if named else 1.5)
    if named:
        levels = factor.levels
        ax.set_yticks(ranks + 1, [style.literal(levels[at]) for at in shown])
    ax.set_xlabel(wrapped(f"Effect on {term}, with {100 * level:g}% interval", 0.8 * wide, 10))
    ax.set_ylabel(wrapped(factor.name if named else f"Rank of {factor.name}", high, 10))
    space_ticks(ax)
    return ax
