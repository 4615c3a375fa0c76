"""The odds ratio of each value of a column against one of them, through all its transforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import InputError, warn
from logitkit.fitting.record import FitRecord
from logitkit.formula.nodes import inputs
from logitkit.inference.estimates import LOG, check_level
from logitkit.matrices.parts import to_array
from logitkit.results.estimands import Estimands
from logitkit.results.typical import checked_values, typical_rows
from logitkit.tables.table import Label
from logitkit.wording import listed

POINTS = 101


def odds_ratio_curve(record: FitRecord, column: str, reference: Label, at: Any, level: float) -> pd.DataFrame:
    """By value or, with several logits, by class and value."""
    check_level(level)
    _refuse_absorbed(record, column)
    settings = dict(at) if isinstance(at, Mapping) else {column: at}
    record, given = replace(record, groups=(), options=replace(record.options, absorb=None)), settings.pop(column, None)
    held = {name: _one_value(record, name, value) for name, value in settings.items()}
    grid, table = typical_rows(record, column, held, POINTS if given is None else checked_values(record, column, given))
    against, base = typical_rows(record, column, held, [_one_value(record, column, reference)])
    design = replace(record.design, intercept=False, terms=record.design.terms_with(column))
    if far := design.count_far_outside(table).get(column, 0) + design.count_far_outside(base).get(column, 0):
        warn(f'{far:,} of the values of "{column}" are far outside the training range: extrapolations.')
    partners = inputs(*(node for factor in design.factors for node in factor.nodes))
    if loose := [f'"{name}"' for name in partners if name != column and name not in held]:
        warn(f'The odds ratio of "{column}" depends on {listed(loose)}, held at a typical value. Choose with at.')
    rows, origin = (to_array(design.encode(each).parts, each.n_rows) for each in (table, base))
    weights = np.zeros((len(grid), len(record.terms)))
    weights[:, record.design.positions(design.terms)] = rows - origin
    offsets = np.subtract(grid, against) if column == record.options.offset else 0.0
    found = Estimands(record).linear(np.kron(np.eye(len(record.family.logits)), weights), offsets, LOG)
    index = pd.Index(grid, name=column)
    if record.by_class:
        index = pd.MultiIndex.from_product([record.family.logits, index], names=["class", column])
    return pd.DataFrame(
        np.column_stack([found.estimate, *found.limits(level)]), index, ["odds_ratio", "lower", "upper"]
    )


def _refuse_absorbed(record: FitRecord, column: str) -> None:
    if column in (record.options.absorb or ()):
        raise InputError(
            f'"{column}" is absorbed, so its levels\' odds ratios have no errors. See absorbed_effects or margins.'
        )


def _one_value(record: FitRecord, name: str, given: Any) -> Label:
    if len(values := checked_values(record, name, given)) != 1:
        raise InputError(f'"{name}" takes one value here, and was given {len(values)}.')
    return values[0]
