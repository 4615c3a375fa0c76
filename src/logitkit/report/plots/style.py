"""The look that all plots share. It is set on each axes, and leaves matplotlib's settings as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from logitkit.runtime.errors import InputTypeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
BAND_OPACITY = 0.18
SIZE = (6.4, 4.4)  # Inches.
MOST_ROWS = 200  # Of a forest or of levels: beyond it, no label can be read.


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


def literal(text: object) -> str:
    """A user's name or label, kept from being read as mathematics or, in a legend, as hidden."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def heading(ax: Axes, text: str) -> None:
    """It is the ordinary title, moved to the left, so `ax.set_title` replaces it."""
    ax.set_title(text[:1].upper() + text[1:], x=0, horizontalalignment="left", fontsize=11, color=INK)


def legend_below(ax: Axes, columns: int = 4) -> None:
    """Under the axis label, where it hides no data."""
    from matplotlib.transforms import ScaledTranslation

    below = ax.transAxes + ScaledTranslation(0, -0.48, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=columns,
        frameon=False,
        fontsize=9,
        handletextpad=0.4,
        columnspacing=1.2,
    )


def legend_above(ax: Axes, columns: int) -> None:
    ax.legend(ncols=columns, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False, fontsize=9)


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
