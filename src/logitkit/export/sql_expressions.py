"""Expression trees and categories as SQL. Whatever is missing or undefined is NULL, and never an error."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence

from logitkit.export.dialects import Dialect, identifier
from logitkit.export.summands import sentinels
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable
from logitkit.formula.levels import LevelFinder
from logitkit.formula.nodes import COMPARISONS, Apply, Constant, Input, Is, Node, Piecewise, walk
from logitkit.formula.terms import CategoricalFactor
from logitkit.tables.table import Label

ROW = "t"  # The table's alias. SQLite would take a bare name that it does not know for a string.
CHAIN = 50  # Operands in a row. SQLite allows 127 arguments, and it and DuckDB a depth of 1,000.
EXP_RANGE = (-700, 709)  # Outside it PostgreSQL raises an error for underflow or overflow.
_TRUTHS = ("true", "false", "1", "0", "1.0", "0.0")  # What a boolean column may be cast to.
_HELPER = re.compile(r'"logitkit step (\d+)\.\d+"')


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

    def __init__(self, dialect: Dialect, record: FitRecord, unseen_is_reference: bool) -> None:
        self.dialect, self._design, self._lenient = dialect, record.design, unseen_is_reference
        self._sentinels, self._na_values = sentinels(record), record.reading.na_values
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
            stage = 1 + max((self._stage_of.get(m[0], -1) for m in _HELPER.finditer(sql)), default=-1)
            if stage == len(self.stages):
                self.stages.append({})
            name = self._names[sql] = f'"logitkit step {stage}.{len(self.stages[stage])}"'
            self.stages[stage][name], self._stage_of[name] = sql, stage
        return self._names[sql]

    def column(self, name: str) -> str:
        """NULL too where it holds one of the fit's `na_values`."""
        self.columns_read.add(name)
        column, variable = f"{ROW}.{identifier(name)}", self._design.variables.get(name)
        if isinstance(variable, CategoryVariable) and not _are_exact_numbers(variable.levels):
            key, absent = f"CAST({column} AS TEXT)", list(map(self.dialect.text, self._na_values))
        else:
            key, absent = self.dialect.as_number(column), list(map(self.dialect.number, self._sentinels))
        return f"CASE WHEN {key} NOT IN ({', '.join(absent)}) THEN {column} END" if absent else column

    def value(self, node: Node) -> str:
        if isinstance(node, Input):
            return self.dialect.as_number(self.column(node.name))
        if isinstance(node, Constant):
            return self.dialect.number(node.value)
        if id(node) not in self._written:
            sql = self._compute(node)
            self._written[id(node)] = node, self.named(sql) if self._uses[id(node)] > 1 else sql
        return self._written[id(node)][1]

    def position(self, factor: CategoricalFactor) -> str:
        """Of each row's level among the factor's."""
        otherwise = str(factor.levels.index(factor.reference)) if self._lenient else None
        return self.named(self._match(factor.source, factor.levels, otherwise))

    def exp(self, x: str) -> str:
        low, high = EXP_RANGE
        x = self.named(x)
        return f"CASE WHEN {x} < {low} THEN 0 WHEN {x} <= {high} THEN exp({x}) END"

    def _match(self, source: Node, levels: Sequence[Label], otherwise: str | None) -> str:
        if not isinstance(source, Input) or _are_exact_numbers(levels):
            key = self.value(source) if isinstance(source, Input) else self.named(self.value(source))
            if isinstance(source, Input) and self.dialect.name == "sqlite":
                key = self.column(source.name)  # Its cast would turn any word into 0.
            cases = {self.dialect.number(float(level)): i for i, level in enumerate(levels)}
        else:
            key, finder = f"CAST({self.column(source.name)} AS TEXT)", LevelFinder(levels)
            spellings = [*map(str, levels), *_TRUTHS]
            if all(isinstance(level, bool) for level in levels):
                key, spellings = f"lower({key})", list(_TRUTHS)
            found = {spelling: finder.find(spelling) for spelling in spellings}
            cases = {self.dialect.text(s): position for s, position in found.items() if position is not None}
        branches = " ".join(f"WHEN {spelling} THEN {position}" for spelling, position in cases.items())
        rest = "" if otherwise is None else f" ELSE CASE WHEN {key} IS NOT NULL THEN {otherwise} END"
        return f"CASE {key} {branches}{rest} END"

    def _truth(self, test: str) -> str:
        return f"CAST(CAST({test} AS INTEGER) AS {self.dialect.double})"

    def _compute(self, node: Is | Apply | Piecewise) -> str:
        if isinstance(node, Is):
            variable = self._design.variables[node.name]
            assert isinstance(variable, CategoryVariable)
            levels = tuple(dict.fromkeys([*variable.levels, node.level]))
            position = self.named(self._match(Input(node.name), levels, "-1"))
            return self._truth(f"{position} = {levels.index(node.level)}")
        if isinstance(node, Piecewise):
            return self._piecewise(node)
        operation = node.operation
        # Naming what is nested keeps each expression shallow enough for SQLite's parser.
        values = [self.named(self.value(a)) if _is_deep(a) else self.value(a) for a in node.arguments]
        if operation in ("+", "*"):
            return infix(operation, values)
        if operation == "-":
            return f"({values[0]} - {infix('+', values[1:])})"
        if operation == "/":
            return f"({values[0]} / NULLIF({infix('*', values[1:])}, 0))"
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
        if isinstance(written, Constant) and written.value > 0 and written.value.is_integer():
            return f"power({base}, {exponent})"
        a, b = self.named(base), self.named(exponent)
        defined = f"{a} > 0 OR ({a} = 0 AND {b} >= 0) OR ({a} < 0 AND {b} = floor({b}))"
        return f"CASE WHEN {defined} THEN power({a}, {b}) END"

    def _function(self, name: str, x: str) -> str:
        if name in ("abs", "floor"):
            return f"{name}({x})"
        if name == "exp":
            return self.exp(x)
        x = self.named(x)
        u = f"(1 + {x})"  # x / (u − 1) is Kahan's correction for its rounding.
        return {
            "log": f"CASE WHEN {x} > 0 THEN ln({x}) END",
            "sqrt": f"CASE WHEN {x} >= 0 THEN sqrt({x}) END",
            "log1p": f"CASE WHEN {u} = 1 THEN {x} WHEN {u} > 0 THEN ln({u}) * ({x} / ({u} - 1)) END",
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


def _are_exact_numbers(levels: Sequence[Label]) -> bool:
    return all(type(level) in (int, float) and abs(level) <= 2**53 for level in levels)  # type: ignore[arg-type]


def _is_deep(node: Node) -> bool:
    return isinstance(node, Apply) and any(isinstance(part, Apply | Piecewise) for part in node.arguments)
