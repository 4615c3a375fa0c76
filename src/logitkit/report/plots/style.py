"""The look that all plots share. It is set on each axes, and leaves matplotlib's settings as they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation, Transform

from logitkit.report.plots.text import literal as literal
from logitkit.report.plots.text import width, wrapped
from logitkit.runtime.errors import InputTypeError

if TYPE_CHECKING:
    from matplotlib.contour import ContourSet

    from logitkit.fitting.problem import Training
    from logitkit.fitting.record import FitRecord

# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, YELLOW = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#F0E442",
)
INK, GREY, FAINT = "#222222", "#777777", "#E6E6E6"  # For text and answers, for references, for the grid.
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")  # Shape repeats what colour says.
DASHES = ("-", "--", ":")
BAND_OPACITY = 0.18
SIZE = (6.4, 4.4)  # Inches.
MOST_ROWS = 200  # Of a forest or of levels: beyond it, no label can be read.
GAP = 0.12  # Inches between two labels.
LINE_HEIGHT, PADDING = 0.155, 0.11  # Inches.
AXIS_LABELS = 0.55  # Inches that an axis's ticks and label take.
KEY_WIDTH = 0.32  # Inches, for the line or marker before a name in a legend and the space around it.
MOST_LEGEND_COLUMNS = 4
LONGEST_TARGET = 44  # Characters of its name before a class. A model has one target, so it may be shortened.
MOST_AVOIDED = 1000  # Points. So many show where the rest are.


def axes(ax: Axes | None = None, size: tuple[float, float] = SIZE) -> Axes:
    """The given axes, or those of a new pyplot figure, in the shared look."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelsize=9)
    ax.set_axisbelow(True)
    return ax


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    """There is one more marker than there are colours, so no pair repeats among the first 56."""
    return MARKERS[index % len(MARKERS)]


def dashes(index: int) -> str:
    """They tell curves apart once the colours repeat."""
    return DASHES[index // len(PALETTE) % len(DASHES)]


def heading(ax: Axes, text: str) -> None:
    """It is the ordinary title, moved to the left, so `ax.set_title` replaces it."""
    ax.set_title(text[:1].upper() + text[1:], x=0, horizontalalignment="left", fontsize=11, color=INK)


def legend_below(ax: Axes, columns: int = MOST_LEGEND_COLUMNS) -> None:
    """Under the axis label, where it hides no data."""
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=_under_labels(ax),
        ncols=columns,
        frameon=False,
        fontsize=9,
        handletextpad=0.4,
        columnspacing=1.2,
    )


def legend_entry(ax: Axes, name: object, ending: str = "") -> str:
    """A user's name, in lines that fit `legend_outside`."""
    return wrapped(name, size_of(ax)[0] - KEY_WIDTH, ending=ending)


def legend_outside(ax: Axes, above: bool) -> None:
    """Above or below the axes and flush with their right edge, in as many columns as its names have room for."""
    widest = max(map(width, "\n".join(ax.get_legend_handles_labels()[1]).split("\n")))
    columns = (size_of(ax)[0] + AXIS_LABELS) // (widest + KEY_WIDTH)
    ax.legend(
        loc="lower right" if above else "upper right",
        bbox_to_anchor=(1, above),
        bbox_transform=ax.transAxes if above else _under_labels(ax),
        ncols=int(np.clip(columns, 1, MOST_LEGEND_COLUMNS)),
        frameon=False,
        fontsize=9,
        borderaxespad=0,
        handlelength=1.3,
        handletextpad=0.4,
        columnspacing=0.8,
    )


def _under_labels(ax: Axes) -> Transform:
    return ax.transAxes + ScaledTranslation(0, -0.48, ax.figure.dpi_scale_trans)


def legend_height(ax: Axes) -> float:
    """In inches."""
    legend = ax.get_legend()
    return legend.get_window_extent().height / ax.figure.dpi if legend else 0.0


def make_room(ax: Axes) -> None:
    """Heighten a figure of our own by its legend and by the further lines of its labels, to keep its axes' size."""
    further_lines = (ax.get_xlabel() + ax.get_title("left")).count("\n")
    figure: Any = ax.figure
    before = figure.get_figheight()
    figure.set_figheight(after := before + legend_height(ax) + LINE_HEIGHT * further_lines)
    # The layout starts from here. Square axes in a taller box would make it misjudge their margins.
    box = ax.get_position(original=True)
    ax.set_position((box.x0, box.y0, box.width, box.height * before / after))
    ax.set_in_layout(True)


