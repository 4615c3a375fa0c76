"""What follows the linear predictor, in SQL. A row's vector of numbers is a list of expressions."""

from __future__ import annotations

import numpy as np

from logitkit.export.sql_expressions import SqlWriter, chained, infix, log, steps_in

CERTAIN = 650  # Past this a sigmoid is taken as 0 or 1, so that no product with it underflows in PostgreSQL.

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_FUNCTIONS = {"absolute": "abs", "exp": "exp", "sign": "sign", "sqrt": "sqrt"}


class SqlOperations:
    """A link's `Operations`."""

    def __init__(self, writer: SqlWriter) -> None:
        self._writer, self._number = writer, writer.dialect.number

    def insert(self, values: list[str], position: int, constant: float) -> list[str]:
        return [*values[:position], self._number(constant), *values[position:]]

    def affine(self, values: list[str], factors: np.ndarray, shifts: np.ndarray) -> list[str]:
        terms = zip(values * (len(factors) // len(values)), factors, shifts, strict=True)
        return [f"({value} * {self._number(factor)} + {self._number(shift)})" for value, factor, shift in terms]

    def product(self, left: list[str], right: list[str]) -> list[str]:
        return [f"{a} * {b}" for a, b in zip(left, right, strict=True)]

    def sigmoid(self, values: list[str]) -> list[str]:
        return [
            f"CASE WHEN {x} < -{CERTAIN} THEN 0 WHEN {x} > {CERTAIN} THEN 1 ELSE 1 / (1 + exp(-{x})) END"
            for x in values
        ]

    def softmax(self, values: list[str]) -> list[str]:
        """Shifted by the largest, so that nothing overflows."""
        writer = self._writer
        largest = writer.named(chained(values, lambda group: f"{writer.dialect.greatest}({', '.join(group)})"))
        powers = [writer.named(writer.exp(f"{logit} - {largest}")) for logit in values]
        total = writer.named(infix("+", powers))
        return [f"{power} / {total}" for power in powers]


class SqlRecorder:
    """A `Recorder`. Its sums are long, so they are computed only in the rows where `only_if` holds."""

    def __init__(self, writer: SqlWriter, only_if: str) -> None:
        self._writer, self._only_if = writer, only_if
        self._functions = _FUNCTIONS | {"maximum": writer.dialect.greatest, "minimum": writer.dialect.least}

    def constant(self, values: np.ndarray) -> list[str]:
        return list(map(self._writer.dialect.number, values.ravel().tolist()))

    def apply(self, function: str, *operands: list[str]) -> list[str]:
        length = max(map(len, operands))
        repeated = [values if len(values) == length else [self._named(values[0])] * length for values in operands]
        return [self._call(function, arguments) for arguments in zip(*repeated, strict=True)]

    def total(self, values: list[str]) -> list[str]:
        return [self._writer.named(f"CASE WHEN {self._only_if} THEN {infix('+', values)} END")]

    def _call(self, function: str, arguments: tuple[str, ...]) -> str:
        if function in _OPERATORS:
            return infix(_OPERATORS[function], arguments)
        if function == "log":
            return log(self._named(arguments[0]))
        return f"{self._functions[function]}({', '.join(arguments)})"

    def _named(self, sql: str) -> str:
        """A constant is as short as a name."""
        return self._writer.named(sql) if steps_in(sql) else sql
