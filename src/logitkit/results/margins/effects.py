"""Average marginal effects: differences and ratios of the probabilities."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.formula.computing import Calculator
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.nodes import Apply, Input, Is, Missing, Node, Piecewise, inputs, is_logical, rewrite
from logitkit.formula.terms import CategoricalFactor, Factor, Term, as_categories
from logitkit.results.margins.delta_method import Averages, Margins, Quantity, estimated
from logitkit.results.margins.means import Mean, Population
from logitkit.runtime.errors import InputError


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
            label = factor.name if factor.nodes == (node,) else f"step {number} of {name} in {factor.name}"
            kind = CategoryVariable((False, True), False) if is_logical(node) else NumberVariable()
            steps.setdefault(node, Step(label, node, kind))
    return list(steps.values())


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
