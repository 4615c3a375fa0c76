"""Coefficients and cross-validated scores against the strength of the penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from logitkit.report.plots import style
from logitkit.runtime.errors import InputError, InputTypeError, suggestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED = 6  # More colours than this are hard to tell apart as thin lines.


class PenaltyPath(Protocol):
    @property
    def alphas(self) -> np.ndarray: ...
    @property
    def coefs(self) -> np.ndarray: ...
    @property
    def classes(self) -> np.ndarray: ...
    @property
    def terms(self) -> tuple[str, ...]: ...


def path(fits: PenaltyPath, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Each coefficient against alpha. The largest, on average along the path, are named.

    Args:
        fits: What `logitkit.path` returns.
        label: With three or more classes, the one whose coefficients to draw. By default the last.
        ax: The axes to draw on.
    """
    from matplotlib.collections import LineCollection

    if not hasattr(fits, "coefs"):
        raise InputTypeError(f"plot.path draws what logitkit.path returns, not a {type(fits).__name__}.")
    classes = fits.classes.tolist()
    label = classes[-1] if label is None else label
    drawable = classes if fits.coefs.ndim == 3 else classes[1:]
    if label not in drawable:
        nearest = suggestion(str(label), map(str, drawable))
        raise InputError(f"The path has coefficients for {drawable}, not for {label!r}.{nearest}")
    order = np.argsort(fits.alphas)
    alphas = fits.alphas[order]
    coefs = (fits.coefs[:, classes.index(label)] if fits.coefs.ndim == 3 else fits.coefs)[order]
    size = np.abs(coefs).mean(axis=0)
    ranked = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]

    ax = _alpha_axes(ax, alphas)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    others = [np.column_stack([alphas, coefs[:, j]]) for j in ranked[NAMED:]]
    terms = fits.terms
    for rank, j in enumerate(ranked[:NAMED]):
        ax.plot(alphas, coefs[:, j], color=style.colour(rank), label=style.literal(terms[j]), zorder=3)
    if others:
        name = f"{len(others):,} more"
        ax.add_collection(LineCollection(others, colors=style.GREY, linewidths=0.6, alpha=0.5, label=name))
    if len(ranked):
        ax.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_ylabel(f"Coefficient for class {style.literal(label)}")
    return ax


def cv_scores(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """The mean score over folds against alpha, with a band of one standard error and the choice marked.

    Args:
        estimator: A fitted `LogisticRegressionCV`.
        ax: The axes to draw on.
    """
    if hasattr(estimator, "label_names_"):
        raise InputError("plot.cv_scores draws one label, and the fit has many. Fit that column of y alone.")
    if not hasattr(estimator, "_scores"):
        raise InputTypeError("plot.cv_scores needs a fitted logitkit.LogisticRegressionCV.")
    name, scores = estimator._scores
    order = np.argsort(estimator.alphas_)
    alphas, scores = estimator.alphas_[order], scores[..., order]
    if name.startswith("neg_"):
        name, scores = name.removeprefix("neg_"), -scores

    ax = _alpha_axes(ax, alphas)
    for k, ratio in enumerate(estimator.l1_ratios_):
        mean, colour = scores[:, k].mean(axis=0), style.colour(k)
        ax.plot(alphas, mean, color=colour, marker=style.marker(k), markersize=4, label=f"l1_ratio = {ratio:g}")
        if len(scores) > 1:
            error = scores[:, k].std(axis=0, ddof=1) / np.sqrt(len(scores))
            ax.fill_between(alphas, mean - error, mean + error, color=colour, alpha=style.BAND_OPACITY, lw=0)
    alpha, ratio = np.ravel(estimator.alpha_)[0], np.ravel(estimator.l1_ratio_)[0]
    mix = f", l1_ratio = {ratio:.3g}" if len(estimator.l1_ratios_) > 1 else ""
    ax.axvline(alpha, color=style.INK, linestyle="--", linewidth=1, label=f"Chosen: alpha = {alpha:.3g}{mix}")
    ax.set_ylabel(f"Held-out {name.replace('_', ' ')}, mean ± standard error")
    ax.legend(edgecolor="none", framealpha=0.95, fontsize=9)
    return ax


def _alpha_axes(ax: Axes | None, alphas: np.ndarray) -> Axes:
    ax = style.axes(ax)
    if alphas.min() > 0:
        ax.set_xscale("log")
    else:  # No penalty has a place too, one step below the weakest.
        ax.set_xscale("symlog", linthresh=min(alphas[alphas > 0], default=1.0))
    ax.set_xlabel("alpha (the penalty is stronger to the right)")
    return ax
