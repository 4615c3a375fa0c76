"""Expression trees and categories as SQL. Whatever is missing or undefined is NULL, and never an error."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from logitkit.data.table import Label
from logitkit.deploy.linear_predictor import Category, Lookup, by_number
from logitkit.deploy.sql import columns
from logitkit.deploy.sql.dialects import Dialect
from logitkit.fitting.record import FitRecord
from logitkit.formula.groups import GroupFactor
from logitkit.formula.nodes import COMPARISONS, Apply, Constant, Input, Is, Missing, Node, Piecewise, walk

CHAIN = 50  # Operands in a row. SQLite allows 127 arguments, and it and DuckDB a depth of 1,000.
EXP_RANGE = (-700, 709)  # Outside it PostgreSQL raises an error for underflow or overflow.
steps_in = re.compile(r"logitkit_step_\d+_\d+").findall


def chained(parts: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """The parts joined from left to right or, if there are many, in nested groups."""
    while len(parts) > 1:
        groups = (parts[start : start + CHAIN] for start in range(0, len(parts), CHAIN))
        parts = [join(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def infix(operator: str, parts: Sequence[str]) -> str:
    return chained(parts, lambda group: f"({f' {operator} '.join(group)})")


class SqlWriter:
    """Writes expressions, and names each value that is used twice in a stage after those that it reads."""

    def __init__(self, dialect: Dialect, record: FitRecord) -> None:
        self.dialect, self._record = dialect, record
        self.stages: list[dict[str, str]] = []  # Each maps names to expressions.
        self.columns_read: set[str] = set()
        self._names: dict[str, str] = {}
        self._stage_of: dict[str, int] = {}
        self._written: dict[int, tuple[Node, str]] = {}  # By identity. Holding the node keeps its id its own.
        roots = [node for factor in record.design.factors for node in factor.nodes]
        self._uses = Counter(id(a) for node in walk(*roots) if isinstance(node, Apply) for a in node.arguments)

    def named(self, sql: str) -> str:
        if sql in self._stage_of:
            return sql
        if sql not in self._names:
            stage = 1 + max((self._stage_of.get(step, -1) for step in steps_in(sql)), default=-1)
            if stage == len(self.stages):
                self.stages.append({})
            name = self._names[sql] = f"logitkit_step_{stage}_{len(self.stages[stage])}"
            self.stages[stage][name], self._stage_of[name] = sql, stage
        return self._names[sql]

    def value(self, node: Node) -> str:
        if isinstance(node, Input):
            self.columns_read.add(node.name)
            number = columns.number(self.dialect, self._record, node.name)
            return self.named(number) if self.dialect.name == "postgresql" else number  # Its cast is dear.
        if isinstance(node, Constant):
            return self.dialect.number(node.value)
        if id(node) not in self._written:
            sql = self._compute(node)
            self._written[id(node)] = node, self.named(sql) if self._uses[id(node)] > 1 else sql
        return self._written[id(node)][1]

    def position(self, category: Category) -> str:
        """Of each row's level."""
        source, values, _, if_unseen, if_missing = category
        position = self._match(source, values, if_unseen)
        if if_missing is None or not isinstance(source, Input):
            return position
        return self.named(f"CASE WHEN {self.value(Missing(source.name))} > 0 THEN {if_missing} ELSE {position} END")

    def look_up(self, lookup: Lookup) -> str:
        (group, values, if_new), number = lookup, self.dialect.number
        key, null = self._key(group), f"CAST(NULL AS {self.dialect.double})"
        *known, new = (null if math.isnan(value) else number(value) for value in (*values.tolist(), if_new))
        branches = " ".join(f"WHEN {at} THEN {value}" for at, value in zip(group.keys.tolist(), known, strict=True))
        return f"CASE {key} {branches} ELSE CASE WHEN {key} IS NOT NULL THEN {new} END END"

    def is_new(self, group: GroupFactor) -> str:
        if len(group.columns) == 1:
            return f"{self._key(group)} = {len(group.keys)}"
        return f"{self._key(group)} NOT IN ({', '.join(map(str, group.keys.tolist()))})"

    def presence(self, name: str) -> str:
        """0, or NULL where the column lacks a value that it needs."""
        levels = self._record.levels.get(name)
        value = self._match(Input(name), levels, 0) if levels else self.value(Input(name))
        allowed = f" OR {self.value(Missing(name))} > 0" if name in self._record.design.optional else ""
        return f"CASE WHEN {value} IS NOT NULL{allowed} THEN {self.dialect.number(0)} END"

    def product(self, values: Sequence[str], nodes: Sequence[Node], operator: str = "*") -> str:
        """Or a quotient, of values that come from these nodes."""
        if not self.dialect.range_errors or not any(map(_may_be_extreme, nodes)):
            return infix(operator, values)
        total = values[0]
        for value in values[1:]:
            a, b = self.named(total), self.named(value)
            total = self._in_range(
                f"{_log_size(a)} {'+' if operator == '*' else '-'} {_log_size(b)}", f"{a} {operator} {b}"
            )
        return total

    def exp(self, x: str) -> str:
        low, high = EXP_RANGE
        x = self.named(x)
        return f"CASE WHEN {x} < {low} THEN 0 WHEN {x} <= {high} THEN exp({x}) END"

    def _key(self, group: GroupFactor) -> str:
        key = "CAST(0 AS BIGINT)"
        for name, labels in zip(group.columns, group.labels, strict=True):
            key = f"({key} * {len(labels) + 1} + {self._match(Input(name), labels, len(labels))})"
        return self.named(key)

    def _lacks(self, name: str) -> str:
        return columns.lacks(self.dialect, self._record, name)

    def _match(self, source: Node, levels: Sequence[Label], unseen: int | None) -> str:
        if isinstance(source, Input):
            self.columns_read.add(source.name)
            return self.named(columns.position(self.dialect, self._record, source.name, levels, unseen))
        key = self.named(self.value(source))
        cases = ((self.dialect.number(number), position) for number, position in by_number(levels).items())
        rest = "NULL" if unseen is None else f"CASE WHEN {key} IS NOT NULL THEN {unseen} END"
        return self.named(columns.case(key, cases, rest))

    def _in_range(self, log_size: str, result: str) -> str:
        """0 where the result would underflow, and NULL where it would overflow. `log_size` is NULL for a zero."""
        low, high = EXP_RANGE
        log_size = self.named(log_size)
        return f"CASE WHEN {log_size} < {low} THEN 0 WHEN {log_size} > {high} THEN NULL ELSE {result} END"

    def _truth(self, test: str) -> str:
        return f"CAST(CAST({test} AS INTEGER) AS {self.dialect.double})"

    def _compute(self, node: Is | Missing | Apply | Piecewise) -> str:
        if isinstance(node, Missing):
            return self.named(self._truth(self._lacks(node.name)))
        if isinstance(node, Is):
            levels = tuple(dict.fromkeys([*self._record.levels[node.name], node.level]))
            position = self._match(Input(node.name), levels, -1)
            return self._truth(f"{position} = {levels.index(node.level)}")
        if isinstance(node, Piecewise):
            return self._piecewise(node)
        operation = node.operation
        # Naming what is nested keeps each expression shallow enough for SQLite's parser.
        values = [self.named(self.value(a)) if _is_deep(a) else self.value(a) for a in node.arguments]
        if operation == "+":
            return infix("+", values)
        if operation == "*":
            return self.product(values, node.arguments)
        if operation == "unless":
            return f"CASE WHEN {values[1]} > 0 THEN {values[2]} ELSE {values[0]} END"
        if operation in ("max", "min"):  # Engines differ on NULL in their own.
            x, limit = self.named(values[0]), values[1]
            return f"CASE WHEN {x} {'<' if operation == 'max' else '>'} {limit} THEN {limit} ELSE {x} END"
        if operation in ("-", "days"):
            return f"({values[0]} - {infix('+', values[1:])})"
        if operation == "/":
            divisor = f"NULLIF({self.product(values[1:], node.arguments[1:])}, 0)"
            return self.product([values[0], divisor], node.arguments, "/")
        if operation in COMPARISONS:
            return self._truth(f"{values[0]} {operation.replace('==', '=')} {values[1]}")
        if operation in ("and", "or"):  # As arithmetic, because SQL holds that NULL OR TRUE is true.
            truths = [self._truth(f"{value} != 0") for value in values]
            return self._truth(f"{infix('*' if operation == 'and' else '+', truths)} > 0")
        if operation == "not":
            return self._truth(f"{values[0]} = 0")
        if operation == "**":
            return self._power(values[0], values[1], node.arguments[1])
        return self._function(operation, values[0])

    def _power(self, base: str, exponent: str, written: Node) -> str:
        whole = isinstance(written, Constant) and written.value > 0 and written.value.is_integer()
        if whole and not self.dialect.range_errors:
            return f"power({base}, {exponent})"
        a, b = self.named(base), self.named(exponent)
        power = f"power({a}, {b})"
        if self.dialect.range_errors:
            power = self._in_range(f"{b} * {_log_size(a)}", power)
        defined = f"{a} > 0 OR ({a} = 0 AND {b} >= 0) OR ({a} < 0 AND {b} = floor({b}))"
        return power if whole else f"CASE WHEN {defined} THEN {power} END"

    def _function(self, name: str, x: str) -> str:
        if name == "abs":
            return f"abs({x})"
        if name == "exp":
            return self.exp(x)
        x = self.named(x)
        u = f"(1 + {x})"  # x / (u − 1) is Kahan's correction for its rounding.
        return {
            "finite": f"CASE WHEN abs({x}) < {self.dialect.number(math.inf)} THEN {x} END",
            "floor": self.dialect.floor.format(x),
            "log": log(x),
            "sqrt": f"sqrt(CASE WHEN {x} >= 0 THEN {x} END)",
            "log1p": f"CASE WHEN {u} = 1 THEN {x} ELSE {log(u)} * ({x} / NULLIF({u} - 1, 0)) END",
        }[name]

    def _piecewise(self, node: Piecewise) -> str:
        x, number, pieces = self.named(self.value(node.argument)), self.dialect.number, []
        for origin, coefficients in zip(node.origins, node.coefficients, strict=True):
            sql, *lower = map(number, reversed(coefficients))
            for coefficient in lower if any(coefficients) else ():
                sql = f"({sql} * ({x} - {number(origin)}) + {coefficient})"
            pieces.append(sql)
        below = (f"WHEN {x} < {number(end)} THEN {sql} " for end, sql in zip(node.breaks, pieces, strict=False))
        return f"CASE {''.join(below)}WHEN {x} IS NOT NULL THEN {pieces[-1]} END"


def log(value: str) -> str:
    """The test is inside, since not every engine leaves a branch alone that is not taken."""
    return f"ln(CASE WHEN {value} > 0 THEN {value} END)"


def _log_size(value: str) -> str:
    return f"ln(NULLIF(abs({value}), 0))"


def _may_be_extreme(node: Node) -> bool:
    return any(isinstance(part, Apply) and part.operation in ("exp", "**") for part in walk(node))


def _is_deep(node: Node) -> bool:
    return isinstance(node, Apply) and any(isinstance(part, Apply | Piecewise) for part in node.arguments)
