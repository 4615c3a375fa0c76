"""A paper's first table: the model's columns, by outcome."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Label, Table
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import Calculator
from logitkit.formula.nodes import Apply
from logitkit.formula.summaries import Moments, Quantiles
from logitkit.formula.terms import MISSING_LEVEL, as_categories
from logitkit.report import facts, formats
from logitkit.report.paper import Line, PaperLayout, PaperTable
from logitkit.results.display_names import DisplayNames
from logitkit.results.training_rows import observations, unchanged_rows

MOST_OUTCOMES = 10  # With more there is only the column for all rows.
STATISTICS = ("n", "percent", "mean", "sd", "median", "q1", "q3")


class _Outcome(NamedTuple):
    """One of the table's columns."""

    label: Label
    weights: np.ndarray  # Of each row in it.
    counts: np.ndarray  # The same without sampling weights.


class _Row(NamedTuple):
    name: str
    values: list[dict[str, float]]  # For each outcome.
    lines: list[Line]


def description(
    record: FitRecord, training: Training, labels: Mapping[str, Any] | None, digits: int | None, n_imputed: int
) -> PaperTable:
    formats.check_digits(digits)
    (table, outcome), names = unchanged_rows(record, training, "describe"), DisplayNames(record, labels)
    sampling, weights = record.options.weight_kind == "sampling", outcome.weights()
    counts = observations(outcome, sampling)
    outcomes = [_Outcome(label, share * weights, share * counts) for label, share in _shares(record, outcome.y)]
    rows = [_counted("rows", "Observations", None, np.ones(table.n_rows, bool), outcomes, weights.sum())]
    for name in record.design.variables:
        if name not in record.dates:
            rows += _of_column(record, table, name, names, outcomes, digits)
        if name in record.design.optional:
            gaps = table.columns[name].missing()
            rows.append(_counted(f"{name}[{MISSING_LEVEL}]", names.of(name), MISSING_LEVEL, gaps, outcomes))
    for factor in record.design.factors:
        if isinstance(node := factor.nodes[0], Apply) and node.operation == "days":
            days = Calculator(table).values(node)
            rows.append(_measured(factor.name, names.of(factor.name), days, outcomes, digits))
    columns = pd.MultiIndex.from_product([[each.label for each in outcomes], STATISTICS], names=[record.target, None])
    numbers = [[own.get(name, np.nan) for own in row.values for name in STATISTICS] for row in rows]
    notes = [f"Rows: {dict(facts.setting(record))['Rows']}. Levels show their count and percentage."]
    notes += [f"Counts are unweighted. All else is weighted by {record.options.weights}."] * sampling
    notes += [f"These are from the first of {n_imputed} imputed tables."] * bool(n_imputed)
    layout = PaperLayout(
        pd.DataFrame(numbers, pd.Index([row.name for row in rows], name="term"), columns),
        [row.lines for row in rows],
        ["", "All", *(names.of_level(record.target, each.label) for each in outcomes[1:])],
        f"The rows used, by {names.of(record.target)}",
        notes,
        labelled=bool(names),
    )
    return PaperTable.of(layout)


def _shares(record: FitRecord, y: np.ndarray) -> Iterator[tuple[Label, np.ndarray]]:
    classes = record.classes
    yield "all", np.ones(len(y))
    if record.options.trials:
        yield from (("failures", 1 - y), ("successes", y))
    elif record.options.has_labels and len(classes.labels) <= MOST_OUTCOMES:
        for at, label in enumerate(classes.labels):
            yield label, 1.0 * (y == (at if classes.event is None else at != classes.baseline))


def _of_column(
    record: FitRecord, table: Table, name: str, names: DisplayNames, outcomes: list[_Outcome], digits: int | None
) -> Iterator[_Row]:
    if name in record.design.levels:
        column = as_categories(table.columns[name])
        finder = LevelFinder(column.levels)
        for level in record.design.levels[name]:
            members = column.codes == finder.find(level)
            yield _counted(f"{name}[{level}]", names.of(name), names.of_level(name, level), members, outcomes)
    elif (np.isin(values := Calculator(table).numbers(name), (0, 1)) | np.isnan(values)).all():
        yield _counted(name, names.of(name), None, values == 1, outcomes)
    else:
        yield _measured(name, names.of(name), values, outcomes, digits)


def _counted(
    name: str,
    heading: str,
    level: str | None,
    members: np.ndarray,
    outcomes: list[_Outcome],
    out_of: float | None = None,
) -> _Row:
    values = [
        {"n": np.round(counts @ members, 9), "percent": 100 * (weights @ members) / (out_of or weights.sum() or np.nan)}
        for _, weights, counts in outcomes
    ]
    cells = tuple(f"{formats.count(own['n'])} ({own['percent']:.1f}%)" for own in values)
    return _Row(name, values, [Line(heading, level, cells)])


def _measured(name: str, heading: str, numbers: np.ndarray, outcomes: list[_Outcome], digits: int | None) -> _Row:
    values = []
    for _, weights, counts in outcomes:
        if not (kept := (weights > 0) & ~np.isnan(numbers)).any():
            values.append(dict.fromkeys(STATISTICS, np.nan) | {"n": 0})
            continue
        x, n = numbers[kept], counts[kept].sum()
        moments = Moments.of(x, own := weights[kept] * (n / weights[kept].sum()))
        sd = np.sqrt(moments.squares / (n - 1)) if n > 1 else np.nan
        quartiles = Quantiles.of(x, own, np.array([0.5, 0.25, 0.75])).values
        values.append(dict(zip(STATISTICS, (n, np.nan, moments.mean, sd, *quartiles), strict=True)))
    # Enough for the deviation's first two digits, and at least one unless it is in the hundreds.
    size = int(np.floor(np.log10(values[0]["sd"]))) if values[0]["sd"] > 0 else 0
    decimals = digits if digits is not None else 0 if size > 1 else max(1 - size, 1)

    def cells(form: str) -> tuple[str, ...]:
        return tuple(
            form.format(**{key: formats.fixed(value, decimals) for key, value in own.items()}) for own in values
        )

    lines = {"Mean (SD)": "{mean} ({sd})", "Median (quartiles)": "{median} ({q1} to {q3})"}
    return _Row(name, values, [Line(heading, level, cells(form)) for level, form in lines.items()])
