"""From any input to the way of fitting that suits it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from logitkit.fitting.checking import checked
from logitkit.fitting.formula_fit import fit_table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.preparing import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.tables.reading import ReadOptions, open_table


def fit_data(
    text: str, data: Any, options: FitOptions, read_options: ReadOptions, memory_limit: str | int | None
) -> tuple[FitRecord, Training]:
    source = open_table(data, read_options)
    formula, options = checked(text, source.names, options)
    preparation = Preparation(formula, options)
    record, training = fit_table(formula, source.read(preparation.columns, preparation.kinds), options)
    return record, replace(training, index=source.index)
