"""The report's pictures. All are about as wide as a phone, so their text is legible on one."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from logitkit.formula.design import NumberVariable
from logitkit.formula.nodes import inputs
from logitkit.report.plots import performance, ratios, style
from logitkit.report.plots.effects import MARGINS, caterpillar, effect, holds_flags, rows_beside
from logitkit.report.plots.style import FittedModel
from logitkit.results.display_names import DisplayNames
from logitkit.results.ratios import CURVE, ratio_rows
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    from logitkit.results.evaluation.result import Evaluation

MOST_PLOTS = 12  # Of each kind.
MOST_LEVELS = 30  # Along one effect plot.
MOST_CLASSES = 10  # In one plot, or one table of confusion counts.
WIDTH, HEIGHT, FOREST_WIDTH, FOREST_NAMES = 3.7, 2.9, 4.2, 1.6  # Inches.
FOREST_HEIGHT = 5.5  # Of one part. On paper it is then under a page, and no row is cut.
AXES_SHARE = 0.775  # Of a figure's width, until it is laid out.
SVG_DPI = 72  # Its unit is the point.
# Text stays text, so the reader's own fonts draw any script. The salt makes the same fit give the same bytes.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "logitkit"}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def forest_parts(model: FittedModel) -> list[Picture]:
    """On one scale. A curve has no single ratio to draw, so it is left out."""
    record, names = model._record, DisplayNames(model._record)
    found = ratio_rows(record, model._training, 0.95, None, False, {}, names).readable
    if not (found := [row for row in found if row.adjusted.mark != CURVE]):
        return []
    logs = np.log([1, *(x for row in found if not row.adjusted.mark for x in row.adjusted[:3] if 0 < x < np.inf)])
    logs = logs.clip(-np.log(ratios.WIDEST), np.log(ratios.WIDEST))
    limits = np.exp([logs.min() - (margin := 0.05 * np.ptp(logs) or 1), logs.max() + margin])

    def picture(lines: list[ratios.ForestLine]) -> Picture:
        rows = ratios.named_rows(lines, FOREST_NAMES)

        def plot(ax: Axes) -> None:
            ratios.draw_forest(style.axes(ax), lines, rows)
            ax.set(xlim=tuple(limits), xlabel=ratios.ratio_label(record, 0.95))

        return draw(plot, "Forest plot of the odds ratios in the table above", (FOREST_WIDTH, rows.height + 0.6))

    return list(map(picture, _parts(ratios.forest_lines(record, found, names))))


def _parts(lines: list[ratios.ForestLine]) -> Iterator[list[ratios.ForestLine]]:
    """Of about equal height. Each begins with the headings that its first row stands under."""
    rows, start = ratios.named_rows(lines, FOREST_NAMES), 0
    height = rows.height / np.ceil(rows.height / FOREST_HEIGHT)
    for stop in [*np.searchsorted(rows.middles, np.arange(height, rows.height - height / 2, height)), len(lines)]:
        while stop > start and lines[stop - 1].row is None:  # A heading stays with its first row.
            stop -= 1
        if stop > start:
            yield [*_headings_again(lines, start), *lines[start:stop]]
            start = stop


def _headings_again(lines: list[ratios.ForestLine], start: int) -> Iterator[ratios.ForestLine]:
    first = lines[start]
    if first.section and not first.is_section:
        yield ratios.ForestLine(again := f"{first.section}, continued", None, again)
    if first.row and first.is_level:
        yield ratios.ForestLine(f"{first.row.heading}, continued", None, first.section)


def ratio_curves(model: FittedModel) -> list[Picture]:
    """For each column with a spline or polynomial, against its mean in round figures."""
    record, found = model._record, []
    for name, variable in record.design.variables.items():
        curved = name not in record.dates and any(term.has_curve for term in record.design.terms_with(name))
        if curved and isinstance(variable, NumberVariable) and variable.max is not None and variable.min is not None:
            reference = round(variable.mean or 0, 1 - int(np.floor(np.log10(variable.max - variable.min))))
            found.append((name, reference))

    def plot(name: str, reference: float, ax: Axes) -> None:
        ratios.odds_ratio(model, name, reference, ax=ax)

    drawn = found[: _most_plots(model)]
    return [draw(partial(plot, *own), f"Odds ratio by {own[0]}", (WIDTH, HEIGHT)) for own in drawn]


def judging_curves(evaluation: Evaluation) -> list[Picture]:
    return [
        draw(lambda ax: performance.roc(evaluation, ax=ax), "ROC curve", (WIDTH, WIDTH)),
        draw(lambda ax: performance.calibration(evaluation, ax=ax), "Calibration curve", (WIDTH, WIDTH)),
    ]


def effects(model: FittedModel) -> tuple[list[Picture], list[str]]:
    """The plots, and the columns that have none."""

    def plot(column: str, ax: Axes) -> None:
        if (modifier := _modifier(model, column)) is None:
            effect(model, column, ax=ax)
            return
        for level in record.design.levels[modifier]:
            effect(model, column, at={modifier: level}, label=f"{DisplayNames(record).of(modifier)} = {level}", ax=ax)

    record, pictures, not_drawn = model._record, [], []
    for position, name in enumerate(record.design.variables):
        levels = list(map(str, record.design.levels.get(name, ())))
        if position >= _most_plots(model) or len(levels) > MOST_LEVELS or name in record.dates:
            not_drawn.append(name)
            continue
        rows = rows_beside(levels, AXES_SHARE * WIDTH)
        height = max(HEIGHT, rows.height + MARGINS + 0.5 if rows else 0)
        try:
            pictures.append(draw(partial(plot, name), f"Predicted probability by {name}", (WIDTH, height)))
        except InputError:  # An estimator's model knows no ranges, and a transform may fail at a typical row.
            not_drawn.append(name)
    return pictures, not_drawn


def _modifier(model: FittedModel, column: str) -> str | None:
    """The categories that each give a number its own curve, as in s(x, by=g) or x * g, if they are few."""
    design = model._record.design
    if model._record.classes.event is None or column in design.levels or holds_flags(model, column):
        return None
    beside = (name for term in design.terms_with(column) for factor in term.factors for name in inputs(*factor.nodes))
    return next((name for name in beside if 0 < len(design.levels.get(name, ())) <= MOST_CLASSES), None)


def caterpillars(model: FittedModel) -> list[Picture]:
    def plot(group: str, term: str, ax: Axes) -> None:
        caterpillar(model, group, term, ax=ax)

    terms = [(group.name, term) for group in model._record.groups if group.random for term in group.terms]
    return [
        draw(partial(plot, *own), "Random effects of {1} by {0}".format(*own), (WIDTH, WIDTH))
        for own in terms[:MOST_PLOTS]
    ]


def _most_plots(model: FittedModel) -> int:
    return MOST_PLOTS if len(model._record.classes.labels) <= MOST_CLASSES else 0


@dataclass(frozen=True)
class Picture:
    """A plot as an image that lives inside a page."""

    description: str
    address: str


def draw(plot: Callable[[Axes], object], description: str, size: tuple[float, float]) -> Picture:
    """`size` is in inches. Its width holds the labels too, so that their text is as large in every picture."""
    svg = io.StringIO()
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")  # Not pyplot's, which would open a window.
        plot(ax := figure.add_subplot())
        style.make_room(ax)
        _lay_out(figure)
        figure.savefig(svg, format="svg", metadata=_NO_METADATA)
    content = base64.b64encode(_NOT_IN_XML.sub("\ufffd", svg.getvalue()).encode()).decode()
    return Picture(description, f"data:image/svg+xml;base64,{content}")


def _lay_out(figure: Figure) -> None:
    """Once and for all, with text measured as in an SVG. Left to `savefig`, it would cost a second drawing."""
    FigureCanvasSVG(figure)
    figure.set_dpi(SVG_DPI)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
