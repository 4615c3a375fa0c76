"""Conditions on rows, written as inside I(), and what a number in them means beside a file's value labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from logitkit.data.cells.cells import as_label
from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.files.statistical import ValueLabels, check_amounts, codes_of, level_names, other_code_labelled
from logitkit.data.source import TableSource
from logitkit.data.table import Categories, Numbers, Table
from logitkit.formula.calculator import Calculator, resolve_levels
from logitkit.formula.nodes import Apply, Constant, Input, Is, Node, apply, inputs, rewrite, walk
from logitkit.formula.parsing import Formula
from logitkit.formula.recipes import Recipe, read_recipe
from logitkit.formula.syntax import FormulaText
from logitkit.runtime.errors import InputError, listed


def parse_condition(text: str, names: Iterable[str], option: str = "subset") -> Recipe:
    try:
        source = FormulaText(text, dict.fromkeys(names))
        recipe = read_recipe(tokens, source) if (tokens := source.tokens()) else None
    except InputError as error:
        raise InputError(f"In {option}: {error}".replace("Cannot read the formula", "Cannot read it", 1)) from None
    if recipe is None or recipe.expansion is not None or recipe.learns:
        raise InputError(f'{option} must be a condition on each row, such as "age >= 20", not {text!r}.')
    return recipe


def truth(condition: Recipe, table: Table) -> np.ndarray:
    """1, 0, or NaN where a missing value leaves it open. As in R, "true or missing" is true."""
    (root,) = condition.arguments
    levels = {name: c.levels for name in inputs(root) if isinstance(c := table.columns[name], Categories)}
    calculator = Calculator(table)

    def of(node: Node) -> np.ndarray:  # With ½ for open, "and" is the least and "or" the greatest (Kleene).
        if isinstance(node, Apply) and node.operation == "not":
            return 1 - of(node.arguments[0])
        if isinstance(node, Apply) and node.operation in ("and", "or"):
            return reduce(np.minimum if node.operation == "and" else np.maximum, map(of, node.arguments))
        values = calculator.values(node)
        return np.where(np.isnan(values), 0.5, values != 0)

    return np.where((found := of(resolve_levels(root, levels))) == 0.5, np.nan, found)


# Formulas and conditions on the labelled columns of a statistical file. A number in them is always a code.


def on_codes(condition: Recipe, labels: Mapping[str, ValueLabels]) -> Recipe:
    """The condition with its own copy of each labelled column, so that no formula changes what it means."""

    def coded(node: Node) -> Node | None:
        if isinstance(node, Input) and node.name in labels:
            return Input(codes_of(node.name))
        if isinstance(node, Is) and node.name in labels:
            return apply("==", Input(codes_of(node.name)), _code(node, labels[node.name]))
        return None

    return replace(condition, arguments=tuple(rewrite(node, coded) for node in condition.arguments))


def check_codes(formula: Formula, table: Table, source: TableSource) -> None:
    """Refuse arithmetic on a code that is no amount, and a number that could be taken for another code's label."""
    stored = {name: own for own in source.value_labels for name in (own, codes_of(own))}
    for name, number in dict.fromkeys(_uses(formula)):
        if (own := stored.get(name)) is None:
            continue
        labels, column = source.value_labels[own], table.columns[name]
        if isinstance(column, Numbers):
            if number is None and own not in source.conventions.options.amounts:
                check_amounts(own, set(np.unique(column.values[~column.missing()]).tolist()), labels)
        elif number is not None and (other := other_code_labelled(number, labels)) is not None:
            raise InputError(
                f'The formula compares "{name}" with {as_label(number)}, which could be a code or the label of code '
                f'{as_label(other)}. Give the label in quotes, as in {name} == "{labels[other]}".'
            )


def _code(test: Is, labels: ValueLabels) -> float:
    names = level_names(sorted(labels), labels)
    position = LevelFinder(list(names.values())).find(test.level)
    if position is None:
        shown = listed([f'"{name}"' for name in names.values()])
        raise InputError(f'In the condition: "{test.name}" has no label "{test.level}". Its labels are {shown}.')
    return list(names)[position]


def _uses(formula: Formula) -> Iterator[tuple[str, float | None]]:
    """Each column in an expression, with the number that it is tested to equal, or None if it is computed with."""
    roots, amounts = formula.roots, formula.amounts
    yield from ((root.name, None) for root in roots if isinstance(root, Input) and root.name in amounts)
    for node in walk(*roots):
        match node:
            case Apply("==" | "!=", (Input(name), Constant(number)) | (Constant(number), Input(name))):
                yield name, number
            case Apply(_, arguments):
                yield from ((argument.name, None) for argument in arguments if isinstance(argument, Input))
