"""Adjusted risks, and what is made of them: marginal effects and interactions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.cells.dates import iso_day
from logitkit.data.table import Label
from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import Calculator
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.nodes import Apply, Constant, Input, Is, Missing, Node, Piecewise, inputs, is_logical, rewrite
from logitkit.formula.syntax import quote
from logitkit.formula.terms import CategoricalFactor, Factor, Term, as_categories, plain
from logitkit.results.margins.delta_method import Averages, Margins, Quantity, estimated
from logitkit.results.margins.populations import Mean, Population, Sample
from logitkit.results.reference_grid import checked_values, settable_levels
from logitkit.runtime.errors import InputError, InputTypeError

# A number with no more is shown at each. Others are shown at their quartiles, or each band's median.
MOST_VALUES_SHOWN = 10
RATIO_OF_RATIOS = "ratio_of_risk_ratios"  # Its value is a logarithm.
SIGNS = np.array([1.0, -1.0, -1.0, 1.0])  # Of the risks with neither, only the second, only the first, and both.
MOST_SETTINGS = 100_000
MOST_ABSORBED = 1000  # Each of an absorbed column's levels takes a pass over the rows, and a solve for its error.


def margins(
    record: FitRecord, fits: Fits, column: str, at: Mapping[str, Any] | None, by: str | None, among: str | None
) -> Margins:
    """By the level of `by`, then by each column that `at` gives several values, and last by the column's value."""
    if not isinstance(at, Mapping | None):
        raise InputTypeError(f'at must map columns to values, as in {{"age": [40, 60]}}, not {at!r}.')
    settings = {name: checked_values(record, name, values) for name, values in (at or {}).items()}
    checked_values(record, column, [])
    values = settings.pop(column, [])
    varied = [name for name, own in settings.items() if len(own) > 1]

    def risks(averages: Averages) -> Iterator[Quantity]:
        if not values:  # Those of the first imputed table serve for all.
            values.extend(_usual_values(_all_chosen(averages.sample, among).having([column, *settings]), column))
        populations = list(averages.sample.populations(by, among))
        if (count := len(populations) * len(values) * math.prod(map(len, settings.values()))) > MOST_SETTINGS:
            raise InputError(f"at makes {count:,} combinations of values, and the limit is {MOST_SETTINGS:,}.")
        for (key, population), chosen in product(populations, product(*settings.values())):
            rows, held = population.having([column, *settings]), dict(zip(settings, chosen, strict=True))
            for name, value in held.items():
                rows = rows.with_value(name, value)
            for value, mean in zip(values, averages.at(rows, column, values, held), strict=True):
                yield Quantity((*key, *(held[name] for name in varied), value), mean.value, mean.gradient)

    observed = [] if by is None else [f"observed {by}" if by in (column, *varied) else by]
    return estimated(record, fits, "margins", risks, [*observed, *varied, column])


def _all_chosen(sample: Sample, among: str | None) -> Population:
    return next(sample.populations(None, among))[1]


def _usual_values(rows: Population, column: str) -> list[Label]:
    record, calculator = rows.record, Calculator(rows.table)
    if levels := settable_levels(record, column):
        if column in (record.options.absorb or ()) and len(levels) > MOST_ABSORBED:
            raise InputError(
                f'margins shows at most {MOST_ABSORBED:,} levels of an absorbed column, and "{column}" has '
                f"{len(levels):,}. Name some in at."
            )
        return list(levels)
    numbers, shares = calculator.numbers(column), rows.shares
    quantiles = partial(np.quantile, numbers, method="inverted_cdf")
    if cuts := [step.node for step in steps_of(record.design, column) if step.bands and inputs(step.node) == [column]]:
        band = calculator.values(cuts[0])
        values = np.array([quantiles(0.5, weights=shares * (band == own)) for own in np.unique(band[shares > 0])])
    elif len(values := np.unique(numbers[shares > 0])) > MOST_VALUES_SHOWN:
        values = np.unique(quantiles([0.25, 0.5, 0.75], weights=shares))
    return list(map(plain, values.tolist()))


def interaction(record: FitRecord, fits: Fits, a: str, b: str, among: str | None) -> Margins:
    """Of two columns of two levels, from their four adjusted risks (VanderWeele and Knol 2014)."""
    for name in a, b:
        checked_values(record, name, [])
    if a == b:
        raise InputError(f'interaction needs two different columns, and was given "{a}" twice.')
    return estimated(record, fits, "interaction", partial(_measures, a, b, among), [None])


