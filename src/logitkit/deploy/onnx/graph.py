"""A model as an ONNX graph. Whatever is missing, unseen or undefined gives NaN."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from logitkit.data.cells.missing import MissingCodes
from logitkit.data.table import Label
from logitkit.deploy.group_effects import logit_at_cut
from logitkit.deploy.linear_predictor import (
    Category,
    Lookup,
    Summand,
    Traced,
    are_doubles,
    by_number,
    for_export,
    groups_that_vary,
    root_summands,
    summands,
)
from logitkit.deploy.onnx.nodes import Graph, OnnxOperations
from logitkit.deploy.spellings import UNTIDY, Known, missing_texts
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import WIDE, CategoryVariable, Design, WideDesign
from logitkit.formula.encoding import Unseen
from logitkit.formula.nodes import Apply, Constant, Input, Is, Missing, Node, Piecewise
from logitkit.formula.terms import NumericFactor, Term
from logitkit.runtime.errors import InputError

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "days": "Sub"}
_FUNCTIONS = {"log": "Log", "exp": "Exp", "sqrt": "Sqrt", "abs": "Abs", "floor": "Floor"}
_TESTS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}

TEXTS_IN_A_PATTERN = 500  # RE2 limits the size of one.
_ANY_NUMBER = r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?"
_UNUSUAL_NUMBER = r"\+[0-9.]+|-?[0-9]*\.([0-9]*0)?|-?\.[0-9]+|[+-]?[0-9.]+[eE][+-]?[0-9]+|-0[0-9]*"


def to_onnx(record: FitRecord, matrix: bool | None = None, unseen: Unseen | None = None) -> Any:
    record, unseen = for_export(record, unseen)
    if matrix is None:
        matrix = record.design.width > WIDE and _why_no_matrix(record) is None
    elif matrix and (reason := _why_no_matrix(record)):
        raise InputError(f"matrix=True is for a model of plain numbers, and this one {reason}. Leave matrix out.")
    metadata: dict[str, Any] = {
        "classes": record.classes.labels,
        "event": record.classes.event,
        "formula": record.formula,
    }
    if matrix:
        metadata["columns"] = _matrix_columns(record.design)
    graph, logits, blank = _of_matrix(record) if matrix else _of_columns(record, unseen)
    # Runtimes differ on NaN in a softmax, so it is added afterwards.
    probabilities = graph.add("Add", record.scoring_link.probabilities(logits, OnnxOperations(graph)), blank)
    return graph.model("probabilities", probabilities, len(record.classes.labels), metadata)


def _of_columns(record: FitRecord, unseen: Unseen) -> tuple[Graph, str, str]:
    """With the logits, and a column that is NaN where an input is missing or a logit infinite, and otherwise 0."""
    graph = Graph(record.inputs)
    writer = OnnxWriter(graph, record)
    for name in record.inputs:
        graph.input(name, writer.input_type(name))
    logits = writer.sum_of(summands(record, unseen))
    blanks = [graph.column(writer.blank(name)) for name in record.inputs]
    blank = reduce(partial(graph.add, "Add"), blanks, graph.row_sums(graph.zero_if_finite(logits)))
    if record.averages:
        logits = _averaged(logits, _new_variance(record, graph, writer, unseen), record.link.cuts, graph)
    return graph, logits, blank


def _new_variance(record: FitRecord, graph: Graph, writer: OnnxWriter, unseen: Unseen) -> str:
    variance = graph.constant(0.0)
    for group, effects in groups_that_vary(record):
        roots = writer.sum_of(root_summands(group, effects, unseen))
        if_new = graph.row_sums(graph.add("Mul", roots, roots))
        is_new = graph.column(writer.effect(Lookup(group, np.zeros(len(group.keys)), if_new=1.0)))
        variance = graph.add("Add", variance, graph.add("Mul", is_new, if_new))
    return variance


def _averaged(logits: str, variance: str, cuts: np.ndarray, graph: Graph) -> str:
    operations = OnnxOperations(graph)
    each = (logit_at_cut(Traced(operations, logits), Traced(operations, variance), cut).value for cut in cuts)
    averaged = graph.add("Concat", *each, axis=1)
    return graph.add("Where", graph.add("Greater", variance, graph.constant(0.0)), averaged, logits)


def _of_matrix(record: FitRecord) -> tuple[Graph, str, str]:
    """As `_of_columns`, from one input of rows by columns, and a second for any offset."""
    coef, first, offset = record.estimate.coef, int(record.design.intercept), record.options.offset
    graph = Graph([] if offset is None else [offset])
    X = graph.input(graph.unused("X"), graph.types.DOUBLE, record.design.width)
    product = graph.add("MatMul", X, graph.constant(coef[:, first:].T))
    logits = graph.add("Add", product, graph.constant(coef[:, :first].sum(axis=1)))
    if offset is not None:
        logits = graph.add("Add", logits, graph.column(graph.input(offset, graph.types.DOUBLE)))
    # X itself is checked, because a runtime may skip a column whose coefficients are 0.
    blank = graph.add("Add", *(graph.row_sums(graph.zero_if_finite(values)) for values in (X, logits)))
    return graph, logits, blank


def _why_no_matrix(record: FitRecord) -> str | None:
    design = record.design
    if record.groups:
        return "has groups"
    if not design.width:
        return "has no columns"
    for term in () if isinstance(design, WideDesign) else design.terms:
        if _plain_column(term) is None:
            return f'has the term "{term.name}"'
    codes = () if record.formula is None else (MissingCodes(record.reading, name) for name in record.inputs)
    if any(own.numbers or own.ranges for own in codes):
        return "has codes for missing values"
    return None


def _matrix_columns(design: Design) -> Any:
    """Their names in order, or None for a wide array's, which have none."""
    return design.given if isinstance(design, WideDesign) else list(map(_plain_column, design.terms))


