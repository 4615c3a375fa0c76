"""Building an ONNX graph node by node, in double precision."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from logitkit.runtime.errors import InputError, import_extra

# The oldest that can look up doubles, so that older runtimes load the graph.
OPSETS = {"": 19, "ai.onnx.ml": 4}
WITH_PATTERNS = 20  # The first opset that has regular expressions.
IR_VERSION = 9
MOST_BYTES = 2**31 - 2**20  # A protocol buffer holds under 2 GB, and the nodes need some of that.

_NUMPY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "minimum": "Min", "maximum": "Max"}
_NUMPY |= {"absolute": "Abs", "exp": "Exp", "log": "Log", "sign": "Sign", "sqrt": "Sqrt"}


class Graph:
    """A method that adds nodes returns the name of their result."""

    def __init__(self, columns: Collection[str]) -> None:
        """No name of the graph's own is one of these."""
        self._onnx = import_extra("onnx", "onnx")
        self.types, self._columns = self._onnx.TensorProto, columns
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._bytes, self._prefix, self._opsets = 0, "step", OPSETS
        while any(name.startswith(self._prefix) for name in columns):
            self._prefix = "_" + self._prefix

    def unused(self, name: str) -> str:
        while name in self._columns:
            name += "_"
        return name

    def input(self, name: str, kind: int, *width: int) -> str:
        self._inputs.append(self._onnx.helper.make_tensor_value_info(name, kind, ["rows", *width]))
        return name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Any) -> str:
        return self.add("Constant", value=self._tensor(values))

    def column(self, values: str) -> str:
        """From a value for each row to a matrix of one column."""
        return self.add("Unsqueeze", values, self.constant([1]))

    def row_sums(self, values: str) -> str:
        """As a matrix of one column."""
        return self.add("ReduceSum", values, self.constant([1]))

    def zero_if_finite(self, values: str) -> str:
        """And otherwise NaN."""
        return self.add("Sub", values, values)

    def look_up(self, value: str, positions: Mapping[Any, int], otherwise: int) -> str:
        keys = np.array(list(positions), object if isinstance(next(iter(positions)), str) else float)
        return self.add(
            "LabelEncoder",
            value,
            domain="ai.onnx.ml",
            keys_tensor=self._tensor(keys),
            values_tensor=self._tensor(np.array(list(positions.values()), np.int64)),
            default_tensor=self._tensor(np.array([otherwise], np.int64)),
        )

    def matches(self, text: str, pattern: str) -> str:
        """Whether all of each text matches a pattern in RE2's syntax."""
        self._opsets = OPSETS | {"": WITH_PATTERNS}
        return self.add("RegexFullMatch", text, pattern=pattern)

    def model(self, name: str, result: str, width: int, metadata: Mapping[str, Any]) -> Any:
        """The `onnx.ModelProto` whose one output is this result."""
        helper, name = self._onnx.helper, self.unused(name)
        output = helper.make_tensor_value_info(name, self.types.DOUBLE, ["rows" if self._inputs else 1, width])
        nodes = [*self._nodes, helper.make_node("Identity", [result], [name])]
        model = helper.make_model(
            helper.make_graph(nodes, "logitkit", self._inputs, [output]),
            producer_name="logitkit",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
        )
        helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        return model

    def _tensor(self, values: Any) -> Any:
        self._bytes += (array := np.asarray(values)).nbytes
        if self._bytes > MOST_BYTES:
            raise InputError("An ONNX model holds at most 2 GB, and this one needs more. Fit fewer columns or classes.")
        return self._onnx.numpy_helper.from_array(array)


class OnnxOperations:
    """A link's `Operations` and a `Recorder`, on the names of tensors with a row for each row."""

    def __init__(self, graph: Graph) -> None:
        self._add, self._constant, self._row_sums = graph.add, graph.constant, graph.row_sums

    def insert(self, values: str, position: int, constant: float) -> str:
        before, after = self._between(values, 0, position), self._between(values, position, sys.maxsize)
        before = self._add("Pad", before, self._constant([0, 0, 0, 1]), self._constant(constant))
        return self._add("Concat", before, after, axis=1)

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

    def running_min(self, values: str, length: int) -> str:
        each = (self._between(values, at, at + 1) for at in range(length))
        return self._add("Concat", *accumulate(each, partial(self._add, "Min")), axis=1)

    def spacing(self, high: str, low: str) -> str:
        fall = self._add("Min", self._add("Sub", low, high), self._constant(0.0))
        return self._add("Sub", self._constant(1.0), self._add("Exp", fall))

    def constant(self, values: np.ndarray) -> str:
        return self._constant(values)

    def apply(self, function: str, *operands: str) -> str:
        return self._add(_NUMPY[function], *operands)

    def total(self, values: str) -> str:
        return self._row_sums(values)

    def _between(self, values: str, start: int, stop: int) -> str:
        return self._add("Slice", values, *(self._constant([at]) for at in (start, stop, 1)))
