"""A model as one SELECT."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from logitkit.deploy.group_effects import logit_at_cut
from logitkit.deploy.linear_predictor import Summand, Traced, for_export, groups_that_vary, root_summands, summands
from logitkit.deploy.scoring import columns_needed
from logitkit.deploy.sql.dialects import DIALECTS, Dialect
from logitkit.deploy.sql.expressions import ROW, SqlWriter, chained, infix, log, steps_in
from logitkit.fitting.family import require_few_classes
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.runtime.errors import InputError, suggestion, warn

Stages = Sequence[dict[str, str]]
CERTAIN = 650  # Past this a sigmoid is taken as 0 or 1, so that no product with it underflows in PostgreSQL.

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_FUNCTIONS = {"absolute": "abs", "exp": "exp", "sign": "sign", "sqrt": "sqrt"}


def to_sql(
    record: FitRecord, dialect: str, table: str = "data", unseen: Unseen | None = None, output: str = "probability"
) -> str:
    name = str(dialect).lower()
    if name not in DIALECTS:
        known = ", ".join(f'"{each}"' for each in DIALECTS)
        raise InputError(f"dialect must be one of {known}, not {dialect!r}.{suggestion(name, DIALECTS)}")
    record, unseen = for_export(record, unseen)
    if output not in ("probability", "logit"):
        raise InputError(f'output must be "probability" or "logit", not {output!r}.')
    if not isinstance(table, str) or not all(table.split(".")):
        raise InputError(f'table must be a name such as "loans" or "sales.loans", not {table!r}.')
    require_few_classes(record.classes, "to_sql")
    _check_size(spelling := DIALECTS[name], len(record.inputs), spelling.most_columns, "columns")  # Before the work.
    _check_names(record, spelling)
    for column in (column for column, found in record.spellings.items() if not found.iso_dates):
        warn(f'The query reads "{column}" as a date or as text like 2024-03-31. The fitted spelling would give NULL.')
    writer = SqlWriter(spelling, record)
    logits = _logits(record, writer, unseen)
    if output == "logit":
        wanted = [f"logit_{label}" for label in record.response.ancillary or record.response.logits]
        wanted = wanted if len(logits) > 1 else ["logit"]
        outputs = dict(zip(_output_names(record, spelling, wanted), logits, strict=True))
    else:
        names = _output_names(record, spelling, [f"p_{label}" for label in record.classes.labels])
        values = record.scoring_link.probabilities(logits, SqlOperations(writer))
        outputs = {names[position]: values[position] for position in record.classes.event_last}
    source = f"{'.'.join(map(spelling.identifier, table.split('.')))} AS {ROW}"
    select = {"sqlite": _sqlite, "postgresql": _postgresql}.get(name, partial(_nested, spelling.except_word))
    _check_width(spelling, len(record.inputs), writer.stages, len(outputs))
    query = select(source, writer.stages, outputs)
    _check_size(spelling, len(query), spelling.longest_query, "characters")
    return query


def _check_width(dialect: Dialect, n_inputs: int, stages: Stages, n_outputs: int) -> None:
    """The widest SELECT is the last, or the one that holds the most steps."""
    steps = list(map(len, stages))
    widest = {"sqlite": sum(steps), "postgresql": max(steps)}.get(dialect.name, n_inputs + sum(steps))
    _check_size(dialect, max(widest, n_inputs + n_outputs), dialect.most_columns, "columns")


def _check_size(dialect: Dialect, size: int, limit: int | None, unit: str) -> None:
    if limit is not None and size > limit:
        raise InputError(
            f"The query needs {size:,} {unit}, and {dialect.name} takes at most {limit:,}. Fit fewer columns, levels "
            "or classes, or score with to_onnx or logitkit predict."
        )


def _check_names(record: FitRecord, dialect: Dialect) -> None:
    """Or the query would read one column in the place of another."""
    seen: dict[bytes, str] = {}
    for name in columns_needed(record)[0]:
        if (twin := seen.setdefault(dialect.same_name(name), name)) != name:
            raise InputError(
                f'In {dialect.name}, "{twin}" and "{name}" name the same column. Rename one, and fit again.'
            )


def _output_names(record: FitRecord, dialect: Dialect, wanted: list[str]) -> list[str]:
    """Apart from each other and from every column that the model knows, even where case is ignored."""
    known = record.target, *record.inputs, *record.options.columns
    taken, names = {dialect.fitting(name).casefold() for name in known}, []
    for position, full in enumerate(wanted):
        suffix = "" if len(dialect.fitting(full)) == len(full) else f"_{position}"
        while (name := dialect.fitting(full, suffix)).casefold() in taken:
            suffix += "_"
        taken.add(name.casefold())
        names.append(dialect.identifier(name))
    return names


def _logits(record: FitRecord, writer: SqlWriter, unseen: Unseen) -> list[str]:
    by_logit = _by_logit(summands(record, unseen), writer)
    idle = [name for name in record.inputs if name not in writer.columns_read]
    present = list(map(writer.presence, idle))
    logits = [writer.named(infix("+", [*parts, *present])) for parts in by_logit]
    return _averaged(logits[0], record, writer, unseen) if record.averages else logits


def _averaged(logit: str, record: FitRecord, writer: SqlWriter, unseen: Unseen) -> list[str]:
    """As `scoring.logits` has it where a group is new."""
    variances = []
    for group, effects in groups_that_vary(record):
        roots = [writer.named(infix("+", parts)) for parts in _by_logit(root_summands(group, effects, unseen), writer)]
        squares = infix("+", [f"{root} * {root}" for root in roots])
        variances.append(f"CASE WHEN {writer.is_new(group)} THEN {squares} ELSE 0 END")
    variance = writer.named(f"NULLIF({infix('+', variances)}, 0)")
    recorder = SqlRecorder(writer, only_if=f"{variance} > 0")
    each = (logit_at_cut(Traced(recorder, [logit]), Traced(recorder, [variance]), cut) for cut in record.link.cuts)
    return [writer.named(f"CASE WHEN {variance} > 0 THEN {averaged.value[0]} ELSE {logit} END") for averaged in each]


def _by_logit(terms: Iterable[Summand], writer: SqlWriter) -> list[tuple[str, ...]]:
    return list(zip(*(_products(summand, writer) for summand in terms), strict=True))


def _products(summand: Summand, writer: SqlWriter) -> list[str]:
    """For each logit."""
    numbers = [writer.product(list(map(writer.value, summand.numbers)), summand.numbers)] if summand.numbers else []
    numbers += [writer.look_up(summand.lookup)] if summand.lookup else []
    index = ""
    for category in summand.categories:
        position = writer.position(category)
        index = f"({index} * {category.size} + {position})" if index else position
    if summand.categories[1:]:
        index = writer.named(index)
    products = []
    for row in summand.coefficients.tolist():
        branches = " ".join(f"WHEN {i} THEN {writer.dialect.number(value)}" for i, value in enumerate(row))
        coefficient = f"CASE {index} {branches} END" if index else writer.dialect.number(row[0])
        products.append(writer.product([coefficient, *numbers], summand.numbers))
    return products


# Each database has its own way to keep the named steps out of the result, and the rows in their order.


def _listed(columns: dict[str, str]) -> str:
    return ",".join(f"\n  {sql} AS {name}" for name, sql in columns.items())


def _nested(except_word: str, source: str, stages: Stages, outputs: dict[str, str]) -> str:
    for stage in stages:
        source = f"(SELECT *,{_listed(stage)}\nFROM {source}) AS {ROW}"
    steps = ", ".join(name for stage in stages for name in stage)
    return f"SELECT * {except_word} ({steps}),{_listed(outputs)}\nFROM {source}"


def _postgresql(source: str, stages: Stages, outputs: dict[str, str]) -> str:
    """OFFSET 0 stops the planner from copying a step into each place that uses it.

    A stage takes each outer value once, as the planner counts every mention against its limit on columns.
    """
    joins, earlier = [], set[str]()
    for number, stage in enumerate(stages):
        used = dict.fromkeys(name for sql in stage.values() for name in steps_in(sql) if name in earlier)
        taken = ", ".join(used) if number else f"{ROW}.*"  # Only the first reads the table.
        steps = f"SELECT{_listed(stage)}\nFROM (SELECT {taken} OFFSET 0) AS {ROW} OFFSET 0"
        joins.append(f"\nCROSS JOIN LATERAL ({steps}) AS s{number}")
        earlier.update(stage)
    return f"SELECT {ROW}.*,{_listed(outputs)}\nFROM {source}{''.join(joins)}"


def _sqlite(source: str, stages: Stages, outputs: dict[str, str]) -> str:
    """With no lateral joins, each probability is a subquery that repeats the steps that it needs."""
    columns = {name: _with_steps(sql, stages) for name, sql in outputs.items()}
    return f"SELECT {ROW}.*,{_listed(columns)}\nFROM {source}"


def _with_steps(sql: str, stages: Stages) -> str:
    used, needed = set(steps_in(sql)), list[dict[str, str]]()
    for stage in reversed(stages):
        if own := {name: step for name, step in stage.items() if name in used}:
            needed.insert(0, own)
            used.update(*map(steps_in, own.values()))
    if not needed:
        return sql
    steps = ",\n".join(
        f"s{i} AS (SELECT *,{_listed(stage)}\n  FROM s{i - 1} LIMIT -1 OFFSET 0)"
        if i
        else f"s0 AS (SELECT{_listed(stage)})"
        for i, stage in enumerate(needed)
    )
    return f"(WITH {steps}\n  SELECT {sql} FROM s{len(needed) - 1})"


# What follows the linear predictor, in SQL. A row's vector of numbers is a list of expressions.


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

    def running_min(self, values: list[str], length: int) -> list[str]:
        least, named = self._writer.dialect.least, list(map(self._writer.named, values))
        firsts = (named[:count] for count in range(1, length + 1))
        return [self._writer.named(chained(own, lambda group: f"{least}({', '.join(group)})")) for own in firsts]

    def spacing(self, high: list[str], low: list[str]) -> list[str]:
        pairs = zip(high, low, strict=True)
        return [f"CASE WHEN {b} >= {a} THEN 0 ELSE 1 - {self._writer.exp(f'{b} - {a}')} END" for a, b in pairs]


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
