"""Adjusted risks: the mean probability over the rows, with a column set to each level or value in turn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.table import Label
from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.formula.computing import Calculator
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.nodes import Apply, Input, Is, Missing, Node, Piecewise, inputs, is_logical, rewrite
from logitkit.formula.terms import CategoricalFactor, Factor, Term, plain
from logitkit.results.margins.estimating import Averages, Margins, Quantity, estimated
from logitkit.results.margins.means import Population
from logitkit.results.margins.populations import Sample
from logitkit.results.typical import checked_values, settable_levels
from logitkit.runtime.errors import InputError, InputTypeError

FEW_VALUES = 10  # A number with no more is shown at each. Others are shown at their quartiles, or each band's median.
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
    elif len(values := np.unique(numbers[shares > 0])) > FEW_VALUES:
        values = np.unique(quantiles([0.25, 0.5, 0.75], weights=shares))
    return list(map(plain, values.tolist()))


# A number that enters a model only through steps, such as I(age > 60), has no slope. Its steps have effects.


class Step(NamedTuple):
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


def reading(design: Design, step: Step) -> Design:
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
