"""Limits along a model's curves: of the odds ratio over a column, and of predicted probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.data.reading import TableSource
from logitkit.data.table import Label, Table
from logitkit.deploy import scoring
from logitkit.deploy.group_effects import for_typical_group, new_groups
from logitkit.deploy.predictions import new_rows
from logitkit.fitting.family import require, require_few_classes
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.formula.nodes import inputs
from logitkit.inference.estimates import LOG, check_level
from logitkit.matrices.parts import to_array
from logitkit.results.degrees import require_covariance
from logitkit.results.estimands import Estimands
from logitkit.results.reference_grid import checked_values, typical_rows
from logitkit.runtime.errors import InputError, counted, listed, warn

CURVE_POINTS = 101


def odds_ratio_curve(record: FitRecord, column: str, reference: Label, at: Any, level: float) -> pd.DataFrame:
    """By value or, with several logits, by class and value."""
    check_level(level)
    _refuse_absorbed(record, column)
    settings = dict(at) if isinstance(at, Mapping) else {column: at}
    record, given = replace(record, groups=(), options=replace(record.options, absorb=None)), settings.pop(column, None)
    held = {name: _one_value(record, name, value) for name, value in settings.items()}
    grid, table = typical_rows(
        record, column, held, CURVE_POINTS if given is None else checked_values(record, column, given)
    )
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
    found = Estimands(record).linear(np.kron(np.eye(len(record.response.logits)), weights), offsets, LOG)
    index = pd.Index(grid, name=column)
    if record.by_class:
        index = pd.MultiIndex.from_product([record.response.logits, index], names=["class", column])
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


def probability_intervals(record: FitRecord, source: TableSource, level: float, unseen: Unseen) -> pd.DataFrame:
    """For the event or, with three or more classes, under each class's label."""
    require(record.family, "proba_interval")
    table = new_rows(record, source)
    new = new_groups(record, table)
    random = [to_array(group.encode(table, unseen).parts, table.n_rows) for group in record.groups if record.averages]
    limits = probability_limits(record, table, level, unseen, random)
    if record.groups and (known := ~np.all(list(new.values()), axis=0)).any():
        limits[known] = np.nan
        warn(
            f"In {counted(int(known.sum()), 'row')} the limits are NaN, because the group is known or missing. "
            "They leave out the error of a group's own effect, and so hold for a new group. A new label gives those."
        )
    if record.classes.event is not None:
        return pd.DataFrame(limits[:, 1 - record.classes.baseline], source.index, ["lower", "upper"])
    columns = pd.MultiIndex.from_product([record.classes.labels, ["lower", "upper"]])
    return pd.DataFrame(limits.reshape(len(limits), len(columns)), source.index, columns)


def probability_limits(
    record: FitRecord, table: Table, level: float, unseen: Unseen = "error", random: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Rows by classes by lower and upper, for the classes reported. NaN where a row is incomplete or not estimable.

    With the `random` columns of each factor they are for a new group, and otherwise for a typical one.
    """
    require_few_classes(record.classes, "proba_interval")
    require_covariance(record)
    check_level(level)
    logits = scoring.logits(for_typical_group(record), table, unseen)
    if not table.n_rows:
        return np.empty((0, len(record.classes.labels), 2))
    with np.errstate(all="ignore"):  # Rows that miss an input may hold anything.
        return Estimands(record).of_rows(record.design.encode(table, unseen).parts, logits, random).limits(level).T