class FittedModel(Protocol):
    """What the plots of a formula's fit take."""

    _record: FitRecord
    _training: Training | None


def record_of(model: FittedModel) -> FitRecord:
    if not hasattr(model, "_record"):
        raise InputTypeError(
            f"This plot takes the result of logitkit.fit or an estimator's model_, not {type(model).__name__}."
        )
    return model._record


def size_of(ax: Axes) -> tuple[float, float]:
    """In inches."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def space_ticks(ax: Axes, vertical: bool = False) -> None:
    """Give an axis of numbers, linear or logarithmic, as many ticks as have room."""
    axis = ax.yaxis if vertical else ax.xaxis
    axis.set_major_locator(_Spaced(ax, vertical))
    axis.set_major_formatter(lambda value, _: _figure(value))
    axis.set_minor_locator(ticker.NullLocator())


def _figure(value: float) -> str:
    return f"{value:.10g}".replace("-", "−")


class _Spaced(ticker.Locator):
    def __init__(self, ax: Axes, vertical: bool) -> None:
        self._ax, self._vertical = ax, vertical

    def __call__(self) -> list[float]:
        ax, vertical = self._ax, self._vertical
        axis = ax.yaxis if vertical else ax.xaxis
        (low, high), scale = sorted(axis.get_view_interval()), axis.get_transform().transform
        for ticks in _ratio_ticks(low, high) if axis.get_scale() == "log" else _even_ticks(low, high, range(7, 0, -1)):
            ticks = ticks[(low <= ticks) & (ticks <= high)]
            places = scale(ticks).ravel() / np.ptp(scale([low, high])) * size_of(ax)[vertical]
            sizes = np.array([GAP if vertical else width(_figure(tick)) for tick in ticks])
            if (np.diff(places) >= (sizes[1:] + sizes[:-1]) / 2 + GAP).all():
                break
        return ticks.tolist()


def _even_ticks(low: float, high: float, counts: range) -> Iterator[np.ndarray]:
    return (np.asarray(ticker.MaxNLocator(n, steps=[1, 2, 5], min_n_ticks=1).tick_values(low, high)) for n in counts)


def _ratio_ticks(low: float, high: float) -> Iterator[np.ndarray]:
    """Ever fewer. Over a wide range they always have 1 among them."""
    if high < 10 * low:
        yield from _even_ticks(low, high, range(6, 1, -1))
    powers = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    yield from (np.outer(10**powers, steps).ravel() for steps in ([1, 2, 5], [1, 3]))
    yield from (10 ** powers[powers % stride == 0] for stride in count(1))


class NamedRows(NamedTuple):
    """A vertical axis with a name on each row. Long names wrap, and their rows are taller."""

    names: list[str]
    bold: Sequence[bool]
    middles: np.ndarray  # In inches from the top.
    height: float

    @classmethod
    def of(
        cls, names: Sequence[object], inches: float, bold: Sequence[bool] = (), padding: float = PADDING
    ) -> NamedRows:
        bold = bold or [False] * len(names)
        texts = [wrapped(name, inches, bold=own) for name, own in zip(names, bold, strict=True)]
        heights = np.array([padding + LINE_HEIGHT * (1 + text.count("\n")) for text in texts])
        return cls(texts, bold, heights.cumsum() - heights / 2, float(heights.sum()))

    def label(self, ax: Axes) -> None:
        ax.set_yticks(self.middles, self.names)
        for tick, bold in zip(ax.get_yticklabels(), self.bold, strict=True):
            tick.set_fontweight("bold" if bold else "normal")
        ax.set_ylim(self.height, 0)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)


def label_contours(ax: Axes, lines: ContourSet, levels: Iterable[float], avoid: np.ndarray, **text: Any) -> None:
    """Label each level once, where its line is farthest from the data, the frame and the other labels."""
    corner, size = ax.dataLim.min, ax.dataLim.size
    taken = (avoid[:: -(-len(avoid) // MOST_AVOIDED)] - corner) / size
    paths = dict(zip(lines.levels, lines.get_paths(), strict=True))
    places = []
    for vertices in (np.asarray(paths[level].vertices) for level in levels):
        if len(vertices):
            spots = (vertices - corner) / size
            from_taken = np.fmin.reduce(np.linalg.norm(spots[:, None] - taken, axis=2), axis=1)
            best = np.fmin(from_taken, np.minimum(spots, 1 - spots).min(axis=1)).argmax()
            places.append(tuple(vertices[best]))
            taken = np.vstack([taken, spots[best]])
    if places:
        ax.clabel(lines, manual=places, **text)
