"""Odds ratios: as a forest, and as a curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from logitkit.report.odds_ratios import interval_text, ratio_text, title
from logitkit.report.plots import style
from logitkit.report.plots.style import MOST_ROWS, PADDING, FittedModel, NamedRows, record_of, size_of, space_ticks
from logitkit.report.plots.text import LABEL_POINTS, shortened, wrapped
from logitkit.results.display_names import DisplayNames
from logitkit.results.ratios import Ratio, RatioRow, ratio_rows, steps_by_factor
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.data.table import Label
    from logitkit.fitting.record import FitRecord

WIDTH, NAMES_WIDTH, MARGINS = 7.2, 2.0, 1.3  # Inches.
WIDEST = 1e12  # Ratios and limits beyond it are drawn at it, as an axis cannot reach 0 or ∞.


class ForestLine(NamedTuple):
    name: str
    row: RatioRow | None  # None for a heading.
    section: str = ""  # The heading of its class or threshold, if the model has several.

    @property
    def is_section(self) -> bool:
        return self.row is None and self.name == self.section

    @property
    def is_level(self) -> bool:
        return self.row is not None and self.row.level is not None


def forest(
    model: FittedModel,
    *,
    level: float = 0.95,
    method: str | None = None,
    crude: bool = False,
    per: Mapping[str, float] | None = None,
    labels: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows of `model.odds_ratios` with these options, on a logarithmic axis, with their intervals."""
    record = record_of(model)
    if not 0 < len(record.design.names) * len(record.response.logits) <= MOST_ROWS:
        raise InputError(f"A forest plot shows 1 to {MOST_ROWS} odds ratios. For others, use model.odds_ratios().")
    names = DisplayNames(record, labels)
    found = ratio_rows(record, model._training, level, method, crude, steps_by_factor(record, per), names)
    lines = forest_lines(record, found.readable, names)
    rows = named_rows(lines, NAMES_WIDTH, PADDING * (1 + crude))
    is_own, ax = ax is None, style.axes(ax, (WIDTH, MARGINS + rows.height))
    draw_forest(ax, lines, rows)
    for y, (_, row, _) in zip(rows.middles, lines, strict=True):
        if row is not None:
            interval = interval_text(row.adjusted)
            colour = style.GREY if row.adjusted.mark == "reference" else style.INK
            words = ratio_text(row.adjusted) + (f" ({interval})" if interval else "")
            ax.annotate(
                words, (1, y), (8, 0), ax.get_yaxis_transform(), "offset points", va="center", fontsize=9, color=colour
            )
    if crude:
        style.legend_outside(ax, above=True)
    ax.set_xlabel(ratio_label(record, level))
    ax.set_title(wrapped(title(record, names), WIDTH / 2, 11), loc="left", fontsize=11, pad=18 if crude else 6)
    if is_own:
        style.make_room(ax)
    return ax


