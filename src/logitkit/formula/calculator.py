"""The values of expression trees on a table, and their exact derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from logitkit.data.cells.spellings import in_single
from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Categories, Column, Label, Numbers, Table
from logitkit.formula.nodes import (
    COMPARISONS,
    LOGICAL,
    Apply,
    Constant,
    Input,
    Is,
    Missing,
    Node,
    Piecewise,
    apply,
    inputs,
    is_logical,
    rewrite,
)
from logitkit.formula.terms import as_categories, plain
from logitkit.runtime.errors import InputError

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": lambda base, exponent: base**exponent,  # The operator knows that a square is a product.
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "finite": lambda x: x + 0 * x,
    "max": np.maximum,
    "min": np.minimum,
    "days": np.subtract,
}

# The derivative of each operation by each of its arguments.
PARTIALS: dict[str, tuple[Callable[..., Any], ...]] = {
    "+": (lambda a, b: 1.0, lambda a, b: 1.0),
    "-": (lambda a, b: 1.0, lambda a, b: -1.0),
    "*": (lambda a, b: b, lambda a, b: a),
    "/": (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "**": (lambda a, b: np.where(b == 0, 0.0, b * a ** (b - 1)), lambda a, b: np.where(a == 0, 0.0, a**b * np.log(a))),
    "log": (lambda a: 1 / a,),
    "log1p": (lambda a: 1 / (1 + a),),
    "exp": (np.exp,),
    "sqrt": (lambda a: 0.5 / np.sqrt(a),),
    "abs": (np.sign,),
    "finite": (lambda a: 1.0,),
    "max": (np.greater_equal, np.less),
    "min": (np.less_equal, np.greater),
    "days": (lambda a, b: 1.0, lambda a, b: -1.0),
}


def resolve_levels(node: Node, levels: Mapping[str, Sequence[Label]]) -> Node:
    """Make each use of a categorical column, those in `levels`, a test for one level; and make cuts exact."""

    def rule(part: Node) -> Node | None:
        match part:
            case Apply("==" | "!=" as test, (Input(name), Constant(value))) if name in levels:
                found = Is(name, plain(value))
                return found if test == "==" else apply("not", found)
            case Apply(test, (Input(name) as column, Constant(value) as cut)) if (
                test in COMPARISONS and name not in levels
            ):
                return apply(test, _snapped(column, value), cut)
            case Apply(test, (Constant(value) as cut, Input(name) as column)) if (
                test in COMPARISONS and name not in levels
            ):
                return apply(test, cut, _snapped(column, value))
            case Input(name) if name in levels:
                if all(isinstance(level, bool) for level in levels[name]):
                    return Is(name, True)
                raise InputError(
                    f'Column "{name}" holds categories, such as "{levels[name][0]}", and the formula or subset '
                    f"computes with it. Use it as a term of its own, or compare it with a level using ==."
                )
        return None

    return rewrite(node, rule)


def _snapped(column: Input, cut: float) -> Node:
    """A float32 column holds 5.7 as 5.6999998, which must count as lying on a cut at 5.7. The sum is exact."""
    single = in_single(cut)
    return column if single == cut else apply("+", column, apply("*", apply("==", column, single), cut - single))


class Calculator:
    """Evaluates trees on one table. Work on a subtree that several trees share is done once."""

    def __init__(self, table: Table, levels: Mapping[str, Sequence[Label]] | None = None) -> None:
        self.table = table
        self._levels = levels or {}  # Those seen in training, by column.
        # Keyed by identity, which is far quicker than a tree's hash. Holding the node stops its id being reused.
        self._values: dict[int, tuple[Node, np.ndarray]] = {}
        self._slopes: dict[tuple[int, str], np.ndarray | None] = {}
        self._pieces: dict[tuple[int, tuple[float, ...]], np.ndarray] = {}

    def numbers(self, name: str) -> np.ndarray:
        """A numeric column as it is, without a copy."""
        column = self.table.columns[name]
        if isinstance(column, Numbers):
            return column.values
        present = np.flatnonzero(column.codes >= 0)
        if len(present):
            label = column.levels[column.codes[present[0]]]
            raise InputError(
                f'Column "{name}" held numbers when the model was fitted, and now holds categories: '
                f'{self.table.place(int(present[0]))} has "{label}". Convert it to numbers.'
            )
        return np.full(self.table.n_rows, np.nan)

    def values(self, node: Node) -> np.ndarray:
        """The node's value in each row."""
        if isinstance(node, Input):
            return self.numbers(node.name)
        with np.errstate(all="ignore"):
            values = self._value(node)
        return values if values.ndim else np.full(self.table.n_rows, values)

    def finite(self, node: Node, term: str, valid: np.ndarray | None = None) -> np.ndarray:
        """Its values, which must be finite in the `valid` rows."""
        self.require_finite(values := self.values(node), term, [node], valid)
        return values

    def column(self, node: Node, term: str, valid: np.ndarray | None = None) -> Column:
        """The node as a table column, missing in rows that are not `valid`. A test gives False and True."""
        if isinstance(node, Input):
            return self.table.columns[node.name]
        values = self.finite(node, term, valid)
        if is_logical(node):
            codes = (values == 1).astype(np.int8)
            return Categories(codes if valid is None else np.where(valid, codes, -1), (False, True))
        return Numbers(values if valid is None else np.where(valid, values, np.nan))

    def require_finite(
        self, values: np.ndarray, term: str, sources: Sequence[Node], valid: np.ndarray | None = None
    ) -> None:
        finite = np.isfinite(values)
        if finite.all() or not (bad := ~finite if valid is None else ~finite & valid).any():
            return
        row = int(bad.argmax())
        causes = " and ".join(
            f"{name} is {column.values[row]:g}"
            for name in inputs(*sources)
            if name != term and isinstance(column := self.table.columns[name], Numbers)
        )
        raise InputError(
            f"{term} is {'undefined' if np.isnan(values[row]) else 'infinite'} at {self.table.place(row)}"
            + (f", where {causes}. Change the term or " if causes else ". Correct the value or ")
            + "leave such rows out."
        )

    def slope(self, node: Node, name: str) -> np.ndarray | None:
        """d(node)/d(column), or None where that is zero throughout. A step counts as flat."""
        self._value(node)
        if (id(node), name) not in self._slopes:
            self._slopes[id(node), name] = self._differentiate(node, name)
        return self._slopes[id(node), name]

    def _value(self, node: Node) -> np.ndarray:
        if id(node) not in self._values:
            self._values[id(node)] = node, np.asarray(self._compute(node), dtype=np.float64)
        return self._values[id(node)][1]

    def _compute(self, node: Node) -> Any:
        match node:
            case Input(name):
                return self.numbers(name)
            case Constant(value):
                return value
            case Is(name, level):
                return self._has_level(name, level)
            case Missing(name):
                return self.table.columns[name].missing()
            case Apply("unless", (argument, condition, instead)):
                return np.where(self._value(condition), self._value(instead), self._value(argument))
            case Piecewise():
                return self._horner(node, np.array(node.coefficients))
        function, values = OPERATIONS[node.operation], [self._value(part) for part in node.arguments]
        result = function(*values) if len(values) == 1 else reduce(function, values)
        if node.operation in LOGICAL:  # A test of something undefined is undefined, and not false.
            return np.where(reduce(np.logical_or, map(np.isnan, values)), np.nan, result)
        return result

    def _has_level(self, name: str, level: Label) -> np.ndarray:
        column = as_categories(self.table.columns[name])
        # Among all the levels, so that "07" is not taken for "7" where the data has both.
        levels = self._levels.get(name, column.levels)
        finder, wanted = LevelFinder(levels, exact=True), LevelFinder(levels).find(level)
        if wanted is None:
            finder, wanted = LevelFinder([level]), 0
        return np.array([*(finder.find(label) == wanted for label in column.levels), np.nan])[column.codes]

    def _horner(self, node: Piecewise, coefficients: np.ndarray) -> np.ndarray:
        x, key = self._value(node.argument), (id(node.argument), node.breaks)
        if key not in self._pieces:
            self._pieces[key] = np.searchsorted(node.breaks, x, side="right") if node.breaks else np.array(0)
        piece = self._pieces[key]
        offset = x - np.array(node.origins)[piece]
        total = np.zeros_like(offset)
        for power in coefficients.T[::-1]:
            total *= offset
            total += power[piece]
        return total

    def _differentiate(self, node: Node, name: str) -> np.ndarray | None:
        if isinstance(node, Piecewise):
            if (inner := self.slope(node.argument, name)) is None:
                return None
            coefficients = np.array(node.coefficients)
            return inner * self._horner(node, coefficients[:, 1:] * np.arange(1, coefficients.shape[1]))
        if isinstance(node, Apply) and node.operation == "unless":
            inner = self.slope(node.arguments[0], name)
            return None if inner is None else np.where(self._value(node.arguments[1]), 0.0, inner)
        if not isinstance(node, Apply) or node.operation not in PARTIALS:
            return np.array(1.0) if node == Input(name) else None
        partials = PARTIALS[node.operation]
        first, *others = node.arguments
        value, slope = self._value(first), self.slope(first, name)
        if not others:
            return None if slope is None else slope * partials[0](value)
        for other in others:
            pair = value, self._value(other)
            slopes = zip((slope, self.slope(other, name)), partials, strict=True)
            terms = [inner * partial(*pair) for inner, partial in slopes if inner is not None]
            value, slope = OPERATIONS[node.operation](*pair), reduce(np.add, terms) if terms else None
        return slope
