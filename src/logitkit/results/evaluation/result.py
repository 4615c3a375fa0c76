"""What an evaluation found."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from logitkit.data.table import Label
from logitkit.deploy.stored.strict_json import with_nulls
from logitkit.results.evaluation.scores import Calibration, Roc

CLASSES_SHOWN = 12  # A wider confusion table would wrap.


@dataclass(frozen=True, eq=False)
class ClassFigures:
    """One class against the rest. A figure that the rows do not define is NaN."""

    sensitivity: float
    specificity: float
    precision: float
    auc: float
    auc_conf: tuple[float, float]
    average_precision: float
    calibration_slope: float
    calibration_intercept: float
    calibration: Calibration
    roc: Roc | None
    calibration_conf: np.ndarray | None = None
    ks: float = math.nan


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How well a model predicts some rows. A figure that the rows do not define is NaN.

    With two classes the figures are the event's. With more, `auc`, `ks` and `average_precision` are means over
    the classes, `brier` is their sum, and the event's other figures are None: find them in `by_class`.
    """

    measured_on: str
    on_training_rows: bool
    classes: tuple[Label, ...]
    event: Label | None
    n_used: int
    n_dropped: int
    total_weight: float  # The rows, with their weights and trials.
    threshold: float | None
    accuracy: float
    confusion: np.ndarray  # Actual by predicted, in the order of `classes`.
    log_loss: float
    brier: float
    auc: float
    average_precision: float
    by_class: dict[Label, ClassFigures]  # With two classes, the event alone.
    notes: list[str]
    auc_conf: tuple[float, float] | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    precision: float | None = None
    calibration_slope: float | None = None
    calibration_intercept: float | None = None
    calibration: Calibration | None = None
    roc: Roc | None = None
    costs: tuple[float, float] | None = None  # Of a false positive and of a false negative.
    best_threshold: float | None = None
    best_cost: float | None = None  # Per row.
    calibration_conf: np.ndarray | None = None  # Lower and upper, for each observed share.
    ks: float = math.nan  # Kolmogorov and Smirnov's distance between the scores of the event and the others.
    weights: str | None = None  # The column that weights every figure and the totals in `confusion`.

    @property
    def weighting(self) -> str:
        """A clause that says so, if the rows are weighted."""
        return f", weighted by {self.weights}" if self.weights else ""

    def figures(self) -> list[tuple[str, str]]:
        """The main figures, each with its name, as text."""
        two = self.event is not None
        mean, cut = ("", f" at {self.threshold:g}") if two else (", mean over classes", "")
        rows = [
            (f"Accuracy{cut}", self.accuracy),
            (f"Sensitivity{cut}", self.sensitivity),
            (f"Specificity{cut}", self.specificity),
            (f"Precision{cut}", self.precision),
            (f"AUC{mean}", self.auc),
            (f"KS{mean}", self.ks),
            (f"Average precision{mean}", self.average_precision),
            ("Log loss", self.log_loss),
            ("Brier score", self.brier),
            ("Calibration slope", self.calibration_slope),
            ("Calibration intercept", self.calibration_intercept),
        ]
        shown = {name: _number(value) for name, value in rows if value is not None}
        if self.auc_conf is not None and not math.isnan(self.auc_conf[0]):
            shown["AUC"] += " (95% CI {} to {})".format(*map(_number, self.auc_conf))
        if self.costs is not None:
            name = "Best threshold for costs {:g} and {:g}".format(*self.costs)
            shown[name] = f"{self.best_threshold:.4g} (cost {self.best_cost:.4g} a row)"
        return list(shown.items())

    def to_dict(self) -> dict[str, Any]:
        """Plain values that are valid JSON. NaN becomes None."""
        plain = _plain(self)
        by_class = self.by_class.items() if self.event is None else ()
        return plain | {"by_class": {str(label): _plain(figures) for label, figures in by_class}}

    def __repr__(self) -> str:
        dropped = f", {self.n_dropped:,} left out" if self.n_dropped else ""
        event = "" if self.event is None else f' The event is "{self.event}".'
        figures = self.figures()
        width = max(len(name) for name, _ in figures)
        paragraphs = [
            f"Measured on {self.measured_on}: {self.n_used:,} rows{dropped}{self.weighting}.{event}",
            "\n".join(f"{name:<{width}}  {text}" for name, text in figures),
        ]
        if len(self.classes) <= CLASSES_SHOWN:
            counts = [[f"{x:,.2f}".removesuffix(".00") for x in row] for row in self.confusion]
            rows = [[str(label), *row] for label, row in zip(self.classes, counts, strict=True)]
            paragraphs.append(_aligned([["Actual \\ predicted", *map(str, self.classes)], *rows]))
        if self.event is None:
            rows = [
                [str(label), *map(_number, (f.sensitivity, f.precision, f.auc, f.calibration_slope))]
                for label, f in self.by_class.items()
            ]
            paragraphs.append(_aligned([["Class", "Sensitivity", "Precision", "AUC", "Calibration slope"], *rows]))
        return "\n\n".join(paragraphs + self.notes)


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:z.4f}"


def _aligned(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def _plain(value: Any) -> Any:
    if isinstance(value, Evaluation | ClassFigures):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return with_nulls(value._asdict() if isinstance(value, Roc | Calibration) else value)
