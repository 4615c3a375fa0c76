"""How well a model ranks rows, whether its probabilities can be taken at their word, and what acting on them gains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from logitkit.report.plots import style
from logitkit.report.plots.style import space_ticks, wrapped
from logitkit.runtime.errors import InputTypeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.results.evaluation.result import Evaluation

SQUARE = (4.4, 4.4)  # Inches.
LEGEND_WIDTH = 1.6  # Inches.
MOST_IN_LEGEND = 10  # A longer one would cover the curves.
BELOW_NONE = 0.2  # How far a decision curve is shown below 0, as a share of its height.
_EDGE = 0.01  # So that a line along an edge is drawn whole.


def roc(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The ROC curve of `model.evaluate(data)`. With more classes, that of each against the rest."""
    ax = _square(evaluation, ax, "ROC curve", "False positive rate", "True positive rate")
    for index, (label, judged) in enumerate(evaluation.by_class.items()):
        if (curve := judged.roc) is not None:
            name = wrapped(f"{label}: AUC {judged.auc:.3f}", LEGEND_WIDTH)
            ax.plot(curve.false_positive_rate, curve.true_positive_rate, color=style.colour(index), label=name)
    return _finished(ax, 1.0, "lower right")


def calibration(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Observed shares against predicted probabilities, in groups of rows, with 95% intervals."""
    ax = _square(evaluation, ax, "Calibration", "Predicted probability", "Observed share")
    highest = 0.0
    for index, (label, judged) in enumerate(evaluation.by_class.items()):
        if (curve := judged.calibration) is not None:
            look = {"color": style.colour(index), "marker": style.marker(index), "markersize": 4.5}
            ax.plot(curve.predicted, curve.observed, label=wrapped(label, LEGEND_WIDTH), clip_on=False, **look)  # type: ignore[arg-type]
            if (limits := judged.calibration_conf) is not None:
                ax.vlines(curve.predicted, *limits, color=style.colour(index), linewidth=1, alpha=0.6)
            highest = max(highest, *curve.predicted, *curve.observed)
    # A rare event's curve would otherwise shrink into the corner.
    return _finished(ax, 1.2 * highest if 0 < highest < 0.5 else 1.0, "upper left")


def decision_curve(curve: Any, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """Net benefit by threshold, from the result of `model.decision_curve(data)` or from a model and its data."""
    if data is not None and hasattr(curve, "decision_curve"):
        curve = curve.decision_curve(data)
    if "net_benefit" not in getattr(curve, "columns", ()):
        raise InputTypeError(f"This plot takes the result of model.decision_curve(data), not {type(curve).__name__}.")
    ax, thresholds = style.axes(ax), curve.index.to_numpy()
    ax.plot(thresholds, curve["net_benefit"], color=style.BLUE, linewidth=2, label="Model", zorder=3)
    ax.plot(thresholds, curve["treat_all"], color=style.VERMILION, linewidth=1.2, linestyle="--", label="Treat all")
    ax.plot(thresholds, curve["treat_none"], color=style.INK, linewidth=1, label="Treat none")
    # Treating all falls without limit, and far below treating none no choice is of interest.
    top = curve.to_numpy().max() or 1.0
    ax.set(xlabel="Threshold of risk", ylabel="Net benefit", ylim=(-BELOW_NONE * top, 1.05 * top))
    ax.margins(x=0)
    ax.grid(color=style.FAINT)
    ax.legend(frameon=False, fontsize=9, loc="upper right")
    style.heading(ax, "Decision curve")
    return ax


def _square(evaluation: Evaluation, ax: Axes | None, title: str, x: str, y: str) -> Axes:
    if not hasattr(evaluation, "by_class"):
        raise InputTypeError(f"This plot takes the result of model.evaluate(data), not {type(evaluation).__name__}.")
    ax = style.axes(ax, SQUARE)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.set(xlabel=x, ylabel=y, aspect="equal")
    ax.set_title(title + (", on training rows" if evaluation.on_training_rows else ""), loc="left", fontsize=11)
    ax.grid(color=style.FAINT)
    return ax


def _finished(ax: Axes, top: float, corner: Any) -> Axes:
    limits = -_EDGE * top, (1 + _EDGE) * top
    ax.set(xlim=limits, ylim=limits)
    space_ticks(ax)
    space_ticks(ax, vertical=True)
    if 0 < len(ax.get_legend_handles_labels()[1]) <= MOST_IN_LEGEND:
        ax.legend(frameon=False, fontsize=9, loc=corner)
    return ax
