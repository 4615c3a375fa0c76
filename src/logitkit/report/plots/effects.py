"""A fit's probabilities over one column, and how its groups differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.formula.calculator import Calculator
from logitkit.formula.design import NumberVariable
from logitkit.report.plots import style
from logitkit.report.plots.style import (
    GAP,
    LINE_HEIGHT,
    MOST_ROWS,
    FittedModel,
    NamedRows,
    record_of,
    size_of,
    space_ticks,
)
from logitkit.report.plots.text import LABEL_POINTS, POINTS_IN_INCH, shortened, width, wrapped
from logitkit.results.display_names import DisplayNames
from logitkit.runtime.errors import InputError, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.data.table import Label
    from logitkit.fitting.record import FitRecord

RARE = 0.25  # Where no probability or limit is higher, the axis stops short of 1.
GRID_POINTS = 200
NAMES_SHARE = 0.45  # Of the width of the axes, for the names of levels that stand beside them.
MARGINS = 1.0  # Inches above and below rows of levels.
MOST_DRAWN = 500  # More would fall on the same pixels, so evenly spaced ranks stand for them.


def effect(
    model: FittedModel,
    column: str,
    *,
    at: Mapping[str, Label] | None = None,
    level: float = 0.95,
    label: str | None = None,
    labels: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted probability over one column's training range or levels, with its confidence band.

    Other numbers are held at their mean, categories at their commonest level and an offset at 0, unless `at`
    gives a value, as in {"smoke": 1}. A `label` names the curve in the legend, for drawing several on one `ax`.
    With absorbed or random effects it is for a typical group. Levels whose names would touch go down the side.
    """
    from logitkit.deploy.group_effects import for_typical_group
    from logitkit.deploy.scoring import probabilities
    from logitkit.fitting.family import require_few_classes
    from logitkit.results.curves import probability_limits
    from logitkit.results.reference_grid import typical_rows

    record = for_typical_group(record_of(model))
    require_few_classes(record.classes, "The effect plot")
    is_flag, names = holds_flags(model, column), DisplayNames(record, labels)
    grid, table = typical_rows(record, column, at or {}, (0, 1) if is_flag else GRID_POINTS)
    grid = (0, 1) if is_flag else grid
    if len(grid) > MOST_ROWS:
        raise InputError(f'"{column}" has {len(grid):,} levels, and the plot shows at most {MOST_ROWS}.')
    classes, predicted = record.classes, probabilities(record, table)
    limits = np.full((*predicted.shape, 2), np.nan)
    if record.estimate.covariance is not None:
        limits = probability_limits(record, table, level)
    is_own, ax = ax is None, style.axes(ax)
    levels = [] if isinstance(grid, np.ndarray) else [names.of_level(column, each) for each in grid]
    rows = rows_beside(levels, size_of(ax)[0])
    if rows and is_own:
        ax.figure.set_figheight(max(rows.height + MARGINS, style.SIZE[1]))  # type: ignore[union-attr]
    for k in classes.reported:
        drawn, count = len(ax.lines), len(classes.reported)
        name = ", ".join(filter(None, [label, str(classes.labels[k]) if classes.event is None else None]))
        look: dict[str, Any] = {"color": style.colour(drawn), "label": style.legend_entry(ax, name)}
        if not levels:
            ax.plot(grid, predicted[:, k], linestyle=style.dashes(drawn), **look)
            ax.fill_between(grid, *limits[:, k].T, color=look["color"], alpha=style.BAND_OPACITY, linewidth=0)
            continue
        shift = (drawn - (count - 1) / 2) * 0.5 / max(count, 4)
        places = rows.middles + shift / 3 if rows else np.arange(len(grid)) + shift
        points = (predicted[:, k], places) if rows else (places, predicted[:, k])
        ax.plot(*points, linestyle="", marker=style.marker(drawn), clip_on=False, **look)
        (ax.hlines if rows else ax.vlines)(places, *limits[:, k].T, color=look["color"])
    if label or classes.event is None:
        style.legend_outside(ax, above=True)
    _label_axes(ax, names.of(column), _predicted(record, names), levels, rows)
    if is_own:
        style.make_room(ax)
    return ax


def holds_flags(model: FittedModel, column: str) -> bool:
    """Whether the training rows are known to hold only 0 and 1 in it, so that no curve runs between the two."""
    variable, table = model._record.design.variables.get(column), model._training and model._training.table
    if not table or not isinstance(variable, NumberVariable) or (variable.min, variable.max) != (0, 1):
        return False
    numbers = Calculator(table).numbers(column)
    return not ((numbers > 0) & (numbers < 1)).any()


def _predicted(record: FitRecord, names: DisplayNames) -> tuple[str, str]:
    """What the axis of probabilities shows, and its event if it has one."""
    target, event = shortened(names.of(record.target), style.LONGEST_TARGET), record.classes.event
    if record.options.family == "fractional":
        return f"Mean of {target}", ""
    return f"Probability of {target}", f"= {event}" if event is not None and record.options.has_labels else ""


def rows_beside(levels: list[str], inches: float) -> NamedRows | None:
    """None if the names fit side by side under axes of this width."""
    fits = all(width(level) + GAP <= inches / len(levels) for level in levels)
    return None if fits else NamedRows.of(levels, NAMES_SHARE * inches)


def _label_axes(ax: Axes, column: str, predicted: tuple[str, str], levels: list[str], rows: NamedRows | None) -> None:
    (wide, high), largest = size_of(ax), ax.dataLim.xmax if rows else ax.dataLim.ymax
    scale = (0, 1.1 * largest if 0 < largest < RARE else 1)
    length = (1 - NAMES_SHARE) * wide if rows else 0.9 * high
    probability = wrapped(predicted[0], length, LABEL_POINTS, ending=predicted[1])
    if rows:
        rows.label(ax)
        ax.set(xlabel=probability, xlim=scale)
        above_legend = 6 + POINTS_IN_INCH * style.legend_height(ax)
        ax.set_title(wrapped(column, length, LABEL_POINTS), loc="left", fontsize=LABEL_POINTS, pad=above_legend)
    else:
        further_lines = LINE_HEIGHT * probability.count("\n")  # They narrow the axes.
        ax.set(xlabel=wrapped(column, wide - further_lines, LABEL_POINTS), ylabel=probability, ylim=scale)
    if levels and not rows:
        ax.set_xticks(range(len(levels)), list(map(style.literal, levels)))
        ax.set_xlim(-0.5, len(levels) - 0.5)
    else:
        space_ticks(ax)
    ax.grid(axis="x" if rows else "y", color=style.FAINT)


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
    from logitkit.fitting.family import require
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
    ax.set_xlabel(wrapped(f"Effect on {term}, with {100 * level:g}% interval", 0.8 * wide, LABEL_POINTS))
    ax.set_ylabel(wrapped(factor.name if named else f"Rank of {factor.name}", high, LABEL_POINTS))
    space_ticks(ax)
    return ax
