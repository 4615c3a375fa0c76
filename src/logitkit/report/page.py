"""The report: one HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from logitkit import __version__
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.report import facts, formats
from logitkit.report.description import description
from logitkit.report.formats import Cell, TextTable
from logitkit.report.odds_ratios import odds_ratio_table
from logitkit.report.performance import classes_table, confusion_table, figures_table, goodness_table, levels_table
from logitkit.report.proportional_odds import check_odds
from logitkit.report.summary import MOST_COEFFICIENTS, readable_table, term_rows
from logitkit.responses.response import MANY_CLASSES
from logitkit.results.display_names import DisplayNames, column_of
from logitkit.results.ratios import NOT_ESTIMABLE
from logitkit.runtime.errors import InputError, import_extra, in_flags
from logitkit.runtime.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd
    from jinja2 import Template

    from logitkit.results.evaluation.result import Evaluation

MOST_AVERAGED = 60  # Coefficients, for the risk differences, which take a pass over the rows for each.
_NO_ROWS = "This needs the training rows in memory, and they were not at hand when the page was written."

Section = TextTable | str  # A table, or the reason why there is none.


@dataclass
class _ForPlots:
    """What the plots ask of a model."""

    _record: FitRecord
    _training: Training | None


def require_extra() -> None:
    for module in "jinja2", "matplotlib":
        import_extra(module, "plot")


def write_report(
    record: FitRecord,
    training: Training | None,
    path: str | os.PathLike[str],
    evaluation: Evaluation | None = None,
    by_level: pd.DataFrame | None = None,
    for_command: bool = False,
) -> None:
    """Without an `evaluation`, the model is judged on its training rows, if they are at hand."""
    require_extra()
    with (
        atomic_write(path) as file,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):  # The page says it.
        evaluation = evaluation or _on_training_rows(record, training)
        file.write(_page(_ForPlots(record, training), evaluation, by_level, for_command).encode())


def _page(model: _ForPlots, evaluation: Evaluation | None, by_level: pd.DataFrame | None, for_command: bool) -> str:
    from logitkit.report import pictures, table_widths

    record, training = model._record, model._training
    in_memory = training if training and training.table else None
    odds_ratios, (effects, not_drawn) = _odds_ratios(record, training), pictures.effects(model)
    return _template(for_command).render(
        record=record,
        facts=facts,
        for_command=for_command,
        pictures=pictures,
        table_widths=table_widths,
        described=_described(record, in_memory),
        odds_ratios=odds_ratios,
        forest=isinstance(odds_ratios, TextTable) and pictures.forest_parts(model),
        ratio_curves=pictures.ratio_curves(model),
        odds_check=check_odds(record, training, for_command),
        differences=_risk_differences(record, in_memory),
        evaluation=evaluation,
        judged=evaluation and _judged(record, evaluation),
        goodness=evaluation and _goodness(record, in_memory),
        by_level=None if by_level is None else levels_table(by_level),
        effects=effects,
        not_drawn=not_drawn,
        caterpillars=pictures.caterpillars(model),
        missing=_missing(record),
        coefficients=readable_table(record, term_rows(record), MOST_COEFFICIENTS),
        version=__version__,
    )


@cache
def _template(for_command: bool) -> Template:
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(visible=formats.visible, figure=_figure, reword=in_flags if for_command else str)
    environment.tests["indented"] = lambda cell: isinstance(cell, formats.Indented)
    return environment.from_string(files("logitkit.report").joinpath("page.html").read_text("utf-8"))


def _figure(cell: Cell) -> str:
    """With true minus signs. The line break before a bracket is shown only where figures must wrap."""
    return re.sub(r"-(?=\d)", "−", formats.visible(formats.typeset(cell))).replace(" (", "\n(")


def _too_many(count: int, most: int, instead: str) -> str:
    return f"This is left out above {most} coefficients, and the model has {count:,}. {instead}"


def _n_effects(record: FitRecord) -> int:
    """A curve has many coefficients, but is described and averaged once."""
    return sum(1 if term.has_curve else len(term.names) for term in record.design.terms)


def _described(record: FitRecord, training: Training | None) -> Section:
    if training is None:
        return _NO_ROWS
    if (count := _n_effects(record)) > MOST_COEFFICIENTS:
        return _too_many(count, MOST_COEFFICIENTS, "describe (logitkit table describe) gives the table.")
    return description(record, training, None, None, 0)._table()


def _odds_ratios(record: FitRecord, training: Training | None) -> Section | None:
    if (count := len(record.design.names) * len(record.response.logits)) > MOST_COEFFICIENTS:
        return _too_many(count, MOST_COEFFICIENTS, "The summary as CSV has all their ratios.")
    return odds_ratio_table(record, training)._table() if count else None


def _goodness(record: FitRecord, training: Training | None) -> Section | None:
    from logitkit.report.pictures import MOST_CLASSES

    if training is None or "deviance" not in record.family.supports:
        return None
    if len(record.classes.labels) > MOST_CLASSES:  # It would hold every row's probability of every class.
        return f"R² is left out above {MOST_CLASSES} classes. goodness_of_fit (logitkit table goodness) gives it."
    return goodness_table(record, training)


def _judged(record: FitRecord, evaluation: Evaluation) -> dict[str, Any]:
    from logitkit.report.pictures import MOST_CLASSES, judging_curves

    confusion: Section = f"The table of actual by predicted classes is left out above {MOST_CLASSES} classes."
    if len(evaluation.classes) <= MOST_CLASSES:
        confusion = confusion_table(evaluation, "Trials" if record.options.trials else "Rows")
    return {
        "figures": figures_table(evaluation),
        "by_class": evaluation.event is None and classes_table(evaluation),
        "confusion": confusion,
        "curves": judging_curves(evaluation),
    }


def _on_training_rows(record: FitRecord, training: Training | None) -> Evaluation | None:
    from logitkit.results.evaluation.metrics import evaluate_table

    if training is None or training.table is None or len(record.classes.labels) > MANY_CLASSES:
        return None
    return evaluate_table(record, training.table) if "evaluation" in record.family.supports else None


def _risk_differences(record: FitRecord, training: Training | None) -> Section | None:
    """None for a model without one event whose risk a column could change."""
    from logitkit.report.margins import effect_table

    if record.classes.event is None or not record.design.terms or "margins" not in record.family.supports:
        return None
    if training is None:
        return _NO_ROWS
    if (count := _n_effects(record)) > MOST_AVERAGED:
        return _too_many(count, MOST_AVERAGED, "marginal_effects (logitkit table effects) gives the differences.")
    try:
        table = effect_table(record, [(record, training)], 0.95, "difference", None, None)
    except InputError as refusal:  # The fit has no errors, or a slope is infinite somewhere.
        return str(refusal)
    points = (100 * table[["estimate", "lower", "upper"]]).map(lambda value: formats.number(value, 3))
    names = DisplayNames(record)
    of_levels = {
        f"{factor.name}[T.{level}]": f"{names.of(column)} = {level}"
        for factor in record.design.factors
        if (column := column_of(factor))
        for level in record.design.levels.get(column, ())
    }
    rows: list[list[Cell]] = [
        [
            of_levels.get(name) or names.of(name),
            estimate.text or NOT_ESTIMABLE,
            f"{lower} to {upper}" * bool(lower.text),
        ]
        for name, estimate, lower, upper in points.itertuples()
    ]
    return TextTable(("", "Percentage points", "95% interval"), rows)


def _missing(record: FitRecord) -> TextTable:
    n_rows = record.n_used + record.n_dropped
    rows: list[list[Cell]] = [
        [name, formats.count(count), formats.percent(count / n_rows)]
        for name, count in sorted(record.missing.items(), key=lambda item: -item[1])
    ]
    return TextTable(("Column", "Missing", "Share of all rows"), rows)