def _measures(a: str, b: str, among: str | None, averages: Averages) -> Iterator[Quantity]:
    of_a, of_b = (_two_levels(averages.sample.rows, name) for name in (a, b))
    rows = _all_chosen(averages.sample, among).having([a, b])
    means = [mean for level in of_a for mean in averages.at(rows.with_value(a, level), b, of_b, [a])]
    risks, gradients = np.array([mean.value for mean in means]), np.array([mean.gradient for mean in means])
    difference, by_difference = SIGNS @ risks, np.tensordot(SIGNS, gradients, 1)
    yield Quantity(("difference_of_differences",), difference, by_difference)
    with np.errstate(divide="ignore", invalid="ignore"):  # A cell without events has a risk of 0, and no error.
        ratio, by_ratio = SIGNS @ np.log(risks), np.tensordot(SIGNS, gradients / risks[..., None], 1)
        reri = difference / risks[0]
        by_reri = (by_difference - reri[:, None] * gradients[0]) / risks[0][:, None]
    yield Quantity((RATIO_OF_RATIOS,), ratio, by_ratio)
    yield Quantity(("reri",), reri, by_reri)


def _two_levels(rows: Population, name: str) -> list[Label]:
    """The reference, and then the other."""
    variable = rows.record.inputs[name]
    if is_flag(rows, name):
        return [0, 1]
    if isinstance(variable, CategoryVariable) and len(variable.levels) == 2:
        return sorted(variable.levels, key=lambda level: level != variable.reference)
    held = f"has {len(variable.levels):,}" if isinstance(variable, CategoryVariable) else "holds other numbers"
    raise InputError(
        f'interaction needs columns of two levels, or of 0 and 1, and "{name}" {held}. '
        "For others, use margins with at, and its covariance."
    )


# Average marginal effects: differences and ratios of the probabilities.


def marginal_effects(
    record: FitRecord, fits: Fits, scale: str, by: str | None, among: str | None
) -> tuple[Margins, set[str]]:
    """By the level of `by`, and then by column or level; with the names of those that are changes and not slopes.

    The value of a ratio is its logarithm.
    """
    if scale not in ("difference", "ratio"):
        raise InputError(f'scale must be "difference" or "ratio", not {scale!r}.')
    changes = set[str]()

    def effects(averages: Averages) -> Iterator[Quantity]:
        for key, rows in averages.sample.populations(by, among):
            for own, name, variable in _varied(averages.sample.rows, rows, by):
                if isinstance(variable, NumberVariable):
                    yield Quantity((*key, name), *_slope(averages, own, name, scale == "ratio"))
                    continue
                for label, *change in _changes(averages, own, name, variable, scale == "ratio"):
                    changes.add(label)
                    yield Quantity((*key, label), *change)

    return estimated(record, fits, "marginal_effects", effects, [None] if by is None else [by, "term"]), changes


def is_flag(rows: Population, name: str) -> bool:
    """Whether the column holds the numbers 0 and 1, and no others."""
    variable = rows.record.inputs[name]
    if not (isinstance(variable, NumberVariable) and (variable.min, variable.max) == (0, 1)):
        return False
    numbers = Calculator(rows.table).numbers(name)[rows.outcome.weights() > 0]
    return not ((numbers > 0) & (numbers < 1)).any()


def _varied(every: Population, rows: Population, skipped: str | None) -> Iterator[tuple[Population, str, Variable]]:
    """Each column or step that has an effect, after the rows in which it can be varied."""
    record, done = rows.record, set()
    for name, variable in record.design.variables.items():
        if name == skipped:
            continue
        is_number = isinstance(variable, NumberVariable) and name != record.options.offset
        if not (steps := steps_of(record.design, name) if is_number else []):
            yield rows.having([name]), name, CategoryVariable((0, 1), 0) if is_flag(every, name) else variable
        for step in steps:
            if step.node not in done:
                done.add(step.node)
                yield _reading(rows.having(inputs(step.node)), step), step.name, step.variable


