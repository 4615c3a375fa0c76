"""Columns, categories and expression trees as SQL. Whatever is missing or undefined is NULL, and never an error."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from logitkit.data.cells import spellings
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.table import Label
from logitkit.deploy.linear_predictor import Category, Lookup, are_doubles, by_number
from logitkit.deploy.spellings import DAY_LENGTH, UNTIDY, Known, missing_texts
from logitkit.deploy.sql.dialects import Dialect
from logitkit.fitting.record import FitRecord
from logitkit.formula.groups import GroupFactor
from logitkit.formula.nodes import COMPARISONS, Apply, Constant, Input, Is, Missing, Node, Piecewise, walk

ROW = "t"  # The table's alias. SQLite would take a bare name that it does not know for a string.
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
            number = self._read(node.name).number()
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

    def _read(self, name: str) -> _Column:
        self.columns_read.add(name)
        return _Column(self.dialect, self._record, name)

    def _match(self, source: Node, levels: Sequence[Label], unseen: int | None) -> str:
        if isinstance(source, Input):
            return self.named(self._read(source.name).position(levels, unseen))
        key = self.named(self.value(source))
        cases = ((self.dialect.number(number), position) for number, position in by_number(levels).items())
        rest = "NULL" if unseen is None else f"CASE WHEN {key} IS NOT NULL THEN {unseen} END"
        return self.named(_case(key, cases, rest))

    def _in_range(self, log_size: str, result: str) -> str:
        """0 where the result would underflow, and NULL where it would overflow. `log_size` is NULL for a zero."""
        low, high = EXP_RANGE
        log_size = self.named(log_size)
        return f"CASE WHEN {log_size} < {low} THEN 0 WHEN {log_size} > {high} THEN NULL ELSE {result} END"

    def _truth(self, test: str) -> str:
        return f"CAST(CAST({test} AS INTEGER) AS {self.dialect.double})"

    def _compute(self, node: Is | Missing | Apply | Piecewise) -> str:
        if isinstance(node, Missing):
            return self.named(self._truth(_Column(self.dialect, self._record, node.name).lacks()))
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


class _Column:
    """One of the table's, read by the spellings that were fitted."""

    def __init__(self, dialect: Dialect, record: FitRecord, name: str) -> None:
        self._dialect, self._record, self._name = dialect, record, name
        self._codes, self._vocabulary = MissingCodes(record.reading, name), record.vocabularies.get(name)
        self._cell = f"{ROW}.{dialect.identifier(name)}"
        self._text, self._number = dialect.as_text(self._cell), dialect.as_number.format(self._cell)
        self._is_text = dialect.is_text.format(self._cell)

    def number(self) -> str:
        """NULL unless the cell holds a finite number, or a date, that is not a code for missing."""
        value, fitted = self._number, self._record.spellings.get(self._name)
        if self._name in self._record.dates:
            return _unless(self._is_among(self._text, self._codes.texts), self._dialect.as_days(self._cell))
        if fitted and fitted.decimal == ",":  # As text, 1.234 was over a thousand.
            value = _unless([f"{self._is_text} AND {self._text} LIKE '%.%'"], value)
        return _unless(self._is_missing_code(value), value)

    def lacks(self) -> str:
        """Whether the cell is missing. One that cannot be read is not, and so its row has no score."""
        tests, codes, vocabulary = [f"{self._cell} IS NULL"], self._codes, self._vocabulary
        if vocabulary and vocabulary.levels:
            tests += self._is_among(self._text, missing_texts(self._record, self._name) or [""])
        if vocabulary and vocabulary.has_words:
            fitted = {str(level).strip().lower() for level in vocabulary.levels}
            in_any_case = (code for code in codes.texts if all(form in codes for form in _ordinary_forms(code)))
            words = {"", *map(str.lower, in_any_case)} - fitted
        else:
            words = {*spellings.MISSING, *(code.lower() for code in codes.texts)}
            tests += [] if self._name in self._record.dates else self._is_missing_code(self._number)
        tests += self._is_among(f"lower(trim({self._text}))", sorted(words))
        return f"COALESCE({' OR '.join(tests)}, FALSE)"

    def position(self, levels: Sequence[Label], unseen: int | None) -> str:
        """NULL for a missing value. An unseen level has the position `unseen`, or NULL too."""
        dialect, text, known = self._dialect, self._text, Known.of(self._record, self._name, levels)
        positions, vocabulary = known.positions(levels), self._vocabulary
        by_value = are_doubles(levels) and (vocabulary is None or vocabulary.by_value)  # Or "250.10" is not 250.1.
        rest = "NULL"
        if unseen is not None:
            rest = _unless(self._may_be_known(known._replace(numbers=[]) if by_value else known), str(unseen))
        if are_doubles(levels):
            is_label = self._is_text
            if by_value:  # Even so, "007" is a code and not 7.
                is_label += f" AND trim({text}) LIKE '0_%' AND {text} NOT LIKE '%.%' AND lower({text}) NOT LIKE '%e%'"
            cases = [(number, None) for number in self._codes.numbers] + list(by_number(levels).items())
            rest = _case(_unless([is_label], self._number), ((dialect.number(x), at) for x, at in cases), rest)
        if by_value:  # Plain numbers need no listing then.
            positions = {cell: at for cell, at in positions.items() if spellings.plain_number(cell) != levels[at]}
        bare = {cell: at for cell, at in positions.items() if cell and cell == cell.strip(" ")}  # Spaces are a gap.
        rest = _case(f"trim({text})", [(dialect.text(cell), at) for cell, at in bare.items()], rest)
        return _case(text, [(dialect.text(cell), at) for cell, at in positions.items() if cell not in bare], rest)

    def _may_be_known(self, known: Known) -> list[str]:
        """Tests of a cell that is not among the spellings listed. Together they give NULL for NULL."""
        text, by_number = f"trim({self._text})", self._is_one_of(self._number, known.numbers)
        return [
            self._dialect.has_any(text, UNTIDY),
            f"{text} LIKE '%  %'",
            f"""{text} LIKE '="%'""",
            *self._is_among(f"lower({text})", known.in_any_case),
            *self._is_among(f"substr({text}, 1, {DAY_LENGTH})", known.days),
            *(f"COALESCE({test}, FALSE)" for test in [*by_number, *self._is_missing_code(self._number)]),
        ]

    def _is_missing_code(self, value: str) -> list[str]:
        number = self._dialect.number
        ranges = [f"{value} BETWEEN {number(low)} AND {number(high)}" for _, low, high in self._codes.ranges]
        return self._is_one_of(value, self._codes.numbers) + ranges

    def _is_among(self, text: str, texts: Sequence[str]) -> list[str]:
        """One test, or none if there is nothing to list."""
        return [f"{text} IN ({', '.join(map(self._dialect.text, texts))})"] if texts else []

    def _is_one_of(self, value: str, numbers: Sequence[float]) -> list[str]:
        return [f"{value} IN ({', '.join(map(self._dialect.number, numbers))})"] if numbers else []


