"""How well a model ranks rows, whether its probabilities can be taken at their word, and what acting on them gains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from logitkit.report.plots import style
from logitkit.report.plots.style import legend_entry, space_ticks
from logitkit.runtime.errors import InputTypeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.results.evaluation.result import Evaluation

SQUARE = (4.4, 4.4)  # Inches.
MOST_IN_LEGEND = 10  # With more, no curve can be found by its colour.
BELOW_NONE = 0.2  # How far a decision curve is shown below 0, as a share of its height.
_EDGE = 0.01  # So that a line along an edge is drawn whole.


def roc(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The ROC curve of `model.evaluate(data)`. With more classes, that of each against the rest."""
    is_own, ax = ax is None, _square(evaluation, ax, "ROC curve", "False positive rate", "True positive rate")
    for index, (label, judged) in enumerate(evaluation.by_class.items()):
        if (curve := judged.roc) is not None:
            name = legend_entry(ax, f"{_class_name(evaluation, label)}:", f"AUC {judged.auc:.3f}")
            look: dict[str, Any] = {"color": style.colour(index), "linestyle": style.dashes(index)}
            ax.plot(curve.false_positive_rate, curve.true_positive_rate, label=name, **look)
    return _finished(ax, 1.0, is_own)


def calibration(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Observed shares against predicted probabilities, in groups of rows, with 95% intervals."""
    is_own, ax = ax is None, _square(evaluation, ax, "Calibration", "Predicted probability", "Observed share")
    highest = 0.0
    for index, (label, judged) in enumerate(evaluation.by_class.items()):
        if (curve := judged.calibration) is not None:
            name = legend_entry(ax, _class_name(evaluation, label))
            look: dict[str, Any] = {"color": style.colour(index), "marker": style.marker(index), "markersize": 4.5}
            ax.plot(curve.predicted, curve.observed, label=name, clip_on=False, **look)
            if (limits := judged.calibration_conf) is not None:
                ax.vlines(curve.predicted, *limits, color=style.colour(index), linewidth=1, alpha=0.6)
            highest = max(highest, *curve.predicted, *curve.observed)
    # A rare event's curve would otherwise shrink into the corner.
    return _finished(ax, 1.2 * highest if 0 < highest < 0.5 else 1.0, is_own)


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


def _class_name(evaluation: Evaluation, label: object) -> str:
    return str(label) if evaluation.event is None else f"{label} (the event)"


def _finished(ax: Axes, top: float, is_own: bool) -> Axes:
    limits = -_EDGE * top, (1 + _EDGE) * top
    ax.set(xlim=limits, ylim=limits)
    space_ticks(ax)
    space_ticks(ax, vertical=True)
    if 0 < len(ax.get_legend_handles_labels()[1]) <= MOST_IN_LEGEND:
        style.legend_outside(ax, above=False)
    if is_own:
        style.make_room(ax)
    return ax
