"""A model as an ONNX graph, in double precision. Whatever is missing, unseen or undefined gives NaN."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from logitkit.errors import import_extra
from logitkit.export.linear_predictor import Category, Lookup, Summand, are_doubles, by_number, missing_texts, summands
from logitkit.families.registry import require
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable, Variable
from logitkit.formula.nodes import Apply, Constant, Input, Is, Missing, Node, Piecewise
from logitkit.tables.missing import MissingCodes
from logitkit.tables.table import Label

# The oldest that can look up doubles, so that older runtimes load the graph.
OPSETS = {"": 19, "ai.onnx.ml": 4}
IR_VERSION = 9

_ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "days": "Sub"}
_FUNCTIONS = {"log": "Log", "exp": "Exp", "sqrt": "Sqrt", "abs": "Abs", "floor": "Floor"}
_TESTS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}


def to_onnx(record: FitRecord) -> Any:
    require(record.family, "export")
    onnx = import_extra("onnx", "onnx")
    helper, variables = onnx.helper, record.inputs
    graph = _Graph(onnx, record, variables)
    logits = reduce(partial(graph.add, "Add"), (graph.summand(s) for s in summands(record)))
    # Zero, or NaN for a row with a missing input or an infinite logit. Runtimes differ on NaN in a softmax.
    blanks = [graph.add("Unsqueeze", graph.blank(name), graph.constant([1])) for name in variables]
    blanks.append(graph.add("ReduceSum", graph.add("Sub", logits, logits), graph.constant([1])))
    probabilities = reduce(partial(graph.add, "Add"), blanks, record.link.probabilities(logits, _Onnx(graph)))
    output = "probabilities"
    while output in variables:
        output += "_"
    graph.nodes.append(helper.make_node("Identity", [probabilities], [output]))
    shape = ["rows" if variables else 1, len(record.classes.labels)]
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "logitkit",
            [helper.make_tensor_value_info(name, graph.input_type(name), ["rows"]) for name in variables],
            [helper.make_tensor_value_info(output, onnx.TensorProto.DOUBLE, shape)],
        ),
        producer_name="logitkit",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
    )
    described = {"classes": record.classes.labels, "event": record.classes.event, "formula": record.formula}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in described.items()})
    return model


class _Onnx:
    """A link's `Operations`, on the names of tensors with a row for each row."""

    def __init__(self, graph: _Graph) -> None:
        self._add, self._constant = graph.add, graph.constant

    def insert(self, values: str, position: int, constant: float) -> str:
        def between(start: int, stop: int) -> str:
            return self._add("Slice", values, *(self._constant([at]) for at in (start, stop, 1)))

        before = self._add("Pad", between(0, position), self._constant([0, 0, 0, 1]), self._constant(constant))
        return self._add("Concat", before, between(position, sys.maxsize), axis=1)

    def affine(self, values: str, factors: np.ndarray, shifts: np.ndarray) -> str:
        return self._add("Add", self.product(values, self._constant(factors)), self._constant(shifts))

    def product(self, left: str, right: str) -> str:
        return self._add("Mul", left, right)

    def sigmoid(self, values: str) -> str:
        """Written out, because a runtime's own may round a small probability to 0."""
        one = self._constant(1.0)
        return self._add("Div", one, self._add("Add", one, self._add("Exp", self._add("Neg", values))))

    def softmax(self, values: str) -> str:
        return self._add("Softmax", values, axis=1)


