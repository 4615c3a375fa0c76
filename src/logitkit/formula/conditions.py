"""The condition that selects a subset of the rows. It is written as inside I()."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import numpy as np

from logitkit.errors import InputError
from logitkit.formula.computing import Calculator, settle
from logitkit.formula.nodes import Apply, Node, inputs
from logitkit.formula.recipes import Recipe, read_recipe
from logitkit.formula.tokens import FormulaText
from logitkit.tables.table import Categories, Table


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

    return np.where((found := of(settle(root, levels))) == 0.5, np.nan, found)
