"""The target of a formula: its labels, counted table by table, and then each row's class."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Categories, Column, Label, Numbers, Ranking, Table
from logitkit.fitting.checks import check_support
from logitkit.fitting.family import Family, family_of, response_of
from logitkit.fitting.options import FitOptions
from logitkit.fitting.record import FitRecord
from logitkit.formula.parsing import Formula, as_written
from logitkit.formula.recipes import AsCategory
from logitkit.formula.summaries import LevelCounts
from logitkit.formula.terms import as_categories, offer
from logitkit.responses.response import Classes, Response, Stated
from logitkit.runtime.errors import InputError

MAX_NUMERIC_CLASSES = 20  # More distinct numbers than this are a measurement, unless C() says otherwise.

# The words by which one of two labels is plainly the event, or plainly not.
_YES = re.compile(r"cases?|positive|pos|present|event|true|(?:yes|ja|oui|s[ií]|sim)(?:[\W_].*)?")
_NO = re.compile(
    r"controls?|healthy|normal|negative|neg|absent|none|never|false|(?:no|not|non|nein|nee|nej|n[aã]o)(?:[\W_].*)?"
)
_YES_THEN_NO = {("y", "n"), ("t", "f"), ("+", "-"), ("1", "0")}  # Alone, each could be any code.
_CODE = re.compile(r"^\(?\d+[\s.):=_-]+(?=[^\W\d])")  # As in "1. Yes" or "(2) No".


class LabelCounts(NamedTuple):
    """The rows of each label, and their weight."""

    rows: LevelCounts
    weights: LevelCounts


def count_labels(formula: Formula, table: Table, weights: np.ndarray | None, options: FitOptions) -> LabelCounts:
    response = formula.response(table)
    if weights is None and isinstance(response, Numbers):  # Two comparisons are quicker than codes.
        counts = [int(np.count_nonzero(response.values == label)) for label in (0, 1)]
        if sum(counts) == table.n_rows:
            rows = LevelCounts(formula.target, {label: count for label, count in enumerate(counts) if count}, ())
            return LabelCounts(rows, rows)
    column = _labels(response, formula, table, response_of(options.family, 2))
    rows = LevelCounts.of(formula.target, column, None)
    return LabelCounts(rows, rows if weights is None else LevelCounts.of(formula.target, column, weights))


def choose_classes(formula: Formula, labels: LabelCounts, options: FitOptions) -> Classes:
    target, levels = labels.rows.name, labels.rows.levels()
    family = family_of(options, len(levels), bool(formula.random))
    kind = family.response
    _check_count(target, len(levels), kind)
    if not family.exists:
        takes_order = Family(response_of("ordinal", len(levels)), family.effects).exists
        advice = ', unless they are ordered: for that, give family="ordinal". Or model' if takes_order else ". Model"
        raise InputError(
            f'The target "{target}" has {len(levels):,} labels, and a model with {family.effects.chosen_by} takes two'
            f'{advice} one against the rest, as in "I({as_written(formula.outcome)} == {levels[-1]!r}) ~ ...".'
        )
    if len(levels) < 2:
        raise InputError(
            f'The target "{target}" has only one class, "{levels[0]}", in the rows used. A fit needs two or more.'
        )
    for level in levels:
        if level not in labels.weights.counts:
            raise InputError(
                f'Every row of class "{level}" has a weight of 0 in "{options.weights}". '
                "Each class needs some weight: correct the weights, or leave out those rows."
            )
    stated = Stated(labels.rows.ranking, next((own for own in labels.rows.declared if set(levels) <= set(own)), ()))
    levels = tuple(kind.arranged(levels, stated, options.order, target))
    baseline = _position("baseline", options.baseline, levels, target)
    check_support(family, options, formula)
    if (event := _position("event", options.event, levels, target)) is not None:
        if event == baseline:
            raise InputError(f'"{levels[event]}" cannot be both the event and the baseline. Give one of them.')
        baseline = 1 - event
    if baseline is None and "event" in kind.supports:
        baseline = _default_baseline(*levels)
        if stated.ranking is Ranking.LOST and baseline == _default_baseline(*reversed(levels)):
            raise InputError(
                f'The classes of "{target}" had an order, which the files or parts of the data do not keep. '
                f'Name the event, "{levels[0]}" or "{levels[1]}", in event (--event).'
            )
    return Classes(levels, baseline or 0, tuple(float(labels.weights.counts[level]) for level in levels))


def earlier_classes(earlier: FitRecord, formula: Formula, totals: Mapping[Any, float], options: FitOptions) -> Classes:
    """Those of the model that is the prior, with the totals of these rows. They need not have every class."""
    labels, baseline, target = earlier.classes.labels, earlier.classes.baseline, formula.target
    family = family_of(options, len(labels), bool(formula.random))
    if family != earlier.family:
        raise InputError(
            f"The model given as prior is {earlier.family.name}, and this one {family.name}. Give both the same family."
        )
    check_support(family, options, formula)
    if new := [label for label in totals if label not in labels]:
        raise InputError(
            f'The target "{target}" has the label "{new[0]}", which the model given as prior lacks.'
            f"{offer(new[0], labels)} A new class needs a fit to all the rows."
        )
    positions = [LevelFinder(labels).find(label) for label in options.order or ()]
    differs = {
        "baseline": _position("baseline", options.baseline, labels, target) not in (None, baseline),
        "event": _position("event", options.event, labels, target) == baseline,
        "order": options.order is not None and [at for at in positions if at is not None] != [*range(len(labels))],
    }
    for option in filter(differs.get, differs):
        raise InputError(f"{option} differs from that of the model given as prior, which is kept. Leave it out.")
    return Classes(labels, baseline, tuple(float(totals.get(label, 0)) for label in labels))


def _default_baseline(first: Label, last: Label) -> int:
    """The last of two labels is the event, unless their words say that it is the first."""
    one, other = (_CODE.sub("", str(label).casefold().strip()) for label in (first, last))
    if (one, other) in _YES_THEN_NO or other == f"non{one}":
        return 1
    leaning = [bool(_YES.fullmatch(word)) - bool(_NO.fullmatch(word)) for word in (one, other)]
    return int(leaning[0] > leaning[1])


def class_numbers(formula: Formula, table: Table, classes: Classes) -> np.ndarray:
    """Each row's y, as the engine takes it."""
    response, two = formula.response(table), len(classes.labels) == 2
    if two and isinstance(response, Numbers):  # Two comparisons are quicker than codes, and a stream asks in each pass.
        first, second = (response.values == label for label in classes.labels)
        if (first | second).all():
            return (first if classes.baseline else second).astype(float)
    column = as_categories(response)
    numbers = {label: i != classes.baseline if two else i for i, label in enumerate(classes.labels)}
    return np.array([numbers.get(level, 0) for level in column.levels], float).take(column.codes)


