"""What a model predicts over one or two columns, drawn over the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import to_rgb

from logitkit.report.plots import style
from logitkit.report.plots.style import label_contours
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.report.plots.scenes import Scene

GRID = 241  # Points along each axis.
BEYOND_ROWS = 0.07  # Beyond the rows, as a share of their range.
CONTOURS = (0.1, 0.25, 0.5, 0.75, 0.9)
SURE = (0.5, 0.75, 0.9)  # With many classes, the likeliest one's colour deepens at these probabilities.
TINTS = (0.05, 0.12, 0.2, 0.3)  # The share of a class's colour in its bands, from unsure to sure.
MOST_POINTS = 5000  # More only hide each other.
MOST_BINS = 10
ROWS_PER_BIN = 15  # The share of fewer is mostly noise.


def contours(
    model: Any, X: Any = None, y: Any = None, *, columns: Sequence[str | int] | None = None, ax: Axes | None = None
) -> Axes:
    """Labelled contours of the probability over two columns, with the boundary at 0.5 and the rows.

    With three or more classes it shades the region where each is the likeliest. Other columns are held at
    their median or commonest level, so a row may be classed otherwise than the colour beneath it.

    Args:
        model: What `logitkit.fit` returns, or any fitted classifier or pipeline with `predict_proba`.
        X: The rows. A formula's model takes a table, and by default its own.
        y: Their classes. A formula's model finds them in the table.
        columns: Two, by name or position. By default the first two numeric ones.
        ax: The axes to draw on.
    """
    from logitkit.report.plots.scenes import scene_of

    scene = scene_of(model, X, y)
    chosen = scene.choose(columns, 2)
    grid, chances = _over_grid(scene, chosen)
    ax, (across, up) = style.axes(ax), (scene.values(at) for at in chosen)
    if len(scene.classes) == 2:
        _draw_two_classes(ax, grid, chances[scene.event], scene.event, np.column_stack([across, up]))
    else:
        _draw_regions(ax, grid, chances)
    if scene.observed is None:
        _scatter(ax, across, up, np.ones(len(up), bool), color=style.GREY)
    for k, label in enumerate(scene.classes):
        own = np.zeros(len(up), bool) if scene.observed is None else np.rint(scene.observed) == k
        _scatter(ax, across, up, own, color=style.colour(k), marker=style.marker(k), label=style.literal(label))
    ax.set(xlabel=style.literal(scene.names[chosen[0]]), ylabel=style.literal(scene.names[chosen[1]]))
    ax.set(xlim=(grid[0].min(), grid[0].max()), ylim=(grid[1].min(), grid[1].max()))
    _describe(ax, scene, len(chosen), _probability(scene) if len(scene.classes) == 2 else "The likeliest class")
    return ax


def sigmoid(
    model: Any, X: Any = None, y: Any = None, *, column: str | int | None = None, ax: Axes | None = None
) -> Axes:
    """The fitted probability over one column, with the rows at 0 and 1 and their observed shares.

    With three or more classes it draws a curve for each. The arguments are those of `contours`.
    """
    from logitkit.report.plots.scenes import scene_of

    scene = scene_of(model, X, y)
    (at,) = scene.choose(None if column is None else [column], 1)
    (grid,), chances = _over_grid(scene, [at])
    ax, values, two = style.axes(ax), scene.values(at), len(scene.classes) == 2
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.grid(axis="y", color=style.FAINT)
    if two:
        ax.plot(grid, chances[scene.event], color=style.INK, linewidth=2)
    for k, label in enumerate(scene.classes):
        look: dict[str, Any] = {"color": style.colour(k), "marker": style.marker(k), "label": style.literal(label)}
        if not two:
            ax.plot(grid, chances[k], linewidth=2, markevery=0.15, markersize=5, **look)
            del look["label"]
        if scene.observed is not None:
            share = scene.observed if scene.event else 1 - scene.observed
            height = share if two else np.full(len(values), -0.05 * (k + 1))
            _scatter(ax, values, height, np.rint(scene.observed) == k, **look)
    # With other columns in the model the shares would average over them, and so not follow the curve.
    if two and scene.observed is not None and len(scene.names) == 1 and not (scene.observed % 1 > 0).any():
        _draw_shares(ax, values, scene.observed if scene.event else 1 - scene.observed)
    ax.set(xlabel=style.literal(scene.names[at]), ylabel=_probability(scene) if two else "Probability")
    ax.set_xlim(grid[0], grid[-1])
    _describe(ax, scene, 1, "")
    return ax


def _over_grid(scene: Scene, chosen: list[int]) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """The grid's coordinates, and each class's probability over it."""

    def predict(margin: float) -> tuple[Sequence[np.ndarray], np.ndarray]:
        grid = np.meshgrid(*(_span(scene, at, margin) for at in chosen))
        chances = scene.predict({at: values.ravel() for at, values in zip(chosen, grid, strict=True)})
        return grid, chances.T.reshape(-1, *grid[0].shape)

    try:
        return predict(BEYOND_ROWS)
    except InputError:  # A transform such as log may be undefined just beyond the rows.
        return predict(0.0)


def _span(scene: Scene, at: int, margin: float) -> np.ndarray:
    values = scene.values(at)
    values = values[np.isfinite(values)]
    if not len(values):
        raise InputError(f'Column "{scene.names[at]}" has no values to draw.')
    extra = margin * np.ptp(values) if np.ptp(values) else 0.5
    return np.linspace(values.min() - extra, values.max() + extra, GRID)


def _draw_two_classes(ax: Axes, grid: Sequence[np.ndarray], chance: np.ndarray, event: int, rows: np.ndarray) -> None:
    tints = [_tint(1 - event, share) for share in TINTS[:0:-1]] + [_tint(event, share) for share in TINTS[1:]]
    ax.contourf(*grid, chance, [-1, *CONTOURS, 2], colors=tints)
    if levels := [level for level in CONTOURS if chance.min() < level < chance.max()]:
        colours, widths = zip(
            *((style.INK, 1.8) if level == 0.5 else (style.GREY, 0.7) for level in levels), strict=True
        )
        lines = ax.contour(*grid, chance, levels, colors=colours, linewidths=widths)
        label_contours(ax, lines, levels, rows, fmt="%g", fontsize=8.5, colors=style.INK)


def _draw_regions(ax: Axes, grid: Sequence[np.ndarray], chances: np.ndarray) -> None:
    second, first = np.sort(chances, axis=0)[-2:]
    for k, chance in enumerate(chances):
        lead = np.where(chance == first, chance - second, chance - first)
        if lead.max() > 0:
            ax.contourf(*grid, lead, [0, 2], colors=[_tint(k, TINTS[0])])
            ax.contourf(*grid, chance, [*SURE, 2], colors=[_tint(k, share) for share in TINTS[1:]], zorder=1.1)
        if lead.min() < 0 < lead.max():
            ax.contour(*grid, lead, [0], colors=style.INK, linewidths=1.3)


def _draw_shares(ax: Axes, values: np.ndarray, events: np.ndarray) -> None:
    known = np.isfinite(values) & np.isfinite(events)
    if (count := min(int(known.sum()) // ROWS_PER_BIN, MOST_BINS)) > 2:
        values, events = values[known], events[known]
        _, bins = np.unique(
            np.searchsorted(np.quantile(values, np.arange(1, count) / count), values), return_inverse=True
        )
        middles, shares = (np.bincount(bins, each) / np.bincount(bins) for each in (values, events))
        ax.plot(
            middles,
            shares,
            "D",
            color=style.INK,
            markerfacecolor="white",
            markersize=5,
            label="observed share",
            zorder=4,
        )


def _scatter(ax: Axes, across: np.ndarray, up: np.ndarray, rows: np.ndarray, **look: Any) -> None:
    drawn = np.flatnonzero(rows)[:: -(-len(rows) // MOST_POINTS)]
    size = np.clip(12_000 / len(rows), 6, 40)
    ax.scatter(across[drawn], up[drawn], s=size, edgecolors="white", linewidths=size / 60, zorder=3, **look)


def _tint(k: int, share: float) -> tuple[float, ...]:
    return tuple(1 - share * (1 - part) for part in to_rgb(style.colour(k)))


def _probability(scene: Scene) -> str:
    return f"P({style.literal(scene.classes[scene.event])})"


def _describe(ax: Axes, scene: Scene, n_drawn: int, subject: str) -> None:
    """The title and the legend stand above the axes, where they hide no row."""
    held = "other columns at typical values" if len(scene.names) > n_drawn else ""
    style.heading(ax, ", ".join(filter(None, [subject, held])))
    if ax.get_legend_handles_labels()[0]:
        style.legend_below(ax)