def _slope(averages: Averages, rows: Population, name: str, ratio: bool) -> tuple[np.ndarray, np.ndarray]:
    value, gradient, sizes = averages.slope(rows, name)
    if name in (rows.record.options.absorb or ()):  # Its effect jumps from one value to the next.
        value = value * np.nan
    if ratio:  # The slope of the mean probability's logarithm.
        p, by_p, _ = averages.observed(rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            value, gradient = value / p, (gradient - (value / p)[:, None] * by_p) / p[:, None]
    return value, _unless_held(averages, gradient, sizes > 0)


def _changes(
    averages: Averages, rows: Population, name: str, variable: CategoryVariable, ratio: bool
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each level's name, and the value and gradient of its change from the reference."""
    design = rows.record.design
    factors = [f for f in design.factors if isinstance(f, CategoricalFactor) and f.source == Input(name)]
    levels = design.settable_levels(name) if name in design.levels else variable.levels
    others = [level for level in levels if level != variable.reference]
    names = [f"{factors[0].name if factors else name}[T.{level}]" for level in others]
    if not factors and (name not in design.levels or name not in averages.sample.rows.record.design.variables):
        names = [name]  # A flag or a step has one coefficient, and is named as that is.
    means = averages.at(rows, name, [variable.reference, *others])
    means = map(_logarithm, means) if ratio else means
    first = next(means)
    for label, mean in zip(names, means, strict=True):
        with np.errstate(invalid="ignore"):  # Two risks of 0 have no ratio.
            value, gradient = mean.value - first.value, mean.gradient - first.gradient
        yield label, value, _unless_held(averages, gradient, mean.sizes != first.sizes)


def _unless_held(averages: Averages, gradient: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """An effect has no error if all the coefficients that it comes from are at their bounds."""
    return gradient * np.nan if averages.variances.on_bounds_alone(moved[None])[0] else gradient


def _logarithm(mean: Mean) -> Mean:
    with np.errstate(divide="ignore", invalid="ignore"):  # A level without events has a ratio of 0, and no error.
        return mean._replace(value=np.log(mean.value), gradient=mean.gradient / mean.value[:, None])


def _reading(rows: Population, step: Step) -> Population:
    """With the step as a column of the table, which the designs read."""
    record = rows.record
    values = Calculator(rows.table, record.design.levels).column(step.node, step.name)
    if step.bands:
        numbered = as_categories(values)
        values = replace(numbered, levels=tuple(step.bands[int(band)] for band in numbered.levels))
    groups = tuple(
        replace(group, random=tuple(each._replace(design=_design_reading(each.design, step)) for each in group.random))
        for group in record.groups
    )
    record = replace(record, design=_design_reading(record.design, step), groups=groups)
    return replace(rows, record=record, table=replace(rows.table, columns={**rows.table.columns, step.name: values}))


class Step(NamedTuple):
    """A number that enters a model only through steps, such as I(age > 60), has no slope. Its steps have effects."""

    name: str
    node: Node
    variable: Variable  # What it would be as a column of the table.
    bands: tuple[str, ...] = ()


def steps_of(design: Design, name: str) -> list[Step]:
    """None if the column also has a slope."""
    steps: dict[Node, Step] = {}
    for factor in design.factors:
        if isinstance(factor, CategoricalFactor):
            if name in inputs(factor.source):
                variable = CategoryVariable(factor.levels, factor.reference)
                steps[factor.source] = Step(factor.name, factor.source, variable, factor.bands)
            continue
        nodes = list(dict.fromkeys(node for root in factor.nodes for node in _outermost(root, name)))
        if Input(name) in nodes:
            return []
        for number, node in enumerate(nodes, start=1):
            label = factor.name
            if factor.nodes != (node,):
                label = _days_as_written(node) or f"step {number} of {name} in {factor.name}"
            kind = CategoryVariable((False, True), False) if is_logical(node) else NumberVariable()
            steps.setdefault(node, Step(label, node, kind))
    return list(steps.values())


def _days_as_written(node: Node) -> str | None:
    """For a call of days(), whose effect is that of one more day. None for any other node."""
    if not (isinstance(node, Apply) and node.operation == "days"):
        return None
    ends = (repr(iso_day(end.value)) if isinstance(end, Constant) else quote(inputs(end)[0]) for end in node.arguments)
    return f"days({', '.join(ends)})"


def _design_reading(design: Design, step: Step) -> Design:
    """The design with the step's value read from a column of the step's name, and not computed."""
    column: Node = Input(step.name)
    value = Is(step.name, True) if is_logical(step.node) else column

    def changed(factor: Factor) -> Factor:
        if isinstance(factor, CategoricalFactor):
            return replace(factor, source=column, bands=()) if factor.source == step.node else factor
        return replace(factor, nodes=tuple(rewrite(node, {step.node: value}.get) for node in factor.nodes))

    factors = {factor.name: changed(factor) for factor in design.factors}
    terms = tuple(
        Term(
            tuple(factors[factor.name] for factor in term.factors),
            tuple(tuple(replace(coded, factor=factors[coded.factor.name]) for coded in block) for block in term.blocks),
            term.start,
        )
        for term in design.terms
    )
    return Design(design.intercept, terms, {**design.variables, step.name: step.variable})


def _outermost(node: Node, name: str) -> Iterator[Node]:
    """The steps through which the column enters, or the column itself."""
    if name not in inputs(node) or isinstance(node, Missing):
        return
    if isinstance(node, Piecewise):
        yield from _outermost(node.argument, name)
    elif isinstance(node, Apply) and not is_logical(node) and node.operation not in ("floor", "days"):
        for argument in node.arguments:
            yield from _outermost(argument, name)
    else:
        yield node
