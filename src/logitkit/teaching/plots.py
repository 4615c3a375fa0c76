"""How a model learns: its loss by pass, its path over the loss surface, and its error by rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from logitkit.report.plots import style
from logitkit.report.plots.style import label_contours
from logitkit.runtime.errors import InputError, InputTypeError, suggestion

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from logitkit.teaching.descent import History, Landscape

CLOSEST = 1e-12  # An excess loss below this is mostly rounding.
DASHES = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
ROUGH = 20  # A curve that rises more often is drawn thin and behind, or it would hide the others.
GRID = 121
MARGIN = 0.25
SURFACE_ROWS = 5000  # The surface takes a pass for each point of the grid, so it is drawn from no more.
RINGS = 12
SHADES = LinearSegmentedColormap.from_list("loss", ["#FFFFFF", "#B7CDDD"])
LOOKS: dict[str, dict[str, Any]] = {
    "gradient descent": {"color": style.VERMILION, "marker": ".", "ms": 4, "lw": 1},
    "Newton": {"color": style.INK, "marker": "o", "ms": 4, "lw": 1, "ls": "--"},
    "start": {"color": style.INK, "marker": "s", "mfc": "white", "ms": 7, "ls": ""},
    "optimum": {"color": style.INK, "marker": "*", "mfc": style.YELLOW, "ms": 14, "mew": 0.8, "ls": ""},
}


class FittedDescent(Protocol):
    @property
    def history_(self) -> History: ...
    def _landscape_of(self, X: Any, y: Any, sample_weight: Any = None) -> Landscape: ...
    def _parameter_names(self) -> list[str]: ...


class Curves(Protocol):
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def level(self) -> float: ...


def loss_curves(
    descents: FittedDescent | Mapping[str, FittedDescent],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    newton: bool = True,
    excess: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The loss after each pass, against the lowest possible.

    Args:
        descents: A fitted `GradientDescentClassifier`, or several by name.
        X, y, sample_weight: What they were fitted to.
        newton: Also draw Newton's method, from the first one's start.
        excess: Draw the loss above the lowest, on a logarithmic scale, which shows the rate of convergence.
        ax: The axes to draw on.
    """
    from logitkit.teaching.descent_review import exact_optimum, newton_way

    named = descents if isinstance(descents, Mapping) else {"gradient descent": descents}
    landscapes = [_landscape(descent, X, y, sample_weight) for descent in named.values()]
    if len({(landscape.alpha, landscape.intercept) for landscape in landscapes}) != 1:
        raise InputError(
            "Give one or more descents with the same alpha and fit_intercept, so that they share an optimum."
        )
    histories = [descent.history_ for descent in named.values()]
    best, lowest = exact_optimum(landscapes[0], _thetas(histories[0])[-1])
    ax = style.axes(ax)

    def heights(losses: np.ndarray) -> np.ndarray:
        return np.maximum(losses - lowest, CLOSEST / 1000) if excess else losses

    for k, (name, history) in enumerate(zip(named, histories, strict=True)):
        look: dict[str, Any] = {"color": style.colour(k), "linestyle": DASHES[k % len(DASHES)], "linewidth": 1.5}
        if np.count_nonzero(np.diff(history.loss) > CLOSEST) > ROUGH:
            look |= {"linestyle": "-", "linewidth": 0.8, "alpha": 0.7 if k else 1, "zorder": 1.9}
        ax.plot(history.iterations, heights(history.loss), label=style.literal(name), **look)
    if newton:
        _, losses = newton_way(landscapes[0], _thetas(histories[0])[0])
        ax.plot(heights(losses), label="Newton", **LOOKS["Newton"])
    goal = "optimum" if best is not None else "limit (separated: no optimum)"
    if excess:
        ax.set(yscale="log", ylabel=f"Mean loss above the {goal}")
        ax.set_ylim(
            bottom=max(ax.get_ylim()[0], CLOSEST), top=3 * max(np.asarray(line.get_ydata()).max() for line in ax.lines)
        )
    else:
        ax.axhline(lowest, color=style.GREY, linestyle="--", linewidth=1, label=goal, zorder=1)
        ax.set_ylabel("Mean loss")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Passes over the rows", xlim=(0, max(np.asarray(line.get_xdata()).max() for line in ax.lines)))
    ax.grid(color=style.FAINT)
    style.legend_below(ax)
    return ax


