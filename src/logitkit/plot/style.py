"""The look that all plots share. It is set on each axes, so the user's matplotlib settings stay as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
