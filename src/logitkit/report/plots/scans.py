"""The p-values of a scan: in the order of its columns, and against those that chance would give."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv, chdtri

from logitkit.report.plots import style
from logitkit.runtime.errors import InputError, InputTypeError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

SIZES = {"manhattan": (8.0, 3.6), "qq": (4.4, 4.4)}  # Inches.
LEVEL = 0.05  # Of Bonferroni's line, and of the band that chance leaves.
MOST_NAMED = 5
NAME_WIDTH = 1.2  # Inches.
GRID = 1500  # Cells along each axis. Of the points in one cell only one is drawn, so that millions draw quickly.
MANY = 2000  # With more points, each is smaller, and a vector file holds them as one image.
BAND_POINTS = 200


def manhattan(scan: pd.DataFrame, *, threshold: float | None = None, ax: Axes | None = None) -> Axes:
    """−log₁₀ p for each column of `logitkit.scan`, by chromosome and position if the table has those.

    The line is at the p-value `threshold`, which is by default Bonferroni's for 5%. Some peaks above it are named.
    """
    scan = _tested(scan)
    if threshold is not None and not (isinstance(threshold, Real) and 0 < threshold < 1):
        raise InputError(f"threshold must be a p-value between 0 and 1, such as 5e-8, not {threshold!r}.")
    ax, heights = style.axes(ax, SIZES["manhattan"]), -scan["log10_p"].to_numpy(float)
    line = -np.log10(threshold or LEVEL / len(scan))
    if {"chromosome", "position"} <= set(scan.columns) and scan["position"].nunique() > 1:
        places, is_odd = _along_chromosomes(ax, scan)
    else:
        places, is_odd = np.arange(1.0, len(scan) + 1), np.zeros(len(scan), bool)
        ax.set_xlabel("Column")
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    for own, colour in (~is_odd, style.BLUE), (is_odd, style.SKY):
        _points(ax, places[own], heights[own], colour, len(scan))
    ax.axhline(line, color=style.VERMILION, linewidth=0.8, linestyle="--")
    ax.margins(x=0.01)
    ax.set(ylabel="−log₁₀ p", ylim=(0, 1.12 * max(heights.max(), line)))
    _name_peaks(ax, scan.index, places, np.where(heights > line, heights, 0))
    style.heading(ax, f"{len(scan):,} tests, with the line at p = {10**-line:.2g}")
    return ax


def qq(scan: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The sorted p-values of `logitkit.scan` against uniform ones, with a pointwise 95% band for independent tests.

    The title gives the inflation factor λ: the median chi-squared statistic, over its median under the null.
    """
    observed = np.sort(-_tested(scan)["log10_p"].to_numpy(float))[::-1]
    ax, count = style.axes(ax, SIZES["qq"]), len(observed)
    expected = -np.log10((np.arange(count) + 0.5) / count)
    ranks = np.unique(np.geomspace(1, count, BAND_POINTS).round().astype(int))
    band = (-np.log10(betaincinv(ranks, count + 1 - ranks, tail)) for tail in (LEVEL / 2, 1 - LEVEL / 2))
    ax.fill_between(expected[ranks - 1], *band, color=style.GREY, alpha=style.BAND_OPACITY, linewidth=0)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, linestyle="--")
    _points(ax, expected, observed, style.BLUE, count)
    ax.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p", xlim=(0, None), ylim=(0, None))
    style.heading(ax, f"Inflation λ = {chdtri(1, 10 ** -np.median(observed)) / chdtri(1, 0.5):.3f}")
    return ax


def _tested(scan: Any) -> pd.DataFrame:
    if "log10_p" not in getattr(scan, "columns", ()) or not hasattr(scan, "index"):
        raise InputTypeError(f"This plot takes the result of logitkit.scan, not {type(scan).__name__}.")
    if scan["log10_p"].isna().all():
        raise InputError("No column of this scan has a p-value, so there is nothing to draw.")
    return scan[scan["log10_p"].notna()]


def _along_chromosomes(ax: Axes, scan: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's place with the chromosomes laid end to end, and a mask of every second chromosome's."""
    codes, names = scan["chromosome"].astype(str).factorize()
    # Shorter names come first, and then letters: 2, 10, X.
    order = sorted(range(len(names)), key=lambda at: (not names[at][-1:].isdigit(), len(names[at]), names[at]))
    codes, positions = np.argsort(order)[codes], scan["position"].astype(float)
    ends = positions.groupby(codes).agg(["min", "max"])
    lengths = (ends["max"] - ends["min"]).to_numpy()
    lengths = lengths + max(lengths.sum() / 100, 1)  # With a gap after each.
    starts, ticks, free = lengths.cumsum() - lengths, {}, -np.inf
    for middle, at in zip(starts + lengths / 2, order, strict=True):
        half = (style.width(names[at]) + style.GAP / 2) / 2 / style.size_of(ax)[0] * lengths.sum()
        if middle - half >= free:
            ticks[middle], free = style.literal(names[at]), middle + half
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set_xlabel("Chromosome")
    return positions.to_numpy() + (starts - ends["min"].to_numpy())[codes], codes % 2 == 1


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, count: int) -> None:
    if count > MANY and len(x):
        across, up = (np.rint((v - v.min()) / (np.ptp(v) or 1) * GRID) for v in (x, y))
        shown = np.unique(across * (GRID + 1) + up, return_index=True)[1]
        x, y = x[shown], y[shown]
    look: dict[str, Any] = {"markersize": 2.5, "rasterized": True} if count > MANY else {"markersize": 4}
    ax.plot(x, y, "o", color=colour, markeredgewidth=0, **look)


def _name_peaks(ax: Axes, names: pd.Index, places: np.ndarray, heights: np.ndarray) -> None:
    """The highest first, and none so near another that their names would touch."""
    low, high = ax.get_xlim()
    inches = (places - low) / (high - low) * style.size_of(ax)[0]
    for _ in range(MOST_NAMED):
        if not heights[at := heights.argmax()]:
            return
        text, leftwards = style.wrapped(names[at], NAME_WIDTH), inches[at] > style.size_of(ax)[0] - NAME_WIDTH
        side: dict[str, Any] = {"xytext": (-4, 2), "ha": "right"} if leftwards else {"xytext": (4, 2)}
        ax.annotate(text, (places[at], heights[at]), textcoords="offset points", fontsize=8, color=style.INK, **side)
        heights = np.where(np.abs(inches - inches[at]) < NAME_WIDTH, 0, heights)