def descent_path(
    descent: FittedDescent,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    parameters: Sequence[str] | None = None,
    newton: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A descent's path over the contours of its loss, for two classes.

    Args:
        descent: A fitted `GradientDescentClassifier`.
        X, y, sample_weight: What it was fitted to.
        parameters: Two of "Intercept" and the columns' names, which are "x0", "x1", … for an array.
            By default the first two columns, or the only one and the intercept. The surface holds the
            rest where they ended.
        newton: Also draw Newton's method from the same start, if there is an optimum.
        ax: The axes to draw on.
    """
    from logitkit.teaching.descent_review import exact_optimum, newton_way

    landscape = _landscape(descent, X, y, sample_weight)
    thetas, names = _thetas(descent.history_), descent._parameter_names()
    if thetas.shape[1] > 1:
        raise InputError(f"descent_path needs two classes, not {thetas.shape[1]}. Use loss_curves.")
    pair = _two_parameters(names, parameters)
    best = exact_optimum(landscape, thetas[-1]).theta
    ways = {"gradient descent": thetas}
    if newton and best is not None:
        ways["Newton"] = newton_way(landscape, thetas[0])[0]
    ways["start"] = thetas[:1]
    if best is not None:
        ways["optimum"] = best[None]

    ax = style.axes(ax)
    # The frame looks a little past the optimum. It ignores Newton, whose first steps may go far afield.
    framed = thetas if best is None else np.concatenate([thetas, [best + MARGIN * (best - thetas[0])]])
    _draw_surface(ax, landscape, thetas[-1], pair, framed[:, 0, pair])
    for name, way in ways.items():
        ax.plot(*way[:, 0, pair].T, label=name, **LOOKS[name])
    across, up = (f"Coefficient of {style.literal(names[at])}" if at else "Intercept" for at in pair)
    ax.set(xlabel=across, ylabel=up)
    is_slice = np.delete(landscape.objective.free, pair).any()
    style.heading(
        ax, "Mean loss" + ", other parameters where they ended" * bool(is_slice) + " (no optimum)" * (best is None)
    )
    style.legend_below(ax)
    return ax


def learning_curves(curves: Curves, *, ax: Axes | None = None) -> Axes:
    """Each model's held-out error against its training rows, with intervals.

    Args:
        curves: What `logitkit.learning_curves` returns.
        ax: The axes to draw on.
    """
    if not hasattr(curves, "errors"):
        raise InputTypeError(f"This plot draws what logitkit.learning_curves returns, not a {type(curves).__name__}.")
    ax, table = style.axes(ax), curves.table
    for k, kind in enumerate(("generative", "discriminative")):
        ax.plot(table.index, table[kind], color=style.colour(k), marker=style.marker(k), markersize=5, label=kind)
        limits = table[f"{kind}_lower"], table[f"{kind}_upper"]
        ax.fill_between(table.index, *limits, color=style.colour(k), alpha=style.BAND_OPACITY, linewidth=0)
    ax.set(xscale="log", xlabel="Training rows", ylabel=f"Held-out error, with {100 * curves.level:g}% interval")
    ax.set_xticks(table.index, [f"{size:,}" for size in table.index])
    ax.minorticks_off()
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(axis="y", color=style.FAINT)
    ax.legend(frameon=False, fontsize=9)
    return ax


def _landscape(descent: FittedDescent, X: Any, y: Any, sample_weight: Any) -> Landscape:
    if not hasattr(descent, "_landscape_of"):
        raise InputTypeError(
            f"This plot needs a fitted GradientDescentClassifier, not a {type(descent).__name__}. "
            "For a pipeline, give pipeline[-1] and pipeline[:-1].transform(X)."
        )
    return descent._landscape_of(X, y, sample_weight)


def _thetas(history: History) -> np.ndarray:
    return np.concatenate([history.intercept[..., None], history.coef], axis=-1)


def _two_parameters(names: list[str], given: Sequence[str] | None) -> list[int]:
    if given is None:
        return [1, 2] if len(names) > 2 else [1, 0]
    if isinstance(given, str) or len(given) != 2 or given[0] == given[1]:
        raise InputError(f'parameters must be two different names, such as ("{names[1]}", "Intercept").')
    for name in given:
        if name not in names:
            raise InputError(f'The model has no parameter "{name}".{suggestion(str(name), names)}')
    return [names.index(name) for name in given]


def _draw_surface(ax: Axes, landscape: Landscape, theta: np.ndarray, pair: list[int], points: np.ndarray) -> None:
    from logitkit.teaching.descent_review import loss_on_grid, thinned

    extra = MARGIN * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    across, up = np.linspace(points.min(axis=0) - extra, points.max(axis=0) + extra, GRID).T
    loss = loss_on_grid(thinned(landscape, SURFACE_ROWS), theta, pair, across, up)
    # Near its floor the loss is quadratic, so levels that grow as squares give evenly spaced rings.
    levels = loss.min() + (np.ptp(loss) or 1.0) * np.linspace(0, 1, RINGS + 1) ** 2
    ax.contourf(across, up, loss, levels, colors=SHADES(np.linspace(0, 1, RINGS)))
    rings = ax.contour(across, up, loss, levels[1:-1], colors=style.GREY, linewidths=0.4)
    label_contours(ax, rings, levels[2:-1:2], points, fmt="%.2f", fontsize=7.5)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
