"""An evaluation as tables."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from logitkit.report.formats import Cell, Figure, TextTable, count, fixed, p_value

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.fitting.problem import Training
    from logitkit.fitting.record import FitRecord
    from logitkit.results.evaluation.result import Evaluation

WHOLE_TOTALS = 10_000  # With more weight than this, a total's decimals are only clutter.
_CURVES = "roc", "calibration", "calibration_conf"  # Too long for a table of figures. JSON has them.
_BY_LEVEL = {
    "event_rate": "Event rate",
    "mean_predicted": "Predicted",
    "auc": "AUC",
    "ks": "KS",
    "brier": "Brier",
    "calibration_slope": "Calib. slope",
    "psi": "PSI",
    "best_threshold": "Threshold",
}
_GOODNESS = {
    "mcfadden": "McFadden's R²",
    "nagelkerke": "Nagelkerke's R²",
    "hosmer_lemeshow_p_value": "Hosmer and Lemeshow's p",
    "dispersion": "Dispersion",
}


def figures_table(evaluation: Evaluation) -> TextTable:
    title = f"Measured on {evaluation.measured_on}{evaluation.weighting}"
    return TextTable(("", ""), evaluation.figures(), title, evaluation.notes)


def levels_table(found: pd.DataFrame) -> TextTable:
    """The main figures of `evaluate` with `by`."""
    names = [name for name in _BY_LEVEL if name in found]
    rows: list[list[Cell]] = [
        [str(level), count(own["n_used"]), *(fixed(own[name], 3) for name in names)] for level, own in found.iterrows()
    ]
    notes = [f"PSI is against {found.index[0]}."]
    if n_dropped := found["n_dropped"].sum():
        notes.append(f"Rows left out for want of an outcome or a score: {n_dropped:,}.")
    return TextTable([str(found.index.name), "Rows", *map(_BY_LEVEL.__getitem__, names)], rows, notes=notes)


def exact_levels(found: pd.DataFrame) -> TextTable:
    rows: list[list[Cell]] = [[str(level), *(Figure("", x) for x in values)] for level, *values in found.itertuples()]
    return TextTable([str(found.index.name), *found.columns], rows)


def goodness_table(record: FitRecord, training: Training) -> TextTable:
    from logitkit.results.diagnostics import goodness_of_fit

    found = goodness_of_fit(record, training).dropna()
    rows: list[list[Cell]] = [
        [name, p_value(found[key]) if key.endswith("p_value") else fixed(found[key], 3)]
        for key, name in _GOODNESS.items()
        if key in found
    ]
    return TextTable(("", ""), rows, "Fit to the training rows")


def classes_table(evaluation: Evaluation) -> TextTable:
    """The figures of each class, for a model with more than two."""
    rows: list[list[Cell]] = []
    for label, own in evaluation.by_class.items():
        interval = "" if math.isnan(own.auc_conf[0]) else " to ".join(str(fixed(limit, 3)) for limit in own.auc_conf)
        others = (fixed(figure, 3) for figure in (own.sensitivity, own.precision, own.calibration_slope))
        rows.append([str(label), fixed(own.auc, 3), interval, *others])
    header = "Class", "AUC", "95% interval", "Sensitivity", "Precision", "Calibration slope"
    is_partial = any(not str(cell) for row in rows for cell in row[1:])
    notes = ["A figure is blank where the rows do not define it, as for a class that is never predicted."] * is_partial
    return TextTable(header, rows, "Each class against the rest", notes)


def confusion_table(evaluation: Evaluation, unit: str) -> TextTable:
    """`unit` is what it counts without weights, such as "Rows"."""
    labels, totals, notes = list(map(str, evaluation.classes)), evaluation.confusion, []
    if evaluation.weights:
        unit, notes = "Weighted totals", [f"Each is a sum of the weights in {evaluation.weights}, and not a count."]
        totals = totals.round() if evaluation.total_weight > WHOLE_TOTALS else totals
    if evaluation.event is None:
        header, names = ["", *labels], labels
        title = f"{unit} by actual class, down the side, and predicted class, across the top"
    else:
        header, names = ["", *(f"Predicted {label}" for label in labels)], [f"Actually {label}" for label in labels]
        title = f"{unit} at a threshold of {evaluation.threshold:g}"
    rows: list[list[Cell]] = [[name, *map(count, own)] for name, own in zip(names, totals, strict=True)]
    return TextTable(header, rows, title, notes)


def exact_figures(evaluation: Evaluation) -> TextTable:
    """For CSV: a row for each value of the JSON, under its path there, such as `auc_conf.0`."""
    return TextTable(("figure", "value"), list(_leaves(evaluation.to_dict(), ())))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Cell]]:
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in _CURVES or path == ("by_class",):
                yield from _leaves(inner, (*path, str(key)))
    else:
        yield (".".join(path), value if isinstance(value, str) else Figure("", math.nan if value is None else value))
