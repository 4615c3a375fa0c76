"""The report: one HTML page that needs no other file, no network and no script."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import TYPE_CHECKING

from logitkit import __version__
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.report import facts, formats
from logitkit.report.description import description
from logitkit.report.formats import Cell, TextTable
from logitkit.report.odds_ratios import odds_ratio_table
from logitkit.report.performance import confusion_table, figures_table, goodness_table, levels_table
from logitkit.report.summary import MOST_COEFFICIENTS, readable_table, term_rows
from logitkit.responses.response import MANY_CLASSES
from logitkit.runtime.errors import InputError, import_extra, in_flags
from logitkit.runtime.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.results.evaluation.result import Evaluation

MOST_AVERAGED = 60  # Coefficients, for the tables that take a pass over the rows for each.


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
        file.write(_page(_ForPlots(record, training), evaluation, by_level, in_flags if for_command else str).encode())


def _page(
    model: _ForPlots, evaluation: Evaluation | None, by_level: pd.DataFrame | None, reword: Callable[[str], str]
) -> str:
    import jinja2

    from logitkit.report import pictures
    from logitkit.report.pictures import least_ems

    record, training = model._record, model._training
    template = files("logitkit.report").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    n_ratios, few_classes = (
        len(record.design.names) * len(record.response.logits),
        len(record.classes.labels) <= pictures.MOST_CLASSES,
    )
    has_ratios, (effects, not_drawn) = 0 < n_ratios <= MOST_COEFFICIENTS, pictures.effects(model)
    at_hand = training if training and training.table and n_ratios <= MOST_AVERAGED and few_classes else None
    return environment.from_string(template).render(
        record=record,
        facts=facts,
        reword=reword,
        least_ems=least_ems,
        as_html=lambda table: replace(table, notes=list(map(reword, table.notes))).to_html(named_cells=True),
        described=at_hand and description(record, at_hand, None, None, 0)._table(),
        n_ratios=n_ratios,
        most_ratios=MOST_COEFFICIENTS,
        odds_ratios=has_ratios and odds_ratio_table(record, training)._table(),
        forest=has_ratios and pictures.forest_parts(model),
        ratio_curves=pictures.ratio_curves(model),
        differences=at_hand and _risk_differences(record, at_hand),
        evaluation=evaluation,
        judged=evaluation and [figures_table(evaluation), *[confusion_table(evaluation)] * few_classes],
        goodness=at_hand and "deviance" in record.family.supports and goodness_table(record, at_hand),
        curves=evaluation and pictures.judging_curves(evaluation),
        by_level=None if by_level is None else levels_table(by_level),
        effects=effects,
        not_drawn=not_drawn,
        caterpillars=pictures.caterpillars(model),
        missing=_missing(record),
        coefficients=readable_table(record, term_rows(record), MOST_COEFFICIENTS),
        version=__version__,
    )


def _on_training_rows(record: FitRecord, training: Training | None) -> Evaluation | None:
    from logitkit.results.evaluation.metrics import evaluate_table

    if training is None or training.table is None or len(record.classes.labels) > MANY_CLASSES:
        return None
    return evaluate_table(record, training.table) if "evaluation" in record.family.supports else None


def _risk_differences(record: FitRecord, training: Training) -> TextTable | None:
    from logitkit.report.margins import effect_table

    if record.classes.event is None or not record.design.terms:
        return None
    try:
        table = effect_table(record, [(record, training)], 0.95, "difference", None, None)
    except InputError:  # The fit has no errors or no risks, or a slope is infinite somewhere.
        return None
    points = (100 * table[["estimate", "lower", "upper"]]).map(lambda value: formats.number(value, 3))
    rows: list[list[Cell]] = [
        [record.labels.get(name, name), estimate, f"{lower} to {upper}".replace("-", "−") if lower.text else ""]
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