class _Graph:
    """Each method adds nodes and returns the name of their result."""

    def __init__(self, onnx: Any, record: FitRecord, variables: dict[str, Variable]) -> None:
        self.nodes: list[Any] = []
        self._onnx, self._types, self._record, self._variables = onnx, onnx.TensorProto, record, variables
        self._values: dict[int, tuple[Node, str]] = {}  # By identity. Holding the node keeps its id its own.
        self._prefix = "step"
        while any(name.startswith(self._prefix) for name in variables):
            self._prefix = "_" + self._prefix

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Any) -> str:
        return self.add("Constant", value=self._tensor(values))

    def input_type(self, name: str) -> int:
        variable = self._variables[name]
        levels = variable.levels if isinstance(variable, CategoryVariable) else (0.0,)
        if all(isinstance(level, bool) for level in levels):
            return self._types.DOUBLE if variable.missing else self._types.BOOL  # A boolean cannot be missing.
        return self._types.DOUBLE if are_doubles(levels) else self._types.STRING

    def blank(self, name: str) -> str:
        """NaN where the column lacks a value that it needs, or is infinite, and otherwise 0."""
        value = self.value(Input(name))
        zero = self.constant(0.0) if self.input_type(name) == self._types.STRING else self.add("Sub", value, value)
        return self.add(
            "Where", self._lacks(name), self.constant(0.0 if self._variables[name].missing else np.nan), zero
        )

    def summand(self, summand: Summand) -> str:
        """Rows by logits."""
        table = summand.coefficients.T
        if summand.categories:
            sizes = [category.size for category in summand.categories]
            # Each category's last position is for a level that it does not have.
            padding = [(0, 1)] * len(sizes) + [(0, 0)]
            table = np.pad(table.reshape(*sizes, -1), padding, constant_values=np.nan)
            positions = map(self._category, summand.categories)
            columns = [self.add("Unsqueeze", position, self.constant([1])) for position in positions]
            product = self.add("GatherND", self.constant(table), self.add("Concat", *columns, axis=1))
        else:
            product = self.constant(table)
        numbers = [*map(self.value, summand.numbers), *map(self._effect, filter(None, [summand.lookup]))]
        if not numbers:
            return product
        number = reduce(partial(self.add, "Mul"), numbers)
        return self.add("Mul", product, self.add("Unsqueeze", number, self.constant([1])))

    def value(self, node: Node) -> str:
        if isinstance(node, Input):
            return self._double(node.name) if self.input_type(node.name) == self._types.BOOL else node.name
        if isinstance(node, Constant):
            return self.constant(node.value)
        if id(node) not in self._values:
            self._values[id(node)] = node, self._compute(node)
        return self._values[id(node)][1]

    def _lacks(self, name: str) -> str:
        """Booleans."""
        value, is_text = self.value(Input(name)), self.input_type(name) == self._types.STRING
        codes = missing_texts(self._record, name) if is_text else MissingCodes(self._record.reading, name).numbers
        tests = [] if is_text else [self.add("IsNaN", value)]
        if is_text or (codes and self.input_type(name) != self._types.BOOL):
            positions: dict[Any, int] = ({"": 0} if is_text else {}) | dict.fromkeys(codes, 1)
            tests.append(self.add("Cast", self._look_up(value, positions, 0), to=self._types.BOOL))
        for _, low, high in () if is_text else MissingCodes(self._record.reading, name).ranges:
            above = self.add("GreaterOrEqual", value, self.constant(float(low)))
            tests.append(self.add("And", above, self.add("LessOrEqual", value, self.constant(float(high)))))
        return reduce(partial(self.add, "Or"), tests)

    def _category(self, category: Category) -> str:
        source, position = category.source, self._position(category.source, category.values, category.size)
        if category.if_missing is None or not isinstance(source, Input):
            return position
        return self.add("Where", self._lacks(source.name), self.constant(category.if_missing), position)

    def _effect(self, lookup: Lookup) -> str:
        (group, values, if_new), key = lookup, self.constant(0)
        for name, labels in zip(group.columns, group.labels, strict=True):
            key = self.add(
                "Add",
                self.add("Mul", key, self.constant(len(labels) + 1)),
                self._position(Input(name), labels, len(labels)),
            )
        level = self._look_up(self._double(key), {own: at for at, own in enumerate(group.keys.tolist())}, len(values))
        return self.add("Gather", self.constant(np.append(values, if_new)), level)

    def _tensor(self, values: Any) -> Any:
        return self._onnx.numpy_helper.from_array(np.asarray(values))

    def _double(self, name: str) -> str:
        return self.add("Cast", name, to=self._types.DOUBLE)

    def _position(self, source: Node, levels: Sequence[Label], otherwise: int, forgiving: bool = False) -> str:
        """Among the levels. With `forgiving`, other letter case finds a level too."""
        if not isinstance(source, Input) or self.input_type(source.name) != self._types.STRING:
            return self._look_up(self.value(source), by_number(levels), otherwise)
        vocabulary, index = self._record.vocabularies[source.name], {level: at for at, level in enumerate(levels)}
        texts = list(vocabulary.texts())
        if forgiving:
            texts += [case(text) for text in texts for case in (str.lower, str.upper, str.title, str.capitalize)]
        positions = {text: index.get(vocabulary.meaning(text), otherwise) for text in texts}  # type: ignore[arg-type]
        return self._look_up(source.name, positions, otherwise)

    def _look_up(self, value: str, positions: Mapping[Any, int], otherwise: int) -> str:
        keys = np.array(list(positions), object if isinstance(next(iter(positions)), str) else float)
        return self.add(
            "LabelEncoder",
            value,
            domain="ai.onnx.ml",
            keys_tensor=self._tensor(keys),
            values_tensor=self._tensor(np.array(list(positions.values()), np.int64)),
            default_tensor=self._tensor(np.array([otherwise], np.int64)),
        )

    def _compute(self, node: Is | Missing | Apply | Piecewise) -> str:
        if isinstance(node, Missing):
            return self._double(self._lacks(node.name))
        if isinstance(node, Is):
            position = self._position(Input(node.name), [node.level], 1, forgiving=True)
            return self.add("Gather", self.constant([1.0, 0.0]), position)
        if isinstance(node, Piecewise):
            return self._piecewise(node)
        operation, values = node.operation, list(map(self.value, node.arguments))
        if operation in _ARITHMETIC:
            return reduce(partial(self.add, _ARITHMETIC[operation]), values)
        if operation in _FUNCTIONS:
            return self.add(_FUNCTIONS[operation], *values)
        if operation == "finite":
            return self.add("Add", values[0], self.add("Sub", values[0], values[0]))
        if operation == "unless":
            return self.add("Where", self.add("Greater", values[1], self.constant(0.0)), values[2], values[0])
        if operation in ("max", "min"):  # Runtimes differ on NaN in Max and Min.
            return self.add("Where", self.add("Less" if operation == "max" else "Greater", *values), *values[::-1])
        if operation == "log1p":  # log(u) − (u − 1 − x)/u takes back the rounding of u = 1 + x.
            u = self.add("Add", values[0], one := self.constant(1.0))
            rounding = self.add("Sub", self.add("Sub", u, one), values[0])
            return self.add("Sub", self.add("Log", u), self.add("Div", rounding, u))
        result = self._double(self._test(operation, values))
        for value in values:  # A test of something undefined is undefined, and not false.
            result = self.add("Where", self.add("Equal", value, value), result, value)
        return result

    def _test(self, operation: str, values: list[str]) -> str:
        if operation in _TESTS:
            return self.add(_TESTS[operation], *values)
        if operation == "!=":
            return self.add("Not", self.add("Equal", *values))
        false = [self.add("Equal", value, self.constant(0.0)) for value in values]
        if operation == "not":
            return false[0]
        return self.add("Not", reduce(partial(self.add, "Or" if operation == "and" else "And"), false))

    def _piecewise(self, node: Piecewise) -> str:
        x, piece = self.value(node.argument), self.constant([0])
        for end in node.breaks:
            passed = self.add("Cast", self.add("GreaterOrEqual", x, self.constant(end)), to=self._types.INT64)
            piece = self.add("Add", piece, passed)
        offset = self.add("Sub", x, self.add("Gather", self.constant(node.origins), piece))
        total = self.constant(0.0)
        for power in np.array(node.coefficients).T[::-1]:
            total = self.add("Add", self.add("Mul", total, offset), self.add("Gather", self.constant(power), piece))
        return total
