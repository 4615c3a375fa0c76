"""A model as a Python function of one dict, without the cost of making a table.

It takes only values that need no interpreting and call for no warning. For any other it gives None, and the row goes
the way of a table. So answers, warnings and errors are a table's. Nothing here changes once it is built.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from datetime import date
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.dates import day_number, plain_day
from logitkit.data.cells.missing import MissingCodes
from logitkit.deploy.linear_predictor import Category, Summand, summands
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import OPERATIONS
from logitkit.formula.design import NumberVariable
from logitkit.formula.nodes import LOGICAL, Apply, Constant, Input, Is, Missing, Node, Piecewise
from logitkit.responses.response import ARRAYS

Values = Mapping[str, Any]  # Floats and levels, with None for a missing value.
Function = Callable[[Values], Any]

ORDINARY = 1e300  # A larger logit could overflow.
_NUMBERS = (float, int, np.float64, np.int64)
_LABELS = (str, bool, *_NUMBERS)
_QUICK = {"+": float.__add__, "-": float.__sub__, "*": float.__mul__, ">": float.__gt__, "==": float.__eq__}


class _UnusualError(Exception):
    """The row needs the reader."""


class _Floats:
    """A link's `Operations` on one row."""

    def insert(self, values: list[float], position: int, constant: float) -> list[float]:
        return [*values[:position], constant, *values[position:]]

    def affine(self, values: list[float], factors: np.ndarray, shifts: np.ndarray) -> list[float]:
        return (values * factors + shifts).tolist()

    def product(self, left: list[float], right: list[float]) -> list[float]:
        return [a * b for a, b in zip(left, right, strict=True)]

    def sigmoid(self, values: list[float]) -> list[float]:
        return ARRAYS.sigmoid(np.array(values)).tolist()

    def softmax(self, values: list[float]) -> list[float]:
        largest = max(values)
        odds = [math.exp(value - largest) for value in values]
        total = sum(odds)
        return [own / total for own in odds]

    def running_min(self, values: list[float], length: int) -> list[float]:
        return list(accumulate(values, min))

    def spacing(self, high: list[float], low: list[float]) -> list[float]:
        return ARRAYS.spacing(np.array(high), np.array(low)).tolist()


_FLOATS = _Floats()


class OneRow:
    def __init__(self, record: FitRecord) -> None:
        self._record, self._usable = record, not record.n_groups and bool(record.design.terms)
        self._readers = [(name, self._reader(name)) for name in record.inputs] if self._usable else []
        self._summands = list(map(self._summand, summands(record))) if self._usable else []

    def probabilities(self, given: Values) -> list[float] | None:
        if not self._usable:
            return None
        try:
            row = {name: read(given[name]) for name, read in self._readers}
            totals = [0.0] * len(self._record.estimate.coef)
            with np.errstate(all="raise"):
                for summand in self._summands:
                    coefficients, product = summand(row)
                    for at, coefficient in enumerate(coefficients):
                        totals[at] += coefficient * product
        except (_UnusualError, KeyError, ArithmeticError):
            return None
        return self._record.link.probabilities(totals, _FLOATS) if sum(map(abs, totals)) < ORDINARY else None

    def _reader(self, name: str) -> Callable[[Any], Any]:
        variable, codes = self._record.inputs[name], MissingCodes(self._record.reading, name)
        plain: Callable[[Any], Any]
        if name in self._record.dates:
            plain = _no_value if codes.texts else _day_reader(*self._record.design.usual_range(name))
        elif isinstance(variable, NumberVariable):
            plain = _number_reader(*self._record.design.usual_range(name), codes)
        else:
            meaning = self._record.vocabularies[name].meaning
            sound = (level for level in variable.levels if str(level) not in codes and meaning(level) == level)
            plain = _level_reader({level: level for level in sound if spellings.tidy(str(level)) == str(level)})

        def read(value: Any) -> Any:
            if (found := plain(value)) is None and not (variable.missing and _is_gap(value)):
                raise _UnusualError
            return found

        return read

    def _summand(self, summand: Summand) -> Function:
        numbers, table = list(map(self._function, summand.numbers)), summand.coefficients.T.tolist()
        categories = [(category.size, self._position(category)) for category in summand.categories]

        def of(row: Values) -> tuple[list[float], float]:
            index, product = 0, 1.0
            for size, position in categories:
                index = index * size + position(row)
            for number in numbers:
                product *= number(row)
            return table[index], product

        return of

    def _position(self, category: Category) -> Function:
        positions: dict[Any, int] = {value: at for at, value in enumerate(category.values)}
        if category.if_missing is not None:
            positions[None] = category.if_missing
        value = self._function(category.source)
        return lambda row: positions[value(row)]

    def _function(self, node: Node) -> Function:
        match node:
            case Input(name):
                return lambda row: row[name]
            case Constant(value):
                return lambda _: value
            case Missing(name):
                return lambda row: float(row[name] is None)
            case Is(name, level):
                return lambda row: float(row[name] == level)
            case Piecewise():
                return _piecewise(node, self._function(node.argument))
        return _applying(node, list(map(self._function, node.arguments)))


def _applying(node: Apply, arguments: list[Function]) -> Function:
    if node.operation == "unless":
        argument, condition, instead = arguments
        return lambda row: instead(row) if condition(row) else argument(row)
    operation = _QUICK.get(node.operation) or _on_floats(OPERATIONS[node.operation])
    is_test = node.operation in LOGICAL

    def of(row: Values) -> float:
        values = [argument(row) for argument in arguments]
        if is_test and not math.isfinite(sum(values)):  # It would hide what is undefined.
            raise _UnusualError
        return float(reduce(operation, values) if values[1:] else operation(*values))

    return of


def _on_floats(operation: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own, so that the last digit is a table's."""
    return lambda first, *others: operation(np.float64(first), *others)


def _piecewise(node: Piecewise, argument: Function) -> Function:
    def of(row: Values) -> float:
        piece, total = bisect_right(node.breaks, x := argument(row)), 0.0
        for coefficient in reversed(node.coefficients[piece]):
            total = total * (x - node.origins[piece]) + coefficient
        return total

    return of


def _number_reader(low: float, high: float, codes: MissingCodes) -> Callable[[Any], float | None]:
    numbers, ranges = set(codes.numbers), codes.ranges

    def read(x: Any) -> float | None:
        if type(x) not in _NUMBERS or not (low <= x <= high and abs(x) < math.inf) or x in numbers:
            return None
        return None if ranges and any(each.low <= x <= each.high for each in ranges) else float(x)

    return read


def _level_reader(levels: Mapping[Any, Any]) -> Callable[[Any], Any]:
    return lambda value: levels.get(value) if type(value) in _LABELS else None


def _day_reader(low: float, high: float) -> Callable[[Any], float | None]:
    def read(value: Any) -> float | None:
        day = day_number(value) if type(value) is date else plain_day(value) if type(value) is str else None
        return float(day) if day is not None and low <= day <= high else None

    return read


def _no_value(_value: Any) -> None:
    return None


def _is_gap(value: Any) -> bool:
    return value is None or (type(value) is float and math.isnan(value))