def _unless(tests: Sequence[str], value: str) -> str:
    return f"CASE WHEN NOT ({' OR '.join(tests)}) THEN {value} END" if tests else value


def _case(key: str, cases: Iterable[tuple[str, int | None]], rest: str) -> str:
    listed = [(value, "NULL" if at is None else at) for value, at in cases]
    if rest == "NULL" and all(at == "NULL" for _, at in listed):  # PostgreSQL would take that for text.
        return rest
    branches = "".join(f" WHEN {value} THEN {at}" for value, at in listed)
    return f"CASE {key}{branches}{'' if rest == 'NULL' else f' ELSE {rest}'} END" if listed else rest


def _ordinary_forms(word: str) -> tuple[str, ...]:
    return word.lower(), word.upper(), word.title()


def log(value: str) -> str:
    """The test is inside, since not every engine leaves a branch alone that is not taken."""
    return f"ln(CASE WHEN {value} > 0 THEN {value} END)"


def _log_size(value: str) -> str:
    return f"ln(NULLIF(abs({value}), 0))"


def _may_be_extreme(node: Node) -> bool:
    return any(isinstance(part, Apply) and part.operation in ("exp", "**") for part in walk(node))


def _is_deep(node: Node) -> bool:
    return isinstance(node, Apply) and any(isinstance(part, Apply | Piecewise) for part in node.arguments)