def _plain_column(term: Term) -> str | None:
    """The name of the column of numbers that the term is, if it is nothing more."""
    match term.factors:
        case (NumericFactor(nodes=(Input(name),)),):
            return name
    return None


# A table's columns, and what a formula computes from them, as ONNX nodes.


class OnnxWriter:
    """Each method adds nodes and returns the name of their result."""

    def __init__(self, graph: Graph, record: FitRecord) -> None:
        self._graph, self._add, self._constant, self._types = graph, graph.add, graph.constant, graph.types
        self._record, self._variables = record, record.inputs
        self._values: dict[int, tuple[Node, str]] = {}  # By identity. Holding the node keeps its id its own.
        self._known = cache(partial(Known.of, record))
        self._scores_unknown: set[Node] = set()  # The sources in which a label that was never fitted has a score.

    def input_type(self, name: str) -> int:
        variable = self._variables[name]
        levels = variable.levels if isinstance(variable, CategoryVariable) else (0.0,)
        if all(isinstance(level, bool) for level in levels):
            return self._types.DOUBLE if variable.missing else self._types.BOOL  # A boolean cannot be missing.
        return self._types.DOUBLE if are_doubles(levels) else self._types.STRING

    def blank(self, name: str) -> str:
        """NaN where the column lacks a value that it needs, is infinite or cannot be read, and otherwise 0.

        It comes after the terms, which settle whether the column's unknown labels have a score.
        """
        value = self.value(Input(name))
        zero = self._constant(0.0) if self.input_type(name) == self._types.STRING else self._add("Sub", value, value)
        if Input(name) in self._scores_unknown and self.input_type(name) == self._types.STRING:
            zero = self._add("Where", self._may_be_known(name), self._constant(np.nan), zero)
        return self._add(
            "Where", self._lacks(name), self._constant(0.0 if self._variables[name].missing else np.nan), zero
        )

    def sum_of(self, terms: Iterable[Summand]) -> str:
        """Rows by logits."""
        return reduce(partial(self._add, "Add"), map(self._summand, terms))

    def _summand(self, summand: Summand) -> str:
        table = summand.coefficients.T
        if summand.categories:
            sizes = [category.size for category in summand.categories]
            # Each category's last position is for a level that it does not have.
            padding = [(0, 1)] * len(sizes) + [(0, 0)]
            table = np.pad(table.reshape(*sizes, -1), padding, constant_values=np.nan)
            positions = map(self._category, summand.categories)
            columns = [self._graph.column(position) for position in positions]
            product = self._add("GatherND", self._constant(table), self._add("Concat", *columns, axis=1))
        else:
            product = self._constant(table)
        numbers = [*map(self.value, summand.numbers), *map(self.effect, filter(None, [summand.lookup]))]
        if not numbers:
            return product
        number = reduce(partial(self._add, "Mul"), numbers)
        return self._add("Mul", product, self._graph.column(number))

    def value(self, node: Node) -> str:
        if isinstance(node, Input):
            return self._double(node.name) if self.input_type(node.name) == self._types.BOOL else node.name
        if isinstance(node, Constant):
            return self._constant(node.value)
        if id(node) not in self._values:
            self._values[id(node)] = node, self._compute(node)
        return self._values[id(node)][1]

    def _lacks(self, name: str) -> str:
        """Booleans."""
        value, is_text = self.value(Input(name)), self.input_type(name) == self._types.STRING
        codes = missing_texts(self._record, name) if is_text else MissingCodes(self._record.reading, name).numbers
        tests = [] if is_text else [self._add("IsNaN", value)]
        if is_text or (codes and self.input_type(name) != self._types.BOOL):
            positions: dict[Any, int] = ({"": 0} if is_text else {}) | dict.fromkeys(codes, 1)
            tests.append(self._add("Cast", self._graph.look_up(value, positions, 0), to=self._types.BOOL))
        for _, low, high in () if is_text else MissingCodes(self._record.reading, name).ranges:
            above = self._add("GreaterOrEqual", value, self._constant(float(low)))
            tests.append(self._add("And", above, self._add("LessOrEqual", value, self._constant(float(high)))))
        return reduce(partial(self._add, "Or"), tests)

    def _category(self, category: Category) -> str:
        source, otherwise = category.source, category.size if category.if_unseen is None else category.if_unseen
        position = self._position(source, category.values, otherwise)
        if category.if_unseen is not None:
            self._scores_unknown.add(source)
        if category.if_unseen is not None and not isinstance(source, Input):  # What is undefined is no new level.
            position = self._add(
                "Where", self._add("IsNaN", self.value(source)), self._constant(category.size), position
            )
        if category.if_missing is None or not isinstance(source, Input):
            return position
        return self._add("Where", self._lacks(source.name), self._constant(category.if_missing), position)

    def effect(self, lookup: Lookup) -> str:
        (group, values, if_new), key = lookup, self._constant(0)
        if not np.isnan(if_new):
            self._scores_unknown.update(map(Input, group.columns))
        for name, labels in zip(group.columns, group.labels, strict=True):
            key = self._add(
                "Add",
                self._add("Mul", key, self._constant(len(labels) + 1)),
                self._position(Input(name), labels, len(labels)),
            )
        level = self._graph.look_up(
            self._double(key), {own: at for at, own in enumerate(group.keys.tolist())}, len(values)
        )
        return self._add("Gather", self._constant(np.append(values, if_new)), level)

    def _double(self, name: str) -> str:
        return self._add("Cast", name, to=self._types.DOUBLE)

    def _position(self, source: Node, levels: Sequence[Label], otherwise: int) -> str:
        """Among the levels."""
        if not isinstance(source, Input) or self.input_type(source.name) != self._types.STRING:
            return self._graph.look_up(self.value(source), by_number(levels), otherwise)
        positions = self._known(source.name).positions(levels) or {"": otherwise}  # A look-up needs a key.
        return self._graph.look_up(source.name, positions, otherwise)

    def _may_be_known(self, name: str) -> str:
        """Booleans: whether a text that is not among the spellings listed may be a level or a gap all the same."""
        known = self._known(name)
        # A range of missing codes cannot be listed, so any other number may be in it.
        patterns = [*_patterns(known), *[_ANY_NUMBER] * bool(MissingCodes(self._record.reading, name).ranges)]
        is_listed = self._graph.look_up(name, dict.fromkeys(known.levels, 1), 0)
        is_alike = reduce(partial(self._add, "Or"), (self._graph.matches(name, own) for own in patterns))
        return self._add("And", is_alike, self._add("Equal", is_listed, self._constant(0)))

    def _compute(self, node: Is | Missing | Apply | Piecewise) -> str:
        if isinstance(node, Missing):
            return self._double(self._lacks(node.name))
        if isinstance(node, Is):
            self._scores_unknown.add(Input(node.name))
            position = self._position(Input(node.name), [node.level], 1)
            return self._add("Gather", self._constant([1.0, 0.0]), position)
        if isinstance(node, Piecewise):
            return self._piecewise(node)
        operation, values = node.operation, list(map(self.value, node.arguments))
        if operation in _ARITHMETIC:
            return reduce(partial(self._add, _ARITHMETIC[operation]), values)
        if operation in _FUNCTIONS:
            return self._add(_FUNCTIONS[operation], *values)
        if operation == "finite":
            return self._add("Add", values[0], self._add("Sub", values[0], values[0]))
        if operation == "unless":
            return self._add("Where", self._add("Greater", values[1], self._constant(0.0)), values[2], values[0])
        if operation in ("max", "min"):  # Runtimes differ on NaN in Max and Min.
            return self._add("Where", self._add("Less" if operation == "max" else "Greater", *values), *values[::-1])
        if operation == "log1p":  # log(u) − (u − 1 − x)/u takes back the rounding of u = 1 + x.
            u = self._add("Add", values[0], one := self._constant(1.0))
            rounding = self._add("Sub", self._add("Sub", u, one), values[0])
            return self._add("Sub", self._add("Log", u), self._add("Div", rounding, u))
        result = self._double(self._test(operation, values))
        for value in values:  # A test of something undefined is undefined, and not false.
            result = self._add("Where", self._add("Equal", value, value), result, value)
        return result

    def _test(self, operation: str, values: list[str]) -> str:
        if operation in _TESTS:
            return self._add(_TESTS[operation], *values)
        if operation == "!=":
            return self._add("Not", self._add("Equal", *values))
        false = [self._add("Equal", value, self._constant(0.0)) for value in values]
        if operation == "not":
            return false[0]
        return self._add("Not", reduce(partial(self._add, "Or" if operation == "and" else "And"), false))

    def _piecewise(self, node: Piecewise) -> str:
        x, piece = self.value(node.argument), self._constant([0])
        for end in node.breaks:
            passed = self._add("Cast", self._add("GreaterOrEqual", x, self._constant(end)), to=self._types.INT64)
            piece = self._add("Add", piece, passed)
        offset = self._add("Sub", x, self._add("Gather", self._constant(node.origins), piece))
        total = self._constant(0.0)
        for power in np.array(node.coefficients).T[::-1]:
            total = self._add("Add", self._add("Mul", total, offset), self._add("Gather", self._constant(power), piece))
        return total


def _patterns(known: Known) -> Iterator[str]:
    untidy = "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in UNTIDY)
    yield f'(?s) .*|.* |=".*|.*(  |[{untidy}]).*'
    if known.numbers:
        yield _UNUSUAL_NUMBER
    for texts, ending in (known.in_any_case, ""), (known.days, ".*"):
        for start in range(0, len(texts), TEXTS_IN_A_PATTERN):
            yield f"(?i)({'|'.join(map(re.escape, texts[start : start + TEXTS_IN_A_PATTERN]))}){ending}"