def _labels(column: Column, formula: Formula, table: Table, kind: type[Response]) -> Categories:
    if isinstance(column, Categories):
        _check_count(formula.target, int(np.count_nonzero(np.bincount(column.codes))), kind)
        return column
    return _numeric_labels(column, formula, table, kind)


def _numeric_labels(column: Numbers, formula: Formula, table: Table, kind: type[Response]) -> Categories:
    values, target, written = column.values, formula.target, as_written(formula.outcome)
    declared = isinstance(formula.outcome.expansion, AsCategory) or "measurements" in kind.supports
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        raise InputError(f'The target "{target}" is {values[row]} at {table.place(row)}. Correct that value.')
    labels = as_categories(column)
    present = [labels.levels[code] for code in np.flatnonzero(np.bincount(labels.codes))]
    fractions = len(present) > 2 and any(isinstance(level, float) for level in present)
    if not declared and (fractions or len(present) > MAX_NUMERIC_CLASSES):
        shares = fractions and 0 <= values.min() <= values.max() <= 1
        advice = (
            'For shares, give family="fractional"; or make the count of successes the target, and give trials'
            if shares
            else f'Choose a threshold, as in "I({written} > {np.median(values):g}) ~ ...", or give trials if '
            "it counts successes"
        )
        raise InputError(
            f'The target "{target}" is continuous, with {len(present):,} different values, and logistic regression '
            f'needs classes. {advice}. To use only their order, give family="ordinal". '
            f"If each value is a class, write C({written})."
        )
    _check_count(target, len(present), kind)
    return labels


def _check_count(target: str, count: int, kind: type[Response]) -> None:
    if count > kind.most_classes:
        raise InputError(
            f'The target "{target}" has {count:,} labels, and the limit is {kind.most_classes:,}. '
            "Check that it is the right column, or merge its rare labels."
        )


def _position(option: str, label: Label | None, levels: Sequence[Label], target: str) -> int | None:
    if label is None:
        return None
    position = LevelFinder(levels).find(label)
    if position is None:
        raise InputError(
            f'{option} is "{label}", but "{target}" has no such label in the rows used.{offer(label, levels)}'
        )
    return position