def odds_ratio(
    model: FittedModel,
    column: str,
    reference: Label,
    at: Any = None,
    *,
    level: float = 0.95,
    labels: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`model.odds_ratio_curve(column, reference, at)` on a logarithmic axis, with its confidence band."""
    from logitkit.results.curves import odds_ratio_curve

    record = record_of(model)
    table, name = odds_ratio_curve(record, column, reference, at, level), DisplayNames(record, labels).of(column)
    if column in record.design.levels:
        raise InputError(f'"{column}" holds categories, which make no curve. Use logitkit.plot.forest.')
    is_own, ax = ax is None, style.axes(ax)
    ax.set_yscale("log")
    ax.axhline(1, color=style.GREY, linewidth=0.8)
    for at_class, label in enumerate(record.response.logits):
        own = (table.loc[label] if record.by_class else table).sort_index().clip(1 / WIDEST, WIDEST)
        colour, entry = style.colour(at_class), style.legend_entry(ax, label)
        ax.plot(own["odds_ratio"], color=colour, linestyle=style.dashes(at_class), label=entry)
        ax.fill_between(own.index, own["lower"], own["upper"], color=colour, alpha=style.BAND_OPACITY, linewidth=0)
    ax.plot(reference, 1, "o", color=style.GREY, markerfacecolor="white", markersize=4.5)
    if record.by_class:
        style.legend_outside(ax, above=True)
    ax.set_xlabel(wrapped(f"{name}, against {reference:g}", size_of(ax)[0], LABEL_POINTS))
    ax.set_ylabel(wrapped(ratio_label(record, level), size_of(ax)[1], LABEL_POINTS))
    space_ticks(ax)
    space_ticks(ax, vertical=True)
    if is_own:
        style.make_room(ax)
    return ax


def ratio_label(record: FitRecord, level: float) -> str:
    return "Odds ratio" + ("" if record.estimate.covariance is None else f", with {100 * level:g}% interval")


def forest_lines(record: FitRecord, rows: list[RatioRow], labels: DisplayNames) -> list[ForestLine]:
    def section_of(label: Label) -> str:
        if not record.by_class:
            return ""
        if record.response.shares_slopes:
            return record.response.logit_heading(label)
        return f"{shortened(labels.of(record.target), style.LONGEST_TARGET)} = {label}"

    lines: list[ForestLine] = []
    for section, of_section in groupby(rows, lambda row: section_of(row.label)):
        if section:
            lines.append(ForestLine(section, None, section))
        for heading, (first, *others) in groupby(of_section, lambda row: row.heading):
            if first.level is not None:
                lines.append(ForestLine(heading + " (odds)" * first.is_odds, None, section))
            lines += [ForestLine(heading if row.level is None else row.level, row, section) for row in (first, *others)]
    return lines


def named_rows(lines: Sequence[ForestLine], inches: float, padding: float = PADDING) -> NamedRows:
    return NamedRows.of([line.name for line in lines], inches, [not line.is_level for line in lines], padding)


def draw_forest(ax: Axes, lines: Sequence[ForestLine], rows: NamedRows) -> None:
    placed = {y: line.row for y, line in zip(rows.middles, lines, strict=True) if line.row}
    gap = PADDING / 2 * any(row.crude for row in placed.values())
    ax.set_xscale("log")
    ax.axvline(1, color=style.GREY, linewidth=0.8)
    for y, line in zip(rows.middles, lines, strict=True):
        if line.is_section:
            ax.axhspan(y - PADDING, y + PADDING, color=style.FAINT, linewidth=0, zorder=0)
    _draw_ratios(ax, {y - gap: row.adjusted for y, row in placed.items()}, style.BLUE, "s", "Adjusted")
    if gap:
        _draw_ratios(ax, {y + gap: row.crude for y, row in placed.items() if row.crude}, style.VERMILION, "o", "Crude")
    rows.label(ax)
    space_ticks(ax)


def _draw_ratios(ax: Axes, ratios: Mapping[float, Ratio], colour: str, marker: str, label: str) -> None:
    """An estimate of 0 or ∞ is an arrowhead at the edge."""
    finite = {y: ratio for y, ratio in ratios.items() if not ratio.mark and 0 < ratio.value < np.inf}
    values, lower, upper = np.clip(np.reshape([ratio[:3] for ratio in finite.values()], (-1, 3)).T, 1 / WIDEST, WIDEST)
    ax.hlines(list(finite), lower, upper, color=colour, linewidth=1.4)
    ax.plot(values, list(finite), marker, color=colour, markersize=4.5, label=label)
    for y, ratio in ratios.items():
        if ratio.mark == "reference":
            ax.plot(1, y, marker, color=style.GREY, markerfacecolor="white", markersize=4.5)
        for edge, head, signs in ((0, "<", ("-", "±")), (1, ">", ("+", "±"))):
            if ratio.mark in signs:
                ax.plot(edge, y, head, color=colour, transform=ax.get_yaxis_transform(), clip_on=False)
